"""Putting a view through the claim. Webhooks and forms change its policy by subclassing."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from inspect import isawaitable
from typing import Any
from wsgiref.handlers import format_date_time

from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import HttpRequest, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core import claim, reports
from django_idempotency.core.bridge import async_to_sync, sync_to_async
from django_idempotency.core.hold import Hold
from django_idempotency.core.outcomes import Result
from django_idempotency.databases import table_for
from django_idempotency.exceptions import (
    REUSE_ADVICE,
    KeyInFlight,
    KeyInvalid,
    KeyMissing,
    KeyReused,
    Refusal,
)
from django_idempotency.formats.fingerprints import BODY_HEADERS
from django_idempotency.formats.requests import Body, fingerprint
from django_idempotency.http import changed_callers, errors, keys, responses
from django_idempotency.http.attempt import Attempt, Handler
from django_idempotency.http.bodies import is_json, read_body, refuse_if_too_large
from django_idempotency.http.client import Client
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.scopes import Caller, caller_of
from django_idempotency.http.transactions import (
    CLAIMS,
    LOCKED,
    database_of,
    unprotected,
    watch_drf_checks,
)
from django_idempotency.identity import (
    NO_SCOPE,
    Claim,
    Identity,
    identify,
    printable,
    released_namespace,
)
from django_idempotency.options import Options, get_settings
from django_idempotency.steps import operation_of

BEFORE_NINJA = (
    "In decorate_view() the key would be claimed before django-ninja's authentication, and could "
    "give one caller's response to another. Put @idempotent directly under @api.post()"
)
OTHER_ENDPOINT = f"This idempotency key was already used on another method or path. {REUSE_ADVICE}"


class Guard:
    kind = "request"

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        watch_drf_checks()
        # True for the mixin and a bare @idempotent. If the view has another guard, that is used.
        self.gives_way = type(self) is Guard and not overrides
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

    def serve(self, exchange: Exchange, options: Options, handler: Handler) -> HttpResponseBase:
        claims = vars(exchange.raw).get(CLAIMS)
        if claims and self.kind in claims:  # A mixin or another decorator is holding the key.
            self._require_same_options(claims[self.kind], options)
            return handler()
        if self.applies(exchange.raw, options):
            if options.body_field and self.reads_whole_body(exchange):
                refuse_if_too_large(exchange.raw)  # Before we search it for the key.
            try:
                body = self.body_to_search(exchange, options)
                key = self.key(exchange, body, options)
            except (KeyMissing, KeyInvalid) as error:
                reports.refused(identify(self.kind, NO_SCOPE, "", self.endpoint(exchange)), error)
                return errors.refuse(exchange.request, error, options)
            if key is not None:
                return self._protect(exchange, options, handler, key, body)
        with unprotected(exchange, options):
            return handler()

    async def aserve(
        self,
        exchange: Exchange,
        options: Options,
        handler: Callable[[], Awaitable[HttpResponseBase]],
    ) -> HttpResponseBase:
        if not self.applies(exchange.raw, options):
            with unprotected(exchange, options):
                return await handler()
        # Django has no async transactions. The claim runs in the thread that the ORM uses, and
        # the view's queries come back to that thread.
        serving = sync_to_async(self.serve)(exchange, options, async_to_sync(handler))
        task = asyncio.ensure_future(serving)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            # The client hung up. The work goes on to its commit, for the retry to replay, and
            # Django must not tear down the request's thread and files before then.
            await asyncio.wait([task])
            raise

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

    def _require_same_options(self, claimed: Options, options: Options) -> None:
        for name in self.overrides.keys() - {"required", "methods"}:
            if getattr(claimed, name) != getattr(options, name):
                raise ImproperlyConfigured(
                    f"The key was claimed further out, with another {name}. Give the option to "
                    "the handler that is called first, or in the view's idempotency."
                )

    def _protect(
        self, exchange: Exchange, options: Options, handler: Handler, key: str, body: Body | None
    ) -> HttpResponseBase:
        # The digest comes first, because a scope or database callable may consume the body.
        digest = self.digest(exchange, body, options)
        caller, database = self.caller(exchange, options, key), database_of(exchange, options)
        exchange.database = database
        request = Claim(
            self._identity(exchange, options, caller, key, database),
            database,
            options,
            digest,
            caller=caller.proof,
            in_request_transaction=exchange.is_atomic_request(),
            routing=_routing(exchange.raw) if options.resumable else {},
            **self.compared(exchange, options),
        )
        client = Client(exchange.raw, caller, database)
        work = partial(self.work, exchange, handler, client)
        replay = partial(self._replay, exchange, options, client)
        try:
            changed_callers.refuse_refreshed_token(request)
            answer, expires_at = claim.run(request, work, replay)
        except Refusal as error:
            # The refusal of a @once call inside the view is not the client's fault. Let it be a
            # 500, except for KeyInFlight, which a retry can cure.
            if error._identity is not request.identity and not isinstance(error, KeyInFlight):
                raise
            return self.refuse(exchange, error, request)
        response = answer.response if isinstance(answer, Attempt) else answer
        if expires_at and response is not None:
            response[responses.EXPIRES_HEADER] = format_date_time(expires_at.timestamp())
        return answer.answer() if isinstance(answer, Attempt) else answer

    def _identity(
        self, exchange: Exchange, options: Options, caller: Caller, key: str, database: str
    ) -> Identity:
        endpoint = self.endpoint(exchange)
        # A key that format 1 stored with its repeats or parameters goes by that spelling.
        if spelling := keys.literal_spelling(exchange.raw, options, key):
            older = identify(self.kind, caller.scope, spelling, endpoint, released_namespace())
            if table_for(database).read(older):
                return older
        return identify(self.kind, caller.scope, key, endpoint)

    def work(
        self, exchange: Exchange, handler: Handler, client: Client, hold: Hold
    ) -> tuple[Attempt | HttpResponseBase, Result]:
        attempt, marks = Attempt(self, exchange, hold, client), vars(exchange.raw)
        claims = marks.setdefault(CLAIMS, {})
        changed_callers.lock_out_other_tokens(hold)
        claims[self.kind] = hold.claim.options
        try:
            with operation_of(hold, hold.claim.database in marks.get(LOCKED, ())):
                result = attempt.run(handler)
        finally:
            del claims[self.kind]
        if client.has_changed_session_key() and self.scopes_by_caller:
            changed_callers.store_for_next_caller(hold, result, client)
        return attempt, result

    def _replay(
        self, exchange: Exchange, options: Options, client: Client, result: Result
    ) -> HttpResponseBase:
        if not may_replay(exchange, options):
            raise PermissionDenied("You may not see the result of this operation.")
        response = self.replay(result, options, client)
        response[responses.REPLAYED_HEADER] = "true"
        exchange.mark_final(response, response)
        return response


PLAIN_GUARD = Guard({})


def _header(request: HttpRequest, name: str) -> str:
    # Not request.headers, which first copies every header.
    return str(request.META.get(keys.meta_name(name), "")).strip()


def _routing(request: HttpRequest) -> dict[str, str]:
    urlconf = getattr(request, "urlconf", None) or ""
    is_in_endpoint = request.path_info == printable(request.path).partition(" (")[0]
    return {
        "urlconf": str(getattr(urlconf, "__name__", urlconf)),
        "path": "" if is_in_endpoint else request.path_info,
    }


def may_replay(exchange: Exchange, options: Options) -> bool:
    ask = options.authorize_replay
    return not ask or verdict("authorize_replay", ask(exchange.request))


def verdict(option: str, answer: object) -> bool:
    if isawaitable(answer):  # It would count as true.
        raise ImproperlyConfigured(f"{option} must give its answer, not an awaitable.")
    return bool(answer)
