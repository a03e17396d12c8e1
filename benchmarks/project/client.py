"""Timed calls of a WSGI application, with every answer checked."""

import json
import sys
import uuid
from collections import Counter, deque
from io import BytesIO
from time import perf_counter
from typing import IO, Any

from benchmarks.project import wsgi
from benchmarks.project.settings import CONTENDER
from benchmarks.workload import BODY, PATH, TOKENS

FIRSTS = ("first", "no savepoint")  # The kinds of request that bring a new key.
REPLAYS = ("replay", "recent replay")
RECENT = 16  # A recent replay is of one of this many newest keys.


def environ(body: IO[bytes], length: int, content_type: str) -> dict[str, Any]:
    return {
        "REQUEST_METHOD": "POST",
        "PATH_INFO": PATH,
        "QUERY_STRING": "",
        "SERVER_NAME": "127.0.0.1",
        "SERVER_PORT": "80",
        "HTTP_HOST": "127.0.0.1",
        "CONTENT_TYPE": content_type,
        "CONTENT_LENGTH": str(length),
        "wsgi.input": body,
        "wsgi.errors": sys.stderr,
        "wsgi.url_scheme": "http",
    }


class Client:
    def __init__(self) -> None:
        self.applications = {
            "bare": wsgi.bare,
            "bare, no savepoint": wsgi.application("views.Bare", savepoint=False),
            "control": wsgi.application("views.Control"),
            "no key": wsgi.contender,
            "first": wsgi.contender,
            "no savepoint": wsgi.application(CONTENDER.view, CONTENDER.middleware, savepoint=False),
            "replay": wsgi.contender,
            "recent replay": wsgi.contender,
        }
        self.sent: Counter[str] = Counter()
        self.answered: deque[tuple[dict[str, str], object]] = deque()

    def send(self, kind: str) -> float:
        """Send one request, and give the seconds it took. A replay is of the oldest unused key."""
        is_replay = kind in REPLAYS
        if kind == "replay":
            headers, expected = self.answered.popleft()
        elif is_replay:
            headers, expected = self.answered[-1 - self.sent[kind] % RECENT]
        else:
            headers = {"HTTP_AUTHORIZATION": TOKENS[self.sent[kind] % len(TOKENS)]}
            if kind in FIRSTS:
                headers["HTTP_IDEMPOTENCY_KEY"] = str(uuid.uuid4())
        seconds, status, body = self._call(self.applications[kind], headers)
        if status != (CONTENDER.replay_status if is_replay else 201):
            raise RuntimeError(f"A {kind} request got {status}: {body[:500]!r}")
        if kind == "first":
            self.answered.append((headers, json.loads(body)))
        elif is_replay and json.loads(body) != expected:
            raise RuntimeError(f"A replay gave {body!r}, not {expected!r}.")
        self.sent[kind] += 1
        return seconds

    def _call(self, application: Any, headers: dict[str, str]) -> tuple[float, int, bytes]:
        request = environ(BytesIO(BODY), len(BODY), "application/json") | headers
        started = perf_counter()
        response = application(request, lambda status, headers: None)
        body = b"".join(response)
        response.close()
        return perf_counter() - started, response.status_code, body
