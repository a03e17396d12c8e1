"""Which database and transaction a view's operation is in, and what it gets with no key."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from django.db import connections
from django.http import HttpRequest

from django_idempotency import compat
from django_idempotency.core.operation import Operation
from django_idempotency.core.steps import run_atomically
from django_idempotency.databases import write_alias
from django_idempotency.http.exchange import Exchange
from django_idempotency.options import Options

# On a request while its view runs: the options of its claim, by kind.
CLAIMS = "_idempotency_claims"


def database_of(exchange: Exchange, options: Options) -> str:
    if callable(options.database):
        alias: str = options.database(exchange.request)
        return alias
    return options.database or write_alias()


def is_atomic_request(request: HttpRequest, database: str) -> bool:
    """Whether Django's handler has wrapped this request's view in a transaction."""
    return bool(
        connections.settings.get(database, {}).get("ATOMIC_REQUESTS")
        and request.resolver_match
        and not compat.django.is_non_atomic(request.resolver_match.func, database)
    )


def unprotected(exchange: Exchange, options: Options) -> AbstractContextManager[object]:
    if vars(exchange.raw).get(CLAIMS):  # A guard further out protects this request.
        return nullcontext()
    database = partial(database_of, exchange, options)
    return Operation(None, database, partial(_step, database) if options.resumable else None)


def _step(database: Callable[[], str], name: str, call: Callable[[], Any]) -> Any:
    """With no key there is nowhere to record a step, so it only runs."""
    return run_atomically(name, call, database(), bytes)[0]
