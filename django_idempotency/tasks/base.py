"""``IdempotentTask``: the entrance for Celery tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any, NoReturn
from uuid import uuid4

from asgiref.sync import iscoroutinefunction
from celery.app.task import Context
from celery.contrib.django.task import DjangoTask
from celery.exceptions import Retry
from celery.signals import worker_init
from django.core.exceptions import ImproperlyConfigured

from django_idempotency.calls.guard import GuardedCall
from django_idempotency.exceptions import IdempotencyError, KeyInFlight
from django_idempotency.formats.digests import uuid_of
from django_idempotency.outbox.for_celery import MAPS
from django_idempotency.tasks.canvas import fix_ids, stop_counting

# How long a delivery that finds its key in flight stays away, in seconds.
COME_BACK_AFTER = 2


class IdempotentTask(DjangoTask):  # type: ignore[type-arg]
    """A task that takes effect once for each task id, or for each ``idempotency["key"]``.

    ``idempotency`` takes the options of ``once``.
    """

    idempotency: dict[str, Any] = {}

    def __init__(self) -> None:
        super().__init__()
        name = self.name or f"{type(self).__module__}.{type(self).__name__}"
        if iscoroutinefunction(self.run):
            raise ImproperlyConfigured(f"Celery does not await {name}. Make it a plain function.")
        self._guarded = GuardedCall(self.run, name, self.idempotency)

    def __setattr__(self, name: str, value: Any) -> None:
        # For autoretry_for, Celery moves run() to _orig_run, and calls that from a new run() that
        # retries. Claim the key between the two, so that a failed claim or commit is retried too.
        super().__setattr__(name, partial(self._attempt, value) if name == "_orig_run" else value)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_new_delivery():
            fix_ids(self.request)
            run = self.run if hasattr(self, "_orig_run") else partial(self._attempt, self.run)
            with _coming_back(self):
                return run(*args, **kwargs)
        call = partial(super().__call__, *args, **kwargs)
        caller = self.app.current_task
        if caller and caller.name in MAPS and not caller.request.called_directly:
            return self._map_item(caller, call, args, kwargs)
        if len(args) >= 3 and isinstance(args[0], Context) and args[0].id:
            # Celery calls a link_error in place, with the failed task's request, exception and
            # traceback. Those cannot be compared, so it runs once for each task that fails.
            fingerprint = self._guarded.fingerprint((None, None, None, *args[3:]), kwargs)
            key = str(uuid_of("errback", args[0].id, fingerprint.hex()))
            return self._guarded.run(call, args, kwargs, key, fingerprint)
        # A call in this process has no task id, and cannot be delivered twice.
        return self._guarded.run(call, args, kwargs, str(uuid4()))

    def retry(self, *args: Any, **kwargs: Any) -> Any:
        if error := vars(self.request).get("idempotency_error"):
            raise error  # The attempt is over, so this is autoretry_for asking.
        try:
            retry = super().retry(*args, **kwargs)
        except Retry as raised:
            vars(self.request)["idempotency_retry"] = raised
            raise
        vars(self.request)["idempotency_retry"] = retry
        return retry

    def replace(self, sig: Any) -> NoReturn:
        raise ImproperlyConfigured(
            f"replace() ends {self.name} by raising, which would roll back its writes while the "
            "replacement went on. Send the next task with outbox.enqueue(), or use a chain."
        )

    def _is_new_delivery(self) -> bool:
        return not (self.request.called_directly or vars(self.request).get("idempotency_entered"))

    def _attempt(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_new_delivery():  # A direct call, for which __call__ has claimed a key.
            return run(*args, **kwargs)
        state = vars(self.request)
        state["idempotency_entered"] = True

        def call() -> Any:
            state["idempotency_running"] = True
            value = run(*args, **kwargs)
            state["idempotency_running"] = False
            # A retry is on its way although the task returned. It must find the key free.
            if retry := state.get("idempotency_retry"):
                raise retry
            return value

        on_replay = partial(stop_counting, self, self.request)
        try:
            return self._guarded.run(call, args, kwargs, self.request.id, on_replay=on_replay)
        except IdempotencyError as error:
            # Keep the claim's errors from autoretry_for. KeyInFlight comes back by itself, and
            # the rest are final.
            if not state.get("idempotency_running"):
                state["idempotency_error"] = error
            raise

    def _map_item(self, caller: Any, call: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        """An item of ``map()``, ``starmap()`` or ``chunks()`` is known by its place in the list."""
        request = caller.request
        place = next(vars(request).setdefault("idempotency_places", count()))
        if place == 0:
            fix_ids(request)
        key, on_replay = f"{request.id}:{place}", partial(stop_counting, caller, request)
        with _coming_back(caller):
            # A task that an on_commit hook calls must not take the next item's place.
            caller.push_request(called_directly=True)
            try:
                return self._guarded.run(call, args, kwargs, key, on_replay=on_replay)
            finally:
                caller.pop_request()


@contextmanager
def _coming_back(task: Any) -> Iterator[None]:
    """If the key is in flight, queue the task's message again: the other attempt may yet fail."""
    try:
        yield
    except KeyInFlight as error:
        if task.request.is_eager:
            raise
        stop_counting(task, task.request)
        # Not retry(), which would count against max_retries.
        again = task.signature_from_request(countdown=COME_BACK_AFTER, retries=task.request.retries)
        again.apply_async()
        raise Retry("The key is in flight", sig=again) from error


@worker_init.connect
def _refuse_unguarded_tasks(sender: Any, **kwargs: object) -> None:
    for name, task in sender.app.tasks.items():
        if hasattr(task, "idempotency") and not isinstance(task, IdempotentTask):
            # Celery would log any other exception, and start the worker all the same.
            raise SystemExit(f"{name} has idempotency options: give it base=IdempotentTask too.")
