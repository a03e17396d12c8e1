"""``enqueue``: the entrance for tasks that must follow a commit."""

from functools import partial
from typing import Any
from uuid import uuid4

from django.db import connections, router, transaction
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.core.operation import current_database
from django_idempotency.databases import message_model, write_alias
from django_idempotency.formats import encryption
from django_idempotency.identity import current_namespace, printable
from django_idempotency.options import get_settings
from django_idempotency.outbox import sending

__all__ = ["enqueue"]


def enqueue(task: Any, /, *args: Any, **kwargs: Any) -> str | None:
    """Send the task if the current transaction commits, even if this process dies just after.

    It takes a Celery task or signature, and gives its task id; or a ``django.tasks`` task.
    """
    queue, message_id, now = sending.queue_of(task), uuid4(), timezone.now()
    name, payload, task_id = sending.module(queue).pack(task, args, kwargs, str(message_id))
    alias = current_database() or _database_outside_operations()
    message = message_model()(
        id=message_id,
        namespace=printable(current_namespace()),
        schema=getattr(connections[alias], "schema_name", ""),
        queue=queue,
        task=name,
        payload=encryption.seal(payload, message_id.bytes),
        created_at=now,
        next_attempt_at=now,
    )
    message.save(using=alias, force_insert=True)
    transaction.on_commit(partial(sending.send_after_commit, message, alias), using=alias)
    return task_id  # type: ignore[no-any-return]


def _database_outside_operations() -> str:
    """The usual one, unless the only open transaction is on another."""
    opened = [each.alias for each in connections.all(True) if compat.django.open_blocks(each)]
    if len(opened) == 1 and router.allow_migrate_model(opened[0], message_model()):
        return opened[0]
    setting = get_settings().options.database
    return setting if isinstance(setting, str) else write_alias()
