"""A message for Celery: JSON with the app's name and the signature. Rows outlive a deploy."""

from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import cache, partial
from typing import Any

from celery import Signature, chunks, signature
from celery._state import _get_active_apps, get_current_app  # type: ignore[attr-defined]
from kombu.utils import json

from django_idempotency.exceptions import UnsupportedValue
from django_idempotency.formats.digests import uuid_of

CANVASES = ("chain", "chord", "group")
# Celery's own tasks that call another task directly, once for each item of a list.
MAPS = ("celery.map", "celery.starmap")


def pack(task: Any, args: Any, kwargs: Any, message_id: str) -> tuple[str, bytes, str]:
    """The task's name, the payload, and the task id that every send of it will have."""
    given: Any = task if isinstance(task, dict) else task.s()
    given = given.clone(args, kwargs) if args or kwargs else given
    app, message = given.app, with_ids(given, message_id)
    for first in _sent_first(message):
        _count_from_now(first["options"], app)
    known = None if _members(message) else app.tasks.get(message["task"])
    try:
        if known and known.typing and hasattr(known, "__header__"):
            known.__header__(*message["args"], **message["kwargs"])  # As delay() checks them.
        payload = json.dumps({"app": app.main, "is_known": bool(known), "signature": message})
    except (TypeError, ValueError, RecursionError) as error:
        raise UnsupportedValue(
            f"The arguments of {message['task']} cannot be sent: {error}. Pass plain data that the "
            "task accepts, such as an id."
        ) from error
    return message["task"], payload.encode(), _result_id(message)


def unpack(payload: bytes) -> tuple[Callable[[], object], bool]:
    """A function that sends it, and whether that needs a broker."""
    stored = json.loads(payload)
    name = stored["signature"]["task"]
    for app in (get_current_app(), *_get_active_apps()):
        if app.main == stored["app"] and (not stored["is_known"] or _knows(app, name)):
            if app.conf.task_always_eager:
                return signature(stored["signature"], app=app).apply_async, False
            return partial(_publish, app, stored["signature"]), True
    # Sent by its name alone, it would lose the task's own queue, and a worker might discard it.
    raise LookupError(f"This process has no Celery app {stored['app']!r} with the task {name}.")


def _publish(app: Any, message: Any) -> None:
    app.set_current()  # For the courier's thread only. A group's members go by the current app.
    signature(message, app=app).apply_async()


def with_ids(given: Any, *path: object) -> Any:
    """A copy of a signature, or of a list of them, with ids that follow from ``path``."""
    if not isinstance(given, dict):
        return given and [with_ids(each, *path, place) for place, each in enumerate(given)]
    if given["task"] == "celery.chunks":  # It would make up its tasks' ids each time.
        given = (
            chunks(**given["kwargs"], app=getattr(given, "app", None))
            .group()
            .set(**given["options"])
        )
    options, kwargs = dict(given.get("options") or {}), dict(given.get("kwargs") or {})
    for name in options.keys() & {"link", "link_error"}:
        options[name] = with_ids(options[name], *path, name)
    if given["task"] in MAPS:
        kwargs["it"] = list(kwargs["it"])  # It may be a generator.
    if given.get("subtask_type") in CANVASES:
        for name in kwargs.keys() & {"tasks", "header", "body"}:
            kwargs[name] = with_ids(kwargs[name], *path, name)
    if given.get("subtask_type") not in ("chain", "chord"):  # Those go by their last task's id.
        options.setdefault("task_id", str(uuid_of("task", *path, given["task"])))
    copy = {**given, "options": options, "kwargs": kwargs}
    is_bound = isinstance(given, Signature) and given.get("subtask_type") not in CANVASES
    return signature(copy, app=given.app) if is_bound else copy


def _members(message: Any) -> list[Any]:
    """The signatures of a chain, of a group, or of a chord's header."""
    if message.get("subtask_type") not in CANVASES:
        return []
    members = message["kwargs"].get("header") or message["kwargs"].get("tasks") or []
    return members if isinstance(members, list) else [members]


def _sent_first(message: Any) -> Iterator[Any]:
    yield message
    for member in _members(message)[: 1 if message.get("subtask_type") == "chain" else None]:
        yield from _sent_first(member)


def _count_from_now(options: dict[str, Any], app: Any) -> None:
    for relative, absolute in (("countdown", "eta"), ("expires", "expires")):
        if isinstance(options.get(relative), int | float):
            options[absolute] = app.now() + timedelta(seconds=options.pop(relative))


def _result_id(message: Any) -> str:
    if "task_id" in message["options"]:
        return str(message["options"]["task_id"])
    return _result_id(message["kwargs"].get("body") or _members(message)[-1])


def _knows(app: Any, name: str) -> bool:
    if name not in app.tasks:
        _import_tasks(app)
    return name in app.tasks


@cache
def _import_tasks(app: Any) -> None:
    """A management command has not imported the project's tasks, as a worker has."""
    app.loader.import_default_modules()
