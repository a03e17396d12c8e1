"""How a view treats its requests: where the key is, whose it is, what is compared, what is kept.

These are the answers for an API. Forms and webhooks override some of them.
"""

from collections.abc import Callable
from inspect import isawaitable
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core.outcomes import Result
from django_idempotency.databases import table_for
from django_idempotency.exceptions import (
    REUSE_ADVICE,
    KeyInvalid,
    KeyReused,
    Refusal,
)
from django_idempotency.formats.fingerprints import BODY_HEADERS
from django_idempotency.formats.requests import Body, fingerprint
from django_idempotency.http import errors, keys, responses
from django_idempotency.http.bodies import is_json, read_body
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.scopes import Caller, caller_of
from django_idempotency.identity import (
    Claim,
)
from django_idempotency.options import Options, get_settings

BEFORE_NINJA = (
    "In decorate_view() the key would be claimed before django-ninja's authentication, and could "
    "give one caller's response to another. Put @idempotent directly under @api.post()"
)
OTHER_ENDPOINT = f"This idempotency key was already used on another method or path. {REUSE_ADVICE}"


class Policy:
    kind = "request"

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        self.scopes_by_caller = self.kind == "request" and not overrides.get("scope")

    def options(self, of_view: dict[str, Any] | None) -> Options:
        """The guard's own options, over the view's, over the setting."""
        options = get_settings().options
        if of_view or self.overrides:
            options = options.replace(**(of_view or {}) | self.overrides)
        if not (options.header or options.body_field or options.key):
            raise ImproperlyConfigured(
                "An idempotency key needs a header or a body_field, or a key callable."
            )
        return options

    def applies(self, request: HttpRequest, options: Options) -> bool:
        return request.method in options.methods and (
            options.required or keys.may_have_key(request, options)
        )

    def reads_whole_body(self, exchange: Exchange) -> bool:
        """Whether the view gets at its body by ``request.body``, so that Django's limit applies."""
        return compat.drf.parser_streams(exchange.request) is False

    def body_to_search(self, exchange: Exchange, options: Options) -> Body | None:
        # For a key callable too, which may use up the stream that the fingerprint needs.
        if options.body_field or options.key:
            return read_body(exchange, options.body_field, of_any_type=True)
        return None

    def is_from_form(self, request: HttpRequest) -> bool:
        return request.META.get("HTTP_SEC_FETCH_MODE") == "navigate"

    def key(self, exchange: Exchange, body: Body | None, options: Options) -> str | None:
        request, key = exchange.raw, None
        if body and self.is_from_form(request):
            # A browser may add a header of its own, which is new for each submission.
            key = keys.find_key(request, body, options.replace(header=None))
        key = key or keys.find_key(request, body, options)
        if key is None and options.key:
            key = keys.from_callable(options.key, exchange.request, KeyInvalid)
        if key is None and options.required:
            raise keys.missing(options)
        return key

    def caller(self, exchange: Exchange, options: Options, key: str) -> Caller:
        # This is refused on import too, unless a decorator without wraps() has hidden it.
        if (
            self.scopes_by_caller
            and type(exchange) is Exchange
            and compat.ninja.serves(exchange.raw)
        ):
            raise ImproperlyConfigured(f"{exchange.route}: {BEFORE_NINJA}.")
        return caller_of(exchange, options, key)

    def endpoint(self, exchange: Exchange) -> str:
        return f"{exchange.raw.method} {exchange.raw.path}"

    def digest(
        self, exchange: Exchange, body: Body | None, options: Options
    ) -> bytes | Callable[[], bytes] | None:
        ignored = options.ignore_fields
        if options.body_field:
            ignored |= {options.body_field}
            # Stored keys that came in a header compare JSON of an unusual type by its bytes.
            is_unusual = body and body.type in ("json", "unread") and not is_json(exchange.raw)
            if is_unusual and keys.has_header(exchange.raw, options):
                body = read_body(exchange, options.body_field)
        return fingerprint(exchange.raw, body or read_body(exchange, None), ignored)

    def compared(self, exchange: Exchange, options: Options) -> dict[str, Any]:
        """What else a retry must repeat, as fields of its ``Claim``."""
        names = *BODY_HEADERS, *options.compare_headers
        return {"headers": {name.title(): _header(exchange.raw, name) for name in names}}

    def is_rejection(self, exchange: Exchange, response: HttpResponseBase) -> bool:
        """Whether this rendered response rejects the request, although its status does not."""
        return False

    def keep(self, response: HttpResponseBase, options: Options, client: Client) -> bytes:
        return responses.capture(response, options.max_response_bytes, client)

    def replay(self, result: Result, options: Options, client: Client) -> HttpResponseBase:
        return responses.rebuild(result, options.replay_status, client)

    def refuse(self, exchange: Exchange, error: Refusal, claim: Claim) -> HttpResponseBase:
        is_other_request = type(error) is KeyReused
        if is_other_request and table_for(claim.database).has_other_endpoint(claim.identity):
            error.detail = OTHER_ENDPOINT
        return errors.refuse(exchange.request, error, claim.options)


def _header(request: HttpRequest, name: str) -> str:
    # Not request.headers, which first copies every header.
    return str(request.META.get(keys.meta_name(name), "")).strip()


def may_replay(exchange: Exchange, options: Options) -> bool:
    ask = options.authorize_replay
    return not ask or verdict("authorize_replay", ask(exchange.request))


def verdict(option: str, answer: object) -> bool:
    if isawaitable(answer):  # It would count as true.
        raise ImproperlyConfigured(f"{option} must give its answer, not an awaitable.")
    return bool(answer)
