"""``idempotent_form``: the entrance for HTML forms."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.html import escape

from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Outcome, Result
from django_idempotency.exceptions import Refusal
from django_idempotency.http import responses
from django_idempotency.http.attempt import Attempt, Handler
from django_idempotency.http.bodies import FORM
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard, may_replay
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.identity import Claim
from django_idempotency.options import ViewOptions, clean

__all__ = ["idempotent_form"]

V = TypeVar("V", bound=Callable[..., Any])

FIELD = "idempotency_key"
# The template tag sets these on the request: the keys that it has rendered, and whether it was
# rendered beside a form that has errors.
FRESH_KEYS = "_idempotency_form_keys"
SHOWED_ERRORS = "_idempotency_form_showed_errors"
# For the error page: where the first submission redirected to.
FIRST_URL = "_idempotency_form_first_url"


def error_page(request: HttpRequest, error: Refusal) -> HttpResponse:
    context = {"error": error, "first_url": getattr(request, FIRST_URL, None)}
    return render(request, "django_idempotency/error.html", context, status=error.status)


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

    def is_from_form(self, request: HttpRequest) -> bool:
        return True

    def is_rejection(self, exchange: Exchange, response: HttpResponseBase) -> bool:
        return response.status_code >= 400 or SHOWED_ERRORS in vars(exchange.raw)

    def work(
        self, exchange: Exchange, handler: Handler, client: Client, hold: Hold
    ) -> tuple[Attempt | HttpResponseBase, Result]:
        attempt, result = super().work(exchange, handler, client, hold)
        response = getattr(attempt, "response", None)
        if result.outcome is Outcome.ROLLED_BACK:
            # The key is still free, and Back leads to a page that has it. The page that shows the
            # errors must have the same one, or one form could be submitted twice.
            show_again = partial(_show_key_again, exchange.raw, hold.claim.identity.key)
            if hasattr(response, "add_post_render_callback"):
                response.add_post_render_callback(show_again)  # type: ignore[union-attr]
            elif isinstance(response, HttpResponse):
                show_again(response)
        return attempt, result

    def refuse(self, exchange: Exchange, error: Refusal, claim: Claim) -> HttpResponseBase:
        first = getattr(error, "_first", None)
        if first and first.content and may_replay(exchange, claim.options):
            setattr(exchange.request, FIRST_URL, responses.rebuild(first).get("Location"))
        return super().refuse(exchange, error, claim)


def _show_key_again(request: HttpRequest, key: str, response: HttpResponse) -> None:
    for fresh in getattr(request, FRESH_KEYS, ()):
        response.content = response.content.replace(fresh.encode(), escape(key).encode())
