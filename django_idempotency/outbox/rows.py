"""A message's row: written with the work, and deleted only once its queue has taken the task."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any
from uuid import uuid4

from django.db import connections, transaction
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.core.operation import keyed_database
from django_idempotency.core.reports import logger
from django_idempotency.databases import message_model, table_for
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
    row.save(using=alias, force_insert=True)
    transaction.on_commit(partial(_run if runs_here else _send, alias, row, send), using=alias)


def _send(alias: str, row: Any, send: Send) -> None:
    """The work is done by now, so no failure here may reach its caller."""
    try:
        # The lock keeps the relay from sending it too. If the relay has it already, leave it.
        with table_for(alias).locking(_stored(alias, row).values_list("id"), 1) as is_ours:
            if is_ours and attempt(alias, row, send, logger.exception):
                compat.django.delete_rows(_stored(alias, row))
    except Exception:
        logger.exception("Could not update the outbox. The relay will send %s.", row.task)


def _run(alias: str, row: Any, run: Send) -> None:
    """An eager task runs as it would with no outbox: in no transaction, and free to raise."""
    try:
        with _in_schema(alias, row.schema):
            run()
    finally:
        compat.django.delete_rows(_stored(alias, row))


def attempt(alias: str, row: Any, send: Send, log: Callable[..., None], **if_failed: Any) -> bool:
    """Whether ``send`` worked. If not, the row gets the error, along with ``if_failed``."""
    try:
        with _in_schema(alias, row.schema):
            send()
    except Exception as error:
        log("Could not send %s. It stays in the outbox as %s.", row.task, row.id)
        text = printable(f"{type(error).__name__}: {error}"[:1000])
        _stored(alias, row).update(attempts=row.attempts + 1, last_error=text, **if_failed)
        return False
    return True


def _stored(alias: str, row: Any) -> Any:
    return message_model()._base_manager.using(alias).filter(id=row.id)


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
