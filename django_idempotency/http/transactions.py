"""Which database and transaction a view's operation is in, and what it gets with no key."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from django.db import connections
from django.http import HttpRequest

from django_idempotency import compat
from django_idempotency.core.watcher import Watcher
from django_idempotency.databases import write_alias
from django_idempotency.http.exchange import Exchange
from django_idempotency.options import Options
from django_idempotency.steps import operation_without_key
from django_idempotency.steps.obstacles import Locks

# On a request while its view runs: the options of its claim, by kind.
CLAIMS = "_idempotency_claims"
# On a request: the aliases on which a lock was taken before its view.
LOCKED = "_idempotency_locked"


def database_of(exchange: Exchange, options: Options) -> str:
    if callable(options.database):
        alias: str = options.database(exchange.request)
        return alias
    return options.database or write_alias()


def unprotected(exchange: Exchange, options: Options) -> AbstractContextManager[object]:
    if vars(exchange.raw).get(CLAIMS):  # A guard further out protects this request.
        return nullcontext()
    return operation_without_key(partial(database_of, exchange, options), options.resumable)


def watch_drf_checks() -> None:
    """From now on, note any lock that DRF's authentication and permission classes take.

    Under ATOMIC_REQUESTS such a lock lasts until the request ends, so a step must not end it.
    """
    if views := sys.modules.get("rest_framework.views"):  # DRF is optional.
        compat.drf.around_initial(views.APIView, _run_checks)


def _run_checks(initial: Any, view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(each["ATOMIC_REQUESTS"] for each in connections.settings.values()):
        return initial(request, *args, **kwargs)
    with _noting_locks(compat.drf.django_request(request)):
        return initial(request, *args, **kwargs)


@contextmanager
def _noting_locks(request: HttpRequest) -> Iterator[None]:
    watched = [Locks(Watcher(each)) for each in connections.all(True) if each.in_atomic_block]
    with ExitStack() as stack:
        for locks in watched:
            stack.enter_context(locks.watcher)
            stack.enter_context(locks)
        yield
    # A lock in a block that wrote, as update_or_create() takes, has done its job.
    vars(request)[LOCKED] = [
        locks.watcher.connection.alias
        for locks in watched
        if locks.has_outer_lock or (locks.has_inner_lock and not locks.watcher.writes)
    ]
