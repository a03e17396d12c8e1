"""Celery's tasks: ``enqueue`` for them, and what the relay does with their rows."""

from typing import Any
from uuid import uuid4

from celery import signature
from django.apps import apps as django_apps
from django.db import router, transaction
from django.utils import timezone
from kombu.exceptions import EncodeError

from django_idempotency.compat import celery as compat
from django_idempotency.exceptions import UnsupportedValue
from django_idempotency.formats import messages
from django_idempotency.outbox import rows
from django_idempotency.outbox.brokers import Broker

# How long the relay waits for a broker, in seconds. On SQLite, other writers wait five for it.
PATIENCE = 4


def enqueue(alias: str, task: Any, args: Any, kwargs: Any) -> str:
    given: Any = task if isinstance(task, dict) else task.s()
    try:
        if given.app.conf.task_always_eager:
            return _enqueue_eager(alias, given.clone(args, kwargs))
        with rows.holding_in(alias):
            return str(given.apply_async(args, kwargs).id)
    except (EncodeError, TypeError) as error:
        raise UnsupportedValue(
            f"The arguments of {given.task} cannot be sent: {error}. Pass plain data that the "
            "task accepts, such as an id."
        ) from error


def _enqueue_eager(alias: str, given: Any) -> str:
    """An eager task has no message. Store its call instead, if JSON would not change that."""
    known, task_id = given.app.tasks.get(given.task), given.id or str(uuid4())
    serializer = given.options.get("serializer") or getattr(known, "serializer", "json")
    if not given.subtask_type:  # An eager chain would give this id to each of its tasks.
        given.set(task_id=task_id)
    if given.subtask_type or serializer != "json":
        transaction.on_commit(given.apply_async, using=alias)
    else:
        payload = messages.dump_call(given.app.main, bool(known), given)
        rows.store(alias, messages.CALL, given.task, payload, given.apply_async, runs_here=True)
    return task_id


def send(row: Any, payload: bytes, brokers: dict[Any, Broker]) -> None:
    """Publish a stored message. ``brokers`` keeps the connections for the messages that follow."""
    message = messages.load(payload)
    apps = _apps_named(message.app)
    brokers.update({app: Broker(app, PATIENCE) for app in apps if app not in brokers})
    same = [app for app in apps if brokers[app].address == message.broker]
    # The broker may have moved since. Follow it only if the app's name leaves no doubt.
    if not same and (len(apps) > 1 or not message.app):
        raise LookupError(f"This process has no Celery app for the broker {message.broker}.")
    if expiration := message.options.get("expiration"):  # The broker counts from now.
        age = int((timezone.now() - row.created_at).total_seconds())
        message.options["expiration"] = max(expiration - age, 0)
    brokers[app := (same or apps)[0]].publish(app, message)


def call(alias: str, payload: bytes) -> None:
    """Make a stored call. Its messages become rows, which are sent when the relay commits."""
    name, is_known, stored = messages.load_call(payload)
    app, previous = _apps_named(name)[0], compat.active_apps()[0]
    if is_known and stored["task"] not in app.tasks:
        app.loader.init_worker()  # A management command has not imported the project's tasks.
        if stored["task"] not in app.tasks:  # By its name alone, it would lose its own queue.
            raise LookupError(f"The Celery app {name!r} has no task {stored['task']}.")
    app.set_current()  # A group's members go by the current app.
    try:
        with rows.holding_in(alias):
            signature(stored, app=app).apply_async()
    finally:
        previous.set_current()


def _apps_named(name: str | None) -> list[Any]:
    if apps := list(dict.fromkeys(app for app in compat.active_apps() if app.main == name)):
        return apps
    raise LookupError(f"This process has no Celery app {name!r}.")


def stop_counting(backend: Any, request: Any) -> None:
    """Have the chords that this message touches poll for their results, rather than count them.

    django-celery-results counts every delivery, in a row. A duplicate would bring the count to zero
    too soon, and a task that leaves before the commit cannot see the row. No body would be sent.
    """
    if not hasattr(backend, "TaskModel"):
        return
    counters: Any = django_apps.get_app_config("django_celery_results").get_model("ChordCounter")
    bodies = {request.group: request.chord}
    for step in request.chain or ():  # The chain may end in a chord's header, or start one.
        bodies[step["options"].get("group_id")] = step["options"].get("chord")
        if step.get("subtask_type") == "chord":
            bodies[step["options"].get("task_id")] = step["kwargs"]["body"]
    for group_id in filter(bodies.get, bodies):
        with transaction.atomic(using=router.db_for_write(counters)):
            for counter in counters.objects.select_for_update().filter(group_id=group_id):
                body = backend.app.signature(bodies[group_id])
                backend.fallback_chord_unlock(counter.group_result(backend.app), body)
                counter.delete()
