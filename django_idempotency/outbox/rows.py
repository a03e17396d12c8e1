"""A message's row: written with the work, and deleted only once its queue has taken the task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import connections, transaction
from django.utils import timezone

from django_idempotency.core.operation import keyed_database
from django_idempotency.core.reports import logger
from django_idempotency.databases import message_model, messages, table_for
from django_idempotency.formats import encryption
from django_idempotency.identity import current_namespace, printable

Send = Callable[[], object]

_chosen: ContextVar[str | None] = ContextVar("django_idempotency.outbox")


def holding_database() -> str | None:
    """The alias whose outbox gets a task that is sent now. With ``None``, it goes at once."""
    return _chosen.get(keyed_database())


@contextmanager
def holding_in(alias: str | None) -> Iterator[None]:
    token = _chosen.set(alias)
    try:
        yield
    finally:
        _chosen.reset(token)


def store(alias: str, queue: str, task: str, payload: bytes, send: Send, runs_here: bool) -> None:
    """Write a row, and call ``send`` after the commit. ``runs_here`` if that runs the task too."""
    row = message_model()(
        id=(row_id := uuid4()),
        namespace=printable(current_namespace()),
        schema=getattr(connections[alias], "schema_name", ""),
        queue=queue,
        task=printable(task),
        payload=encryption.seal(payload, row_id.bytes),
        created_at=(now := timezone.now()),
        next_attempt_at=now,
    )
    with transaction.mark_for_rollback_on_error(alias):
        messages.insert(connections[alias], row)
    transaction.on_commit(partial(_run if runs_here else _send, alias, row, send), using=alias)


def _send(alias: str, row: Any, send: Send) -> None:
    """The work is done by now, so no failure here may reach its caller."""
    try:
        # Until this commits, the deleted row is locked, so the relay cannot send it too.
        with (table := table_for(alias)).upkeep():
            is_ours = messages.take(table.connection, row)
            if is_ours and not attempt(alias, row, send, logger.exception):
                messages.insert(table.connection, row)
    except Exception:
        logger.exception("Could not update the outbox. The relay will send %s.", row.task)


def _run(alias: str, row: Any, run: Send) -> None:
    """An eager task runs as it would with no outbox: in no transaction, and free to raise."""
    try:
        with _in_schema(alias, row.schema):
            run()
    finally:
        messages.take(connections[alias], row)


def attempt(alias: str, row: Any, send: Send, log: Callable[..., None]) -> bool:
    """Whether ``send`` worked. If not, the error is noted on ``row``, for the caller to save."""
    try:
        with _in_schema(alias, row.schema):
            send()
    except Exception as error:
        log("Could not send %s. It stays in the outbox as %s.", row.task, row.id)
        row.attempts += 1
        row.last_error = printable(f"{type(error).__name__}: {error}"[:1000])
        return False
    return True


@contextmanager
def _in_schema(alias: str, schema: str) -> Iterator[None]:
    """With django-tenants, a queue takes the task's tenant from the connection that sends it."""
    connection: Any = connections[alias]
    if not schema or schema == connection.schema_name:
        yield
        return
    previous = connection.tenant
    connection.set_schema(schema)
    try:
        yield
    finally:
        connection.set_tenant(previous)
