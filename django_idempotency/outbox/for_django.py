"""A message for ``django.tasks``: JSON with the task's path, options and arguments."""

import json
from contextlib import suppress
from datetime import datetime
from functools import cache, partial, partialmethod
from importlib.util import find_spec
from inspect import signature
from typing import Any

from django.db.transaction import atomic
from django.utils.module_loading import import_string

from django_idempotency.exceptions import OperationError, UnsupportedValue
from django_idempotency.outbox import rows

QUEUE = "django.tasks"
# Back ends that run a task, keep it for a test, or save it in the operation's transaction.
NEVER_EARLY = {"ImmediateBackend", "DummyBackend", "DatabaseBackend"}


@cache
def task_classes() -> tuple[Any, ...]:
    """Django 6's, and that of the django-tasks backport, where they are installed."""
    found = []
    for package in ("django.tasks", "django_tasks"):
        with suppress(ImportError):
            found.append(import_string(f"{package}.base.Task"))
    return tuple(found)


@cache
def refuse_early_tasks() -> None:
    """A back end makes up a task's id as it publishes, so a task cannot be held back unnoticed."""

    def check(task: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        if rows.holding_database() and not _backend_names(task) & NEVER_EARLY:
            raise OperationError(
                f"{task.module_path} would be sent before this operation commits. Send it with "
                "django_idempotency.outbox.enqueue(task, ...), or in outbox.immediately()."
            )
        return original(task, *args, **kwargs)

    for cls in task_classes():
        cls.enqueue = partialmethod(check, cls.enqueue)
        cls.aenqueue = partialmethod(check, cls.aenqueue)


def enqueue(alias: str, task: Any, args: Any, kwargs: Any) -> None:
    options = {name: getattr(task, name) for name in ("backend", "priority", "queue_name")}
    run_after = task.run_after and task.run_after.isoformat()
    utilities = "django.utils.json" if find_spec(QUEUE) else "django_tasks.utils"
    try:
        _find(task.module_path)
        signature(task.func).bind(*[None] * task.takes_context, *args, **kwargs)
        arguments = import_string(f"{utilities}.normalize_json")([args, kwargs])
    except (ImportError, TypeError, ValueError, RecursionError) as error:
        raise UnsupportedValue(f"The task {task.module_path} cannot be sent: {error}.") from error
    payload = json.dumps([task.module_path, options, run_after, *arguments]).encode()
    runs_here = "ImmediateBackend" in _backend_names(task)
    # The savepoint lets the error be noted, if a query of the back end fails.
    hand_over = partial(send if runs_here else atomic(using=alias)(send), payload)
    rows.store(alias, QUEUE, task.module_path, payload, hand_over, runs_here)


def send(payload: bytes) -> None:
    path, options, run_after, args, kwargs = json.loads(payload)
    task = _find(path).using(**options, run_after=run_after and datetime.fromisoformat(run_after))
    task.get_backend().enqueue(task, args, kwargs)


def _find(path: str) -> Any:
    if not isinstance(task := import_string(path), task_classes()):
        raise TypeError(f"{path} is not a task. Define it with @task, at the top of a module")
    return task


def _backend_names(task: Any) -> set[str]:
    return {cls.__name__ for cls in type(task.get_backend()).__mro__}
