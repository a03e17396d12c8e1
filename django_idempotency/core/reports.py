"""Logging and signals. Neither is ever given a body, an argument or a result."""

import logging
from contextlib import ExitStack
from functools import lru_cache

from django.db import Error, connections, transaction
from django.dispatch import Signal

from django_idempotency import signals
from django_idempotency.databases import key_model
from django_idempotency.exceptions import KeyReused, Refusal
from django_idempotency.identity import Identity

logger = logging.getLogger("django_idempotency")


@lru_cache(maxsize=4096)
def warn_once(message: str, *args: object) -> None:
    """Log a warning about the project's code. Each process logs the same one only once."""
    logger.warning(message, *args)


def completed(identity: Identity) -> None:
    _report(signals.operation_completed, logging.DEBUG, "Completed", identity)


def replayed(identity: Identity) -> None:
    _report(signals.operation_replayed, logging.INFO, "Replayed", identity)


def refused(identity: Identity, error: Refusal) -> None:
    """Report the refusal, unless it is a nested operation's and has been reported as that."""
    if error._identity is None:
        error._identity = identity
        level = logging.WARNING if isinstance(error, KeyReused) else logging.INFO
        _report(signals.operation_refused, level, f"Refused ({error.code})", identity, error=error)


def _report(signal: Signal, level: int, what: str, identity: Identity, **extra: object) -> None:
    _, namespace, kind, (_, scope), key, endpoint = identity
    logger.log(level, "%s %s %r: key %r, scope %r", what, kind, endpoint, key, scope)
    if not signal.receivers:
        return
    try:
        with ExitStack() as savepoints:
            # A receiver's failed query must not break a transaction that it finds open.
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    savepoints.enter_context(transaction.atomic(using=connection.alias))
            signal.send_robust(
                key_model(),
                kind=kind,
                namespace=namespace,
                scope=scope,
                key=key,
                endpoint=endpoint,
                **extra,
            )
    except Error:
        logger.exception("A signal receiver's database writes were rolled back.")
