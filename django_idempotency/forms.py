"""``idempotent_form``: the entrance for HTML forms."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.html import escape

from django_idempotency.core.claim import UNSTORED, Result
from django_idempotency.core.hold import Hold
from django_idempotency.databases import table_for
from django_idempotency.exceptions import KeyReused, Refusal
from django_idempotency.formats.encryption import unseal
from django_idempotency.http import responses
from django_idempotency.http.bodies import FORM
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard, Handler, may_replay
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.identity import Claim
from django_idempotency.options import Options, ViewOptions, clean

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

    def is_rejection(self, exchange: Exchange, response: HttpResponseBase, hold: Hold) -> bool:
        is_rejected = response.status_code >= 400 or SHOWED_ERRORS in vars(exchange.raw)
        # The database may know of writes that no statement showed, such as a COPY.
        return is_rejected and _written_tables(hold) <= vars(exchange)["written_before"]

    def work(
        self, exchange: Exchange, options: Options, handler: Handler, hold: Hold
    ) -> tuple[HttpResponseBase | Exception, Result | None]:
        vars(exchange)["written_before"] = _written_tables(hold)
        response, result = super().work(exchange, options, handler, hold)
        if result is None or result is UNSTORED:
            # The key is still free, and Back leads to a page that has it. The page that shows the
            # errors must have the same one, or one form could be submitted twice.
            show_again = partial(_show_key_again, exchange.raw, hold.claim.identity.key)
            if hasattr(response, "add_post_render_callback"):
                response.add_post_render_callback(show_again)
            elif isinstance(response, HttpResponse):
                show_again(response)
        return response, result

    def refuse(
        self, exchange: Exchange, options: Options, error: Refusal, claim: Claim
    ) -> HttpResponseBase:
        # Any other detail is about a header or a session, so this may be somebody else.
        if error.detail == KeyReused.detail and may_replay(exchange, options):
            setattr(exchange.request, FIRST_URL, _first_url(claim))
        return super().refuse(exchange, options, error, claim)


def _written_tables(hold: Hold) -> set[str]:
    traces = hold.table.traces()
    return {trace.name for trace in traces if trace.kind == "write" and trace.rows_written}


def _show_key_again(request: HttpRequest, key: str, response: HttpResponse) -> None:
    for fresh in getattr(request, FRESH_KEYS, ()):
        response.content = response.content.replace(fresh.encode(), escape(key).encode())


def _first_url(claim: Claim) -> str | None:
    row = table_for(claim.database).read(claim.identity)
    if row and row.result and 300 <= (row.status or 0) < 400:
        payload = unseal(row.result, claim.identity.id.bytes)
        return responses.rebuild(Result(payload, row.status)).get("Location") if payload else None
    return None
