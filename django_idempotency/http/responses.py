"""Keeping a response, and giving it again."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import chain
from typing import IO, Any

from django.http import HttpResponse, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core.bridge import async_to_sync
from django_idempotency.core.outcomes import Result
from django_idempotency.exceptions import ResponseNotKept
from django_idempotency.formats import responses as stored
from django_idempotency.http.client import Client
from django_idempotency.http.streams import CHUNK_BYTES, IN_MEMORY_BYTES

REPLAYED_HEADER = "Idempotent-Replayed"
EXPIRES_HEADER = "Idempotency-Expires"

# Past this much a stream is taken to be endless, and the rest of it runs after the commit.
DRAIN_LIMIT = 1024**3


def capture(response: Any, limit: int, client: Client | None = None) -> bytes:
    """What to store. The response can still be sent afterwards."""
    body = _streamed_body(response, limit) if response.streaming else response.content
    if body is None or len(body) > limit:
        return stored.NOT_KEPT
    headers = [header for header in response.items() if header[0].lower() != "set-cookie"]
    if client and (nonce := compat.django.used_csp_nonce(client.request)):
        headers.append((stored.NONCE_HEADER, nonce))
    changes = client.changes(response) if client else {}
    return stored.dump(stored.Response(body, str(response.reason_phrase), headers, changes))


def rebuild(
    result: Result, replay_status: int | None = None, client: Client | None = None
) -> HttpResponse:
    """The stored response. With no ``client`` it sets no cookies."""
    if result.content == stored.NOT_KEPT:
        raise ResponseNotKept(original_status=result.status)
    first = stored.load(result.content)
    response = first.for_django(result.status)
    if client:
        for name, value in first.headers:
            if name == stored.NONCE_HEADER:  # The middleware will now allow the page's scripts.
                compat.django.set_csp_nonce(client.request, value)
        client.repeat(first.client, response)
    if replay_status and 200 <= response.status_code < 300:
        response.status_code, response.reason_phrase = replay_status, None  # type: ignore[assignment]
    return response


def _streamed_body(response: Any, limit: int) -> bytes | None:
    if response.get("Content-Type", "").lower().startswith("text/event-stream"):
        return None
    if getattr(response, "file_to_stream", None) and int(response.get("Content-Length", 0)) > limit:
        return None
    # The stream runs to its end now, into a file, even if it is too large to keep: its writes
    # belong in the transaction, and a database cursor behind it would not survive the commit.
    spool = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
    compat.django.closers(response).append(spool.close)
    chunks, most = response.streaming_content, max(limit, DRAIN_LIMIT)
    try:
        (async_to_sync(_adrain) if response.is_async else _drain)(chunks, spool, most)
    except BaseException:
        for close in compat.django.closers(
            response
        ):  # Nobody will send this response and close it.
            close()
        raise
    size = spool.tell()
    spool.seek(0)
    body = spool.read() if size <= limit else None
    spool.seek(0)
    drained = iter(partial(spool.read, CHUNK_BYTES), b"")
    response.streaming_content = (_achain if response.is_async else chain)(drained, chunks)
    return body


def _drain(chunks: Iterator[bytes], spool: IO[bytes], most: int) -> None:
    for chunk in chunks:
        spool.write(chunk)
        if spool.tell() > most:
            break


async def _adrain(chunks: AsyncIterator[bytes], spool: IO[bytes], most: int) -> None:
    async for chunk in chunks:
        spool.write(chunk)
        if spool.tell() > most:
            break


async def _achain(first: Iterator[bytes], rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    for chunk in first:
        yield chunk
    async for chunk in rest:
        yield chunk


def render(response: HttpResponseBase) -> HttpResponseBase:
    """Render a lazy response now, so that a failure to do so rolls the work back."""
    method = getattr(response, "render", None)
    return method() if callable(method) else response
