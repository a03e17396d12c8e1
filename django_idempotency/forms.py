"""``idempotent_form``: the entrance for HTML forms."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, Unpack, overload

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render

from django_idempotency.core.claim import Result
from django_idempotency.core.effects import Effects
from django_idempotency.core.hold import Hold
from django_idempotency.core.operation import current_operation
from django_idempotency.exceptions import Refusal
from django_idempotency.http.bodies import FORM
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard, Handler
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.options import Options, ViewOptions, clean

__all__ = ["idempotent_form"]

V = TypeVar("V", bound=Callable[..., Any])

FIELD = "idempotency_key"
# Set on the request by the template tag, when it is rendered beside a form that has errors.
SHOWED_ERRORS = "_idempotency_form_showed_errors"


def error_page(request: HttpRequest, error: Refusal) -> HttpResponse:
    return render(request, "django_idempotency/error.html", {"error": error}, status=error.status)


PRESET = {
    "body_field": FIELD,
    "required": True,
    "wait": timedelta(seconds=30),
    "error_response": error_page,
    "replay_status": None,
}


@overload
def idempotent_form(view: V, /, **options: Unpack[ViewOptions]) -> V: ...
@overload
def idempotent_form(**options: Unpack[ViewOptions]) -> Callable[[V], V]: ...
def idempotent_form(view: Any = None, /, **options: Unpack[ViewOptions]) -> Any:
    """``idempotent`` for a form that holds ``{% idempotency_key %}``.

    A double click waits for the first submission and lands on its result. Refusals are pages.
    """
    decorator = decorator_for(FormGuard(PRESET | clean(options, "@idempotent_form")))
    return decorator if view is None else decorator(view)


class FormGuard(Guard):
    def reads_whole_body(self, exchange: Exchange) -> bool:
        return exchange.raw.content_type == FORM  # As request.POST does.

    def work(
        self, exchange: Exchange, options: Options, handler: Handler, hold: Hold
    ) -> tuple[HttpResponseBase, Result | None]:
        with Effects(hold) as effects:
            response, result = super().work(exchange, options, handler, hold)
        # A rejected form leaves its key free, so that it can be corrected even after going back.
        # But if the view wrote something, rolling back would lose that.
        is_rejected = response.status_code >= 400 or SHOWED_ERRORS in vars(exchange.raw)
        if is_rejected and "write" not in effects.kinds() and not current_operation()._step_names:
            return response, None
        return response, result
