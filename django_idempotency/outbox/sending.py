"""Sending one message. Its row is deleted only once its queue has taken it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any

from django.db import connections, transaction

from django_idempotency import compat
from django_idempotency.core.reports import logger
from django_idempotency.databases import message_model
from django_idempotency.exceptions import UnsupportedValue
from django_idempotency.formats import encryption
from django_idempotency.identity import printable
from django_idempotency.outbox.courier import courier

# How long a response waits for the broker, in seconds. After that the relay has the message.
PATIENCE = 2

# Each has pack() and unpack(). They are imported on use, because Celery is optional.
MODULES = {
    "celery": "django_idempotency.outbox.for_celery",
    "django.tasks": "django_idempotency.outbox.for_django",
}
TASK_CLASSES = {
    ("celery.app.task", "Task"): "celery",
    ("celery.canvas", "Signature"): "celery",
    ("django.tasks.base", "Task"): "django.tasks",
}


def queue_of(task: object) -> str:
    for (module_name, name), queue in TASK_CLASSES.items():
        if isinstance(task, getattr(sys.modules.get(module_name), name, ())):
            return queue
    raise UnsupportedValue(
        "enqueue() takes a Celery task, a Celery signature or a django.tasks task, not a "
        f"{type(task).__name__}. Give the task itself, and then its arguments."
    )


def module(queue: str) -> Any:
    return import_module(MODULES[queue])


def send_after_commit(message: Any, alias: str) -> None:
    """The ``on_commit`` hook. The work is done by now, so no failure here may reach its caller."""
    try:
        send(message, alias, lambda: courier().patience_left(PATIENCE))
    except Exception:
        logger.exception("Could not update the outbox. The relay will send %s.", message.task)


def send(message: Any, alias: str, patience: Callable[[], float], **if_failed: object) -> bool:
    """Send it and delete its row, or else note the error there, along with ``if_failed``."""
    row = message_model()._base_manager.using(alias).filter(id=message.id)
    try:
        payload = encryption.unseal(message.payload, message.id.bytes)
        hand_over, needs_broker = module(message.queue).unpack(payload)
        deliver = _in_schema(alias, message.schema)(hand_over)
        if needs_broker:
            courier().call(deliver, patience())
        else:  # It may use our connection. If it fails there, the relay's batch must go on.
            is_nested = connections[alias].in_atomic_block
            with transaction.atomic(using=alias) if is_nested else nullcontext():
                deliver()
    except Exception as error:
        logger.exception(
            "Could not send %s. It stays in the outbox as %s.", message.task, message.id
        )
        text = printable(f"{type(error).__name__}: {error}"[:1000])
        row.update(attempts=message.attempts + 1, last_error=text, **if_failed)
        return False
    compat.django.delete_rows(row)
    return True


@contextmanager
def _in_schema(alias: str, schema: str) -> Iterator[None]:
    """With django-tenants, a queue takes the task's tenant from the connection that sends it."""
    if not schema:
        yield
        return
    connection: Any = connections[alias]
    previous = connection.tenant
    connection.set_schema(schema)
    try:
        yield
    finally:
        connection.set_tenant(previous)
