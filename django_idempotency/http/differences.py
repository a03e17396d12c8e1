"""What a key would change in a view. Each difference is removed here, or else logged once."""

import sys
from contextvars import ContextVar
from functools import cache
from typing import Any, Self

from django.conf import settings
from django.contrib.auth.signals import user_login_failed
from django.dispatch import receiver
from django.http import HttpResponseBase

from django_idempotency.core.claim import UNSTORED, Result
from django_idempotency.core.hold import Hold
from django_idempotency.core.reports import warn_once
from django_idempotency.core.writes import Writes
from django_idempotency.exceptions import IdempotencyError
from django_idempotency.http.exchange import Exchange, status_of
from django_idempotency.options import Options

ROLLED_BACK = (
    "%s wrote to the database and answered with a 4xx. The request had an idempotency key, so "
    "those writes were rolled back; with no key they would have been kept. If they must last, as a "
    "count of wrong PINs must, set commit_client_errors=True."
)
NOT_A_4XX = (
    "%s wrote to the database and raised %s. The request had an idempotency key, so those writes "
    "were rolled back: commit_client_errors keeps them only for an exception that the view's "
    "framework answers with a 4xx. If they must last, return the response instead of raising."
)
BROKEN = (
    "%s wrote to the database and answered with a 4xx after an error broke its transaction. The "
    "request had an idempotency key, so all its writes were rolled back, whatever "
    "commit_client_errors says. Put an atomic() block around the call that fails."
)
COOKIE = (
    "%s set a cookie or began a session, and its response was stored. A replay sets no cookies, so "
    "a client that loses this response never gets them. Exempt the view."
)
TASK = (
    "%s sent the task %s before its commit. With an idempotency key the view runs in a "
    "transaction, so the task can start before the rows exist, or after a rollback. Send it with "
    "django_idempotency.outbox.enqueue(), or from transaction.on_commit()."
)

_current: ContextVar["Watch | None"] = ContextVar("django_idempotency.watch", default=None)


class Watch(Writes):
    """Follows a view while it holds its key."""

    has_failed_login = False

    def __init__(self, exchange: Exchange, options: Options, hold: Hold) -> None:
        super().__init__(hold)
        self.exchange, self.options = exchange, options

    def __enter__(self) -> Self:
        _listen_to_queues(
            sys.modules.get("celery.signals"), sys.modules.get("django.tasks.signals")
        )
        self._token = _current.set(self)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        _current.reset(self._token)
        super().__exit__(*exception)

    @property
    def keeps_client_errors(self) -> bool:
        # A failed login always counts, or a key would switch off a lockout such as django-axes.
        return self.options.commit_client_errors or self.has_failed_login

    def after_error(self, status: int | None, may_warn: bool = True) -> Result | None:
        """For an answer that is not stored: ``UNSTORED`` to keep the writes, or ``None``."""
        hold = self.hold
        if not 400 <= (status or 0) < 500 or hold.is_lost or hold.wants_rollback():
            return None
        if self.keeps_client_errors and not hold.is_broken():
            return UNSTORED
        # A webhook is meant to roll back, and has no such option.
        if may_warn and self.count() and hold.claim.identity.kind == "request":
            warn_once(BROKEN if hold.is_broken() else ROLLED_BACK, self.exchange.route)
        return None

    def after_exception(self, error: Exception) -> tuple[Any, Result | None]:
        """The exception or the framework's response to it, and what becomes of the writes."""
        exchange, hold, written = self.exchange, self.hold, self.count()
        if isinstance(error, IdempotencyError) or not (written or self.keeps_client_errors):
            raise error
        if status := status_of(error):
            # Under ATOMIC_REQUESTS, the framework may roll these writes back with no key too.
            is_alike = hold.claim.in_request_transaction and exchange.errors_roll_back_request
            if status < 400 and written and not is_alike:
                warn_once(NOT_A_4XX, exchange.route, type(error).__name__)
            return error, self.after_error(status, may_warn=not is_alike)
        if hold.is_lost or hold.is_broken():
            raise error
        return self._ask_handler(error, written)

    def _ask_handler(self, error: Exception, written: int) -> tuple[Any, Result | None]:
        """Only the project's exception handler knows whether this is a 4xx.

        It runs once, unless the rollback undoes something that it did. Then it must run again.
        """
        exchange, name = self.exchange, type(error).__name__
        try:
            response = exchange.handle(error)
        except Exception:
            if self.count() == written:
                exchange.skip_handler()
            if written and self.options.commit_client_errors:  # Middleware may yet answer it.
                warn_once(NOT_A_4XX, exchange.route, name)
            raise
        result = self.after_error(response.status_code)
        if result is None and (self.hold.wants_rollback() or self.count() > written):
            raise error
        if written and response.status_code < 400:
            warn_once(NOT_A_4XX, exchange.route, name)
        return exchange.finalize(response), result

    def check_cookies(self, response: HttpResponseBase) -> None:
        request = self.exchange.raw
        session = getattr(request, "session", None)
        is_new_session = (
            session is not None
            and getattr(session, "modified", False)
            and not session.is_empty()
            and session.session_key != request.COOKIES.get(settings.SESSION_COOKIE_NAME, "")
        )
        if is_new_session or response.cookies.keys() - {settings.CSRF_COOKIE_NAME}:
            warn_once(COOKIE, self.exchange.route)


@receiver(user_login_failed)
def _note_failed_login(**kwargs: object) -> None:
    if watch := _current.get():
        watch.has_failed_login = True


@cache
def _listen_to_queues(celery_signals: Any, django_signals: Any) -> None:
    """Both queues are optional, so each is listened to only once the project has imported it."""
    if celery_signals:
        celery_signals.before_task_publish.connect(_note_task)
        celery_signals.task_prerun.connect(_note_eager_task)
    if django_signals:
        django_signals.task_enqueued.connect(_note_django_task)


def _note_task(sender: str, **kwargs: object) -> None:
    watch = _current.get()
    # Under ATOMIC_REQUESTS the task is just as early with no key.
    if watch and watch.connection.in_atomic_block and not watch.hold.claim.in_request_transaction:
        warn_once(TASK, watch.exchange.route, sender)


def _note_eager_task(task: Any, **kwargs: object) -> None:
    if task.app.conf.task_always_eager:  # As in tests. In production it would have been sent.
        _note_task(task.name)


def _note_django_task(sender: type, task_result: Any, **kwargs: object) -> None:
    # These two run the task, or save it, inside the view's transaction.
    if sender.__name__ not in ("ImmediateBackend", "DatabaseBackend"):
        _note_task(task_result.task.module_path)
