"""``once_per_event``: the entrance for webhooks."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, Unpack

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core.outcomes import Result
from django_idempotency.exceptions import KeyMissing
from django_idempotency.formats.requests import Body, address_digest, body_digest
from django_idempotency.http import keys, responses
from django_idempotency.http.attempt import Handler
from django_idempotency.http.bodies import read_body
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.guard import Guard
from django_idempotency.http.policy import verdict
from django_idempotency.http.scopes import Caller
from django_idempotency.http.wrapping import decorator_for
from django_idempotency.identity import Scope
from django_idempotency.options import (
    EVENT_RETENTION,
    EventOptions,
    Options,
    ViewOptions,
    clean,
    defaults,
    get_settings,
)

__all__ = ["once_per_event"]

V = TypeVar("V", bound=Callable[..., Any])


EVENT_DEFAULTS = defaults(ViewOptions).replace(
    header=None,
    required=True,
    commit_client_errors=False,
    retention=EVENT_RETENTION,
    # Only a 2xx marks an event done, so a delivery with a bad signature cannot spend its id.
    rollback_statuses=frozenset({*range(100, 200), *range(300, 600)}),
)


def once_per_event(source: str, /, **options: Unpack[EventOptions]) -> Callable[[V], V]:
    """Handle each of the sender's events once, however often it is delivered.

    The event's id is in a ``header`` or a ``body_field``, or is given by ``event_id(request)``.
    ``verify(request)`` checks the signature before anything else is done.
    """
    cleaned = clean(options, "@once_per_event", EventOptions)
    if not source or not isinstance(source, str):
        raise ImproperlyConfigured('Name the sender, as in @once_per_event("stripe", ...).')
    if sum(bool(cleaned.get(name)) for name in ("header", "body_field", "event_id")) != 1:
        raise ImproperlyConfigured("Give @once_per_event one of header, body_field and event_id.")
    return decorator_for(EventGuard(source, cleaned))


class EventGuard(Guard):
    kind = "event"

    def __init__(self, source: str, overrides: dict[str, Any]) -> None:
        self.source = source
        self.event_id = overrides.pop("event_id", None)
        self.verify = overrides.pop("verify", None)
        super().__init__(overrides)

    def options(self, of_view: dict[str, Any] | None) -> Options:
        # Take only the database from the settings. The rest are meant for the API's own clients.
        inherited: dict[str, Any] = {"database": get_settings().options.database}
        return EVENT_DEFAULTS.replace(**inherited | self.overrides)

    def applies(self, request: HttpRequest, options: Options) -> bool:
        # A view that relies on verify must not be reached without it, by any method.
        return bool(self.verify) or request.method in options.methods

    def serve(self, exchange: Exchange, options: Options, handler: Handler) -> HttpResponseBase:
        if self.verify and not verdict("verify", self.verify(exchange.request)):
            return HttpResponseBadRequest("The signature is not valid.", "text/plain")
        return super().serve(exchange, options, handler)

    def reads_whole_body(self, exchange: Exchange) -> bool:
        # A webhook reads request.body to check its signature, unless its DRF parser streams.
        return compat.drf.parser_streams(exchange.request) is not True

    def key(self, exchange: Exchange, body: Body | None, options: Options) -> str | None:
        if exchange.raw.method not in options.methods:
            return None
        if self.event_id is None:
            key = keys.find_key(exchange.raw, body, options)
            place = keys.places(options, " or ")
        else:
            key, place = keys.from_callable(self.event_id, exchange.request, KeyMissing), "it"
        if key is None and options.required:
            raise KeyMissing(f"This delivery has no event id in {place}. Send the event's id.")
        return key

    def caller(self, exchange: Exchange, options: Options, key: str) -> Caller:
        scope = Scope.of(options.scope(exchange.request) if options.scope else exchange.raw.path)
        return Caller(Scope(f"{scope.type} from {self.source}", scope.text))

    def endpoint(self, exchange: Exchange) -> str:
        return f"{super().endpoint(exchange)} ({self.source})"

    def digest(self, exchange: Exchange, body: Body | None, options: Options) -> Any:
        try:
            found = body or read_body(exchange, None)
        except ImproperlyConfigured:  # Something has used up the stream, so no body is like this.
            return os.urandom(32)
        return cache(lambda: bytes.fromhex(body_digest(found)))

    def compared(self, exchange: Exchange, options: Options) -> dict[str, Any]:
        return {"address": address_digest(exchange.raw)}

    def keep(self, response: HttpResponseBase, options: Options, client: Client) -> bytes:
        if self.verify:
            return responses.capture(response, options.max_response_bytes)
        responses.capture(response, 0)  # Nothing is kept, but a stream must run before the commit.
        return b""

    def replay(self, result: Result, options: Options, client: Client) -> HttpResponseBase:
        # Without verify, nothing has checked this delivery's signature, so it gets no content.
        return responses.rebuild(result) if self.verify and result.content else HttpResponse()
