"""Timed calls of a WSGI application, with every answer checked."""

import json
import random
import uuid
from collections import deque
from collections.abc import Sequence
from io import BytesIO
from statistics import median
from time import perf_counter
from typing import Any

from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler, WSGIRequest
from django.core.management import call_command
from django.urls import path
from django.utils.module_loading import import_string

from benchmarks.project.models import Payment
from benchmarks.project.settings import CONTENDER
from benchmarks.project.users import TOKENS
from benchmarks.project.views import Bare

BODY = json.dumps({"account": "NL91ABNA0417164300", "amount": 12500, "currency": "EUR"}).encode()
ENVIRON = {
    "REQUEST_METHOD": "POST",
    "PATH_INFO": "/payments/",
    "HTTP_HOST": "127.0.0.1",
    "CONTENT_TYPE": "application/json",
    "CONTENT_LENGTH": str(len(BODY)),
    "wsgi.url_scheme": "http",
}
VIEW = import_string(f"benchmarks.project.{CONTENDER.view}")

Headers = dict[str, str]
written: list[Headers] = []  # The requests that should each have made one payment.
replayable: deque[tuple[Headers, object]] = deque()


def application(view: Any, middleware: Sequence[str] = (), savepoint: bool = True) -> WSGIHandler:
    """Each has its own URLs and middleware, so that several can share a process."""

    class URLs:
        urlpatterns = [path("payments/", view.as_view(savepoint=savepoint))]

    class Request(WSGIRequest):
        urlconf: Any = URLs

    settings.MIDDLEWARE = list(middleware)  # A handler reads this once, when it is made.
    handler = WSGIHandler()
    handler.request_class = Request
    return handler


bare = application(Bare)
contender = application(VIEW, CONTENDER.middleware)
without_savepoint = application(VIEW, CONTENDER.middleware, savepoint=False)


def no_key() -> Headers:
    return {"HTTP_AUTHORIZATION": random.choice(TOKENS)}


def new_key() -> Headers:
    return no_key() | {"HTTP_IDEMPOTENCY_KEY": str(uuid.uuid4())}


def post(app: Any, headers: Headers, status: int) -> tuple[float, object]:
    """The seconds that a request took, and its answer."""
    environ = ENVIRON | headers | {"wsgi.input": BytesIO(BODY)}
    started = perf_counter()
    response = app(environ, lambda status, headers: None)
    body = b"".join(response)
    response.close()
    seconds = perf_counter() - started
    if response.status_code != status:
        raise RuntimeError(f"A request got {response.status_code}, not {status}: {body[:500]!r}")
    return seconds, json.loads(body)


def write(app: WSGIHandler, headers: Headers) -> float:
    seconds, answer = post(app, headers, 201)
    written.append(headers)
    if app is contender and "HTTP_IDEMPOTENCY_KEY" in headers:
        replayable.append((headers, answer))
    return seconds


def replay(headers: Headers, first_answer: object) -> float:
    seconds, answer = post(contender, headers, CONTENDER.replay_status)
    if answer != first_answer:
        raise RuntimeError(f"A replay gave {answer!r}, not {first_answer!r}.")
    return seconds


# Each sends one request, and gives the seconds that it took. Other modules add their own.
KINDS = {
    "bare": lambda: write(bare, no_key()),
    "no key": lambda: write(contender, no_key()),
    "first": lambda: write(contender, new_key()),
    "no savepoint": lambda: write(without_savepoint, new_key()),
    "replay": lambda: replay(*replayable.popleft()),  # Of the oldest key not yet replayed.
}


def migrate() -> None:
    call_command("migrate", run_syncdb=True, verbosity=0)
    VIEW.create_schema()


def one_by_one(kinds: list[str], count: int) -> dict[str, float]:
    """The median time of each kind, after one request that refills the processor's caches."""
    return {kind: median([KINDS[kind]() for _ in range(count + 1)][1:]) for kind in kinds}


def keys_sent() -> int:
    """How many keys the contender should hold. Fails unless each write made one payment."""
    if (payments := Payment.objects.count()) != len(written):
        raise RuntimeError(f"{len(written)} writes made {payments} payments.")
    return sum("HTTP_IDEMPOTENCY_KEY" in headers for headers in written)
