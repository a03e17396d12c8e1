"""What follows a task: its callbacks, its chain and its chord.

Celery takes a replay for a success, and sets all of them off again. It must, because the first
delivery may have died just after its commit. This module makes the second time harmless.
"""

from typing import Any

from celery import Signature, chunks, signature

from django_idempotency.formats.digests import uuid_of

CANVASES = ("chain", "chord", "group")
# Celery's own tasks that call another task directly, once for each item of a list.
MAPS = ("celery.map", "celery.starmap")


def fix_ids(request: Any) -> None:
    """Give each task that follows this one the same task id at every delivery."""
    for name in ("callbacks", "errbacks", "chain"):
        setattr(request, name, with_ids(getattr(request, name), request.id, name))


def with_ids(given: Any, *path: object) -> Any:
    """A copy of a signature, or of a list of them, with ids that follow from ``path``."""
    if not isinstance(given, dict):
        return given and [with_ids(each, *path, place) for place, each in enumerate(given)]
    if given["task"] == "celery.chunks":  # It would make up its tasks' ids each time.
        group = chunks(**given["kwargs"], app=getattr(given, "app", None)).group()
        given = group.set(**given["options"])
    options, kwargs = dict(given.get("options") or {}), dict(given.get("kwargs") or {})
    for name in options.keys() & {"link", "link_error"}:
        options[name] = with_ids(options[name], *path, name)
    if given.get("subtask_type") in CANVASES:
        for name in kwargs.keys() & {"tasks", "header", "body"}:
            kwargs[name] = with_ids(kwargs[name], *path, name)
    if given.get("subtask_type") not in ("chain", "chord"):  # Those go by their last task's id.
        options.setdefault("task_id", str(uuid_of("task", *path, given["task"])))
    copy = {**given, "options": options, "kwargs": kwargs}
    is_bound = isinstance(given, Signature) and given.get("subtask_type") not in CANVASES
    return signature(copy, app=given.app) if is_bound else copy
