"""A message for ``django.tasks``: JSON with the task's path, options and arguments."""

import json
from collections.abc import Callable
from datetime import datetime
from functools import partial
from inspect import signature
from typing import Any

from django.tasks.base import Task
from django.utils.json import normalize_json
from django.utils.module_loading import import_string

from django_idempotency.exceptions import UnsupportedValue


def pack(task: Any, args: Any, kwargs: Any, message_id: str) -> tuple[str, bytes, None]:
    """The task's name and the payload. Its back end makes a new id for each send."""
    options = {name: getattr(task, name) for name in ("backend", "priority", "queue_name")}
    run_after = task.run_after and task.run_after.isoformat()
    try:
        _find(task.module_path)
        signature(task.func).bind(*[None] * task.takes_context, *args, **kwargs)
        arguments: Any = normalize_json([args, kwargs])
    except (ImportError, TypeError, ValueError, RecursionError) as error:
        raise UnsupportedValue(f"The task {task.module_path} cannot be sent: {error}.") from error
    payload = json.dumps([task.module_path, options, run_after, *arguments])
    return task.module_path, payload.encode(), None


def unpack(payload: bytes) -> tuple[Callable[[], object], bool]:
    """A function that sends it. It must run in this thread, as a back end may use the database."""
    path, options, run_after, args, kwargs = json.loads(payload)
    task = _find(path).using(**options, run_after=run_after and datetime.fromisoformat(run_after))
    return partial(task.enqueue, *args, **kwargs), False


def _find(path: str) -> Any:
    if not isinstance(task := import_string(path), Task):
        raise TypeError(f"{path} is not a task. Define it with @task, at the top of a module")
    return task
