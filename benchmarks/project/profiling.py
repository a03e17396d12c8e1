"""Where a request's time goes, as a worker's commands."""

import cProfile
import re
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import psycopg

import django_idempotency
from benchmarks.project.client import Client

PACKAGE = django_idempotency.__name__
PACKAGE_DIRECTORY = Path(django_idempotency.__file__).parent
Trace = list[tuple[str, float]]


def steps(client: Client, kinds: list[str], count: int) -> dict[str, Trace]:
    """The median time of each call into the database driver, and of the Python between them."""
    trace: Trace = []
    traces: dict[str, list[Trace]] = {kind: [] for kind in kinds}

    def timed(method: Callable[..., Any], sql: str = "") -> Callable[..., Any]:
        def wrapper(self: object, *args: Any, **kwargs: Any) -> Any:
            started = perf_counter()
            result = method(self, *args, **kwargs)
            trace.append((sql or args[0], perf_counter() - started))
            return result

        return wrapper

    with (
        patch.object(psycopg.Cursor, "execute", timed(psycopg.Cursor.execute)),
        patch.object(psycopg.Connection, "commit", timed(psycopg.Connection.commit, "COMMIT")),
        patch.object(
            psycopg.Connection, "rollback", timed(psycopg.Connection.rollback, "ROLLBACK")
        ),
    ):
        for _ in range(count // 10):
            for kind in kinds:
                for _ in range(10):
                    trace.clear()
                    python = client.send(kind) - sum(seconds for _, seconds in trace)
                    named = [(_name(sql), seconds) for sql, seconds in trace]
                    traces[kind].append([*named, ("Python", python)])
    return {
        kind: [
            (step[0][0], median(seconds for _, seconds in step))
            for step in zip(*traces[kind], strict=True)
        ]
        for kind in kinds
    }


def functions(client: Client, kind: str, count: int) -> Trace:
    """The package's functions by time a request, with what they call outside the package."""
    with cProfile.Profile() as profile:
        for _ in range(count):
            client.send(kind)
    times = []
    for entry in profile.getstats():
        if name := _own_name(entry.code):
            inner = sum(call.totaltime for call in entry.calls or [] if _own_name(call.code))
            times.append((name, (entry.totaltime - inner) / count))
    return sorted(times, key=lambda item: -item[1])[:25]


def _own_name(code: Any) -> str | None:
    path = Path(getattr(code, "co_filename", ""))
    if not path.is_relative_to(PACKAGE_DIRECTORY):
        return None
    module = ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
    return f"{module}.{code.co_qualname}"


def _name(sql: str) -> str:
    if function := re.search(rf"{PACKAGE}_(\w+)_v\d+", sql):
        return f"{function[1].capitalize()} the key"
    if "project_payment" in sql:
        return "The view's INSERT"
    # Anything else goes by its opening keywords, such as RELEASE SAVEPOINT.
    keywords = re.split(r"[^A-Z ]", sql.strip())[0].strip() or "other"
    return f"{keywords} (the key)" if PACKAGE in sql else keywords
