"""``IdempotentTask``: the entrance for Celery tasks."""

from functools import partial
from typing import Any, NoReturn
from uuid import uuid4

from asgiref.sync import iscoroutinefunction
from celery.contrib.django.task import DjangoTask
from celery.exceptions import Retry
from celery.signals import worker_init
from django.core.exceptions import ImproperlyConfigured

from django_idempotency.calls.guard import GuardedCall
from django_idempotency.exceptions import KeyInFlight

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

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        request = self.request
        if request.called_directly or vars(request).get("idempotency_entered"):
            # A call in this process has no task id, and cannot be delivered twice.
            call = partial(super().__call__, *args, **kwargs)
            return self._guarded.run(call, args, kwargs, str(uuid4()))
        vars(request)["idempotency_entered"] = True
        try:
            return self._guarded.run(partial(self._run, args, kwargs), args, kwargs, request.id)
        except KeyInFlight as error:
            if request.is_eager:
                raise
            # Not self.retry(), which would count against max_retries.
            again = self.signature_from_request(countdown=COME_BACK_AFTER, retries=request.retries)
            again.apply_async()
            raise Retry("The key is in flight", sig=again) from error

    def retry(self, *args: Any, **kwargs: Any) -> Any:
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
            "replacement went on. Send the next task from transaction.on_commit(), or use a chain."
        )

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        value = self.run(*args, **kwargs)
        # A retry is on its way although the task returned. It must find the key free.
        if retry := vars(self.request).get("idempotency_retry"):
            raise retry
        return value


@worker_init.connect
def _refuse_unguarded_tasks(sender: Any, **kwargs: object) -> None:
    for name, task in sender.app.tasks.items():
        if hasattr(task, "idempotency") and not isinstance(task, IdempotentTask):
            # Celery would log any other exception, and start the worker all the same.
            raise SystemExit(f"{name} has idempotency options: give it base=IdempotentTask too.")
