"""``idempotent_form``: the entrance for HTML forms."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from time import time
from typing import Any, Unpack, overload
from urllib.parse import unquote
from uuid import UUID, uuid4

from django.contrib.messages import WARNING
from django.contrib.messages.storage.base import Message
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils.crypto import salted_hmac
from django.utils.html import escape, format_html
from django.utils.http import escape_leading_slashes, url_has_allowed_host_and_scheme
from django.utils.translation import gettext

from django_idempotency import compat
from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Outcome, Result
from django_idempotency.exceptions import KeyExpired, KeyInFlight, Refusal
from django_idempotency.formats.requests import CSRF_FIELD, NAMES_FIELD
from django_idempotency.http import responses
from django_idempotency.http.attempt import Attempt, Handler
from django_idempotency.http.bodies import FORM
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard
from django_idempotency.http.policy import may_replay
from django_idempotency.http.wrapping import V, decorator_for
from django_idempotency.identity import Claim
from django_idempotency.options import Options, ViewOptions, clean

__all__ = ["idempotent_form"]

FIELD, ATTEMPT_FIELD = "idempotency_key", "idempotency_attempt"
# A form's key is a UUID and the Unix time when it was made. A key of another shape has no age.
DATED_KEY = re.compile(r"[0-9a-f-]{36}\.([0-9]{1,12})")
FRESH_KEYS = "_idempotency_form_keys"  # On the request: the keys that the tag has rendered.
SHOWED_ERRORS = "_idempotency_form_showed_errors"  # Also: it was beside a form with errors.
OFFERS = "_idempotency_form_offers"  # Also: what the guard lets the error page offer.
# A browser moves what follows </html> into the body. This form closes the dialog with no script.
NOTICE = '<dialog open style="top:1em"><form method="dialog">{} <button>{}</button></form></dialog>'


def error_page(request: HttpRequest, error: Refusal) -> HttpResponse:
    here, before = escape_leading_slashes(request.get_full_path()), request.headers.get("Referer")
    form_url = before if url_has_allowed_host_and_scheme(before, request.get_host()) else here
    context = {"error": error, "action": here, "form_url": form_url, **getattr(request, OFFERS, {})}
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
        key, options = hold.claim.identity.key, hold.claim.options
        # The age counts only here, where the view is about to start. A result is kept from the
        # time of its submission, so it still replays, and a halfway operation still resumes.
        dated = not hold.row.journal and DATED_KEY.fullmatch(key)
        if dated and time() - int(dated[1]) >= options.retention.total_seconds():
            raise KeyExpired
        attempt, result = super().work(exchange, handler, client, hold)
        response = getattr(attempt, "response", None)
        if result.outcome is Outcome.FINISHED or not isinstance(response, HttpResponse):
            return attempt, result
        show_again = partial(_show_key_again, exchange.raw, key, result.outcome)
        if hasattr(response, "add_post_render_callback"):
            response.add_post_render_callback(show_again)
        else:
            show_again(response)
        if result.outcome is Outcome.REJECTED:
            result = result._replace(content=self.keep(response, options, client))
        return attempt, result

    def replay(self, result: Result, options: Options, client: Client) -> HttpResponseBase:
        response = responses.rebuild(result, options.replay_status, client)
        if result.outcome is Outcome.FINISHED:
            text = gettext("This form had already been submitted, so nothing was done again.")
            types = client.request.headers.get("Accept", ""), response.get("Content-Type", "")
            is_page = all("text/html" in each for each in types) and "Location" not in response
            # After a page, a message would wait for the next one, and seem to be about that.
            if is_page and "Content-Length" not in response:
                response.write(format_html(NOTICE, text, gettext("Close")))
            else:
                compat.django.add_messages(client.request, [Message(WARNING, text)])
        return response

    def refuse(self, exchange: Exchange, error: Refusal, claim: Claim) -> HttpResponseBase:
        offers, first = dict[str, Any](), getattr(error, "_first", None)
        if not isinstance(error, KeyInFlight):
            offers["fields"] = _as_new_submission(exchange.raw, claim)
        if first and first.content and may_replay(exchange, claim.options):
            offers["first_url"] = responses.rebuild(first).get("Location")
        setattr(exchange.request, OFFERS, offers)
        return super().refuse(exchange, error, claim)


def _show_key_again(request: HttpRequest, key: str, outcome: Outcome, page: HttpResponse) -> None:
    """Back leads to a page with this key. With a second key, one form could be submitted twice."""
    # A stored rejection replays for the same fields. One more field lets this page try anew.
    attempt = f'<input type="hidden" name="{ATTEMPT_FIELD}" value="{uuid4()}">'.encode()
    for fresh in map(str.encode, getattr(request, FRESH_KEYS, ())):
        if outcome is Outcome.REJECTED:
            page.content = page.content.replace(fresh + b'">', fresh + b'">' + attempt)
        page.content = page.content.replace(fresh, escape(key).encode())


def _as_new_submission(request: HttpRequest, claim: Claim) -> list[tuple[str, str]] | None:
    """The fields that were sent, with a new key, unless one is a file or may be a password."""
    key, key_field = claim.identity.key, claim.options.body_field or FIELD
    sent = [(name, value) for name, values in request.POST.lists() for value in values]
    ours = key_field, CSRF_FIELD, NAMES_FIELD, ATTEMPT_FIELD
    typed = [(name, value) for name, value in sent if name not in ours]
    # A request does not say which of its fields are passwords. The tag lists those that are not.
    harmless = set(map(unquote, request.POST.get(NAMES_FIELD, "").split()))
    is_sensitive = request.FILES or getattr(request, "sensitive_post_parameters", None)
    if is_sensitive or not sent or any(value and name not in harmless for name, value in typed):
        return None
    # The new key follows from the old one and the request, so that loading the page again offers
    # the same one. For that its time is rounded down too, by at most half of the retention.
    seed = key if DATED_KEY.fullmatch(key) else uuid4()  # Any other key may be easy to guess.
    mac = salted_hmac(__name__, repr((seed, request.get_full_path(), typed)), algorithm="sha256")
    now, period = int(time()), claim.options.retention // timedelta(seconds=2) or 1
    new_key = f"{UUID(bytes=mac.digest()[:16], version=4)}.{now - now % period}"
    return [(name, new_key if name == key_field else value) for name, value in sent]
