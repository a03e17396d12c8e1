"""The outbox: a task is a row in its sender's transaction, and is sent when that commits."""

from contextlib import AbstractContextManager, suppress
from importlib import import_module
from typing import Any

from django.db import connections, router

from django_idempotency import compat
from django_idempotency.core.operation import current_database
from django_idempotency.databases import message_model, write_alias
from django_idempotency.exceptions import UnsupportedValue
from django_idempotency.options import get_settings
from django_idempotency.outbox import for_django, rows

__all__ = ["enqueue", "immediately"]


def enqueue(task: Any, /, *args: Any, **kwargs: Any) -> str | None:
    """Send the task if the current transaction commits, even if this process dies just after.

    It takes a Celery task or signature, and gives its task id; or a ``django.tasks`` task.
    """
    alias = current_database() or _database_outside_operations()
    if isinstance(task, for_django.task_classes()):
        for_django.enqueue(alias, task, args, kwargs)
        return None
    if hasattr(task, "apply_async"):
        from django_idempotency.outbox import for_celery

        return for_celery.enqueue(alias, task, args, kwargs)
    raise UnsupportedValue(
        "enqueue() takes a Celery task, a Celery signature or a django.tasks task, not a "
        f"{type(task).__name__}. Give the task itself, and then its arguments."
    )


def immediately() -> AbstractContextManager[None]:
    """Tasks that are sent in this block go at once, even if the operation then fails."""
    return rows.holding_in(None)


def intercept() -> None:
    """Keep an operation's tasks from leaving before it commits. Called when Django starts."""
    for_django.refuse_early_tasks()
    with suppress(ModuleNotFoundError):  # Celery is optional.
        import_module("django_idempotency.outbox.interception")


def _database_outside_operations() -> str:
    """The usual one, unless the only open transaction is on another."""
    opened = [each.alias for each in connections.all(True) if compat.django.open_blocks(each)]
    if len(opened) == 1 and router.allow_migrate_model(opened[0], message_model()):
        return opened[0]
    setting = get_settings().options.database
    return setting if isinstance(setting, str) else write_alias()
