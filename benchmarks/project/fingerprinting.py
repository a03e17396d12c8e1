"""Reading a body and fingerprinting it, as a worker's command."""

import json
import tempfile
import tracemalloc
from collections.abc import Iterator
from statistics import median
from time import perf_counter
from typing import IO

from django.core.handlers.wsgi import WSGIRequest

from benchmarks.project.client import Client, environ
from django_idempotency.formats.requests import fingerprint
from django_idempotency.http.bodies import read_body
from django_idempotency.http.exchange import Exchange

# For each kind of body: its content type, and what the package must take it for.
TYPES = {
    "json": ("application/json", "json"),
    "upload": ("multipart/form-data; boundary=edge", "form"),
}
CHUNK = bytes(range(250)) * 4


def measure(client: Client, kind: str, size: int, repeats: int) -> dict[str, float]:
    with tempfile.TemporaryFile() as body:
        body.writelines(_invoice(size) if kind == "json" else _upload(size))
        length = body.tell()
        seconds = median(_fingerprint(body, length, kind) for _ in range(repeats))
        tracemalloc.start()
        _fingerprint(body, length, kind)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return {"bytes": length, "seconds": seconds, "memory": peak}


def _fingerprint(source: IO[bytes], length: int, kind: str) -> float:
    source.seek(0)
    content_type, expected = TYPES[kind]
    request = WSGIRequest(environ(source, length, content_type))
    started = perf_counter()
    body = read_body(Exchange(request), None)
    fingerprint(request, body, ())
    seconds = perf_counter() - started
    request.close()
    if body.type != expected:
        raise RuntimeError(f"The {kind} body was compared as {body.type}.")
    return seconds


def _invoice(size: int) -> Iterator[bytes]:
    """Lines of a hundred bytes, each with two strings and two numbers."""
    lines = [
        {
            "sku": f"SKU-{number:07}",
            "description": "Roasted coffee, 1 kg bag",
            "quantity": 1 + number % 9,
            "price": (10_025 + number * 100 % 89_900) / 100,
        }
        for number in range(size // 100)
    ]
    yield json.dumps({"lines": lines}).encode()


def _upload(size: int) -> Iterator[bytes]:
    yield b'--edge\r\nContent-Disposition: form-data; name="file"; filename="scan.bin"\r\n\r\n'
    yield from [CHUNK] * (size // len(CHUNK))
    yield b"\r\n--edge--\r\n"
