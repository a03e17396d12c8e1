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
from django_idempotency.core.claim import UNSTORED, Result
from django_idempotency.core.hold import Hold
from django_idempotency.databases import table_for
from django_idempotency.exceptions import (
    REUSE_ADVICE,
    KeyInFlight,
    KeyInvalid,
    KeyMissing,
    KeyReused,
    Refusal,
)
from django_idempotency.formats.requests import Body, fingerprint
from django_idempotency.http import errors, keys, responses
from django_idempotency.http.bodies import is_json, read_body, refuse_if_too_large
from django_idempotency.http.differences import Watch
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.scopes import conditions_of, scope_of
from django_idempotency.http.transactions import CLAIMS, database_of, is_atomic_request, unprotected
from django_idempotency.identity import NO_SCOPE, Claim, Scope, identify
from django_idempotency.options import Options, get_settings

Handler = Callable[[], HttpResponseBase]

BEFORE_NINJA = (
    "In decorate_view() the key would be claimed before django-ninja's authentication, and could "
    "give one caller's response to another. Put @idempotent directly under @api.post()"
)
OTHER_ENDPOINT = f"This idempotency key was already used on another method or path. {REUSE_ADVICE}"


class Guard:
    kind = "request"

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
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

    def scope(self, exchange: Exchange, options: Options) -> Scope:
        # This is refused on import too, unless a decorator without wraps() has hidden it.
        if (
            self.scopes_by_caller
            and type(exchange) is Exchange
            and compat.ninja.serves(exchange.raw)
        ):
            raise ImproperlyConfigured(f"{exchange.route}: {BEFORE_NINJA}.")
        return scope_of(exchange, options)

    def endpoint(self, exchange: Exchange) -> str:
        return f"{exchange.raw.method} {exchange.raw.path}"

    def fingerprint(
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

    def keep(self, exchange: Exchange, options: Options, response: HttpResponseBase) -> Result:
        """What to store for a rendered response."""
        return responses.capture(response, options.max_response_bytes, exchange.raw)

    def replay(self, exchange: Exchange, options: Options, result: Result) -> HttpResponseBase:
        return responses.rebuild(result, options.replay_status, exchange.raw)

    def is_rejection(self, exchange: Exchange, response: HttpResponseBase, hold: Hold) -> bool:
        """Whether this response, if the view wrote nothing, leaves the key free."""
        return False

    def refuse(
        self, exchange: Exchange, options: Options, error: Refusal, claim: Claim
    ) -> HttpResponseBase:
        is_other_payload = error.detail == KeyReused.detail
        if is_other_payload and table_for(claim.database).has_other_endpoint(claim.identity):
            error.detail = OTHER_ENDPOINT
        return errors.refuse(exchange.request, error, options)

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
        # Fingerprint first: a scope or database callable may consume the request's body.
        payload = self.fingerprint(exchange, body, options)
        scope, endpoint = self.scope(exchange, options), self.endpoint(exchange)
        identity = identify(self.kind, scope, key, endpoint)
        database = database_of(exchange, options)
        # A key that an earlier release stored with its repeats or parameters goes by that spelling.
        if spelling := keys.literal_spelling(exchange.raw, options, key):
            older = identify(self.kind, scope, spelling, endpoint)
            identity = older if table_for(database).read(older) else identity
        request = Claim(
            identity,
            payload,
            database,
            options.retention,
            options.wait,
            options.resumable,
            is_atomic_request(exchange.raw, database),
            conditions_of(exchange, options, scope, identity.id),
        )
        work = partial(self.work, exchange, options, handler)
        try:
            response, expires_at = claim.run(
                request, work, partial(self._replay, exchange, options)
            )
        except Refusal as error:
            # The refusal of a @once call inside the view is not the client's fault. Let it be a
            # 500, except for KeyInFlight, which a retry can cure.
            if error._identity is not identity and not isinstance(error, KeyInFlight):
                raise
            return self.refuse(exchange, options, error, request)
        if isinstance(response, Exception):  # It was held back until the transaction had ended.
            raise response
        if expires_at:
            response[responses.EXPIRES_HEADER] = format_date_time(expires_at.timestamp())
        exchange.mark_final(response)
        return response

    def work(
        self, exchange: Exchange, options: Options, handler: Handler, hold: Hold
    ) -> tuple[HttpResponseBase | Exception, Result | None]:
        """Run the view. Gives its response or exception, and what to store; ``None`` rolls back."""
        claims = vars(exchange.raw).setdefault(CLAIMS, {})
        claims[self.kind] = options
        with Watch(exchange, options, hold) as watch:
            try:
                returned = handler()
            except Exception as error:
                return watch.after_exception(error)
            finally:
                del claims[self.kind]
            response = exchange.finalize(exchange.respond(returned))
            if (
                response.status_code in options.rollback_statuses
                or hold.is_lost
                or hold.wants_rollback()
                # A view that caught a database error may answer with an error, but not a success.
                or (response.status_code >= 400 and hold.is_broken())
            ):
                return response, watch.after_error(response.status_code)
            response = responses.render(response)
            if self.is_rejection(exchange, response, hold) and not (
                watch.count() or hold.row.journal
            ):
                return response, None if hold.is_broken() else UNSTORED
            watch.check_cookies(response)
            return response, self.keep(exchange, options, response)

    def _replay(self, exchange: Exchange, options: Options, result: Result) -> HttpResponseBase:
        if not may_replay(exchange, options):
            raise PermissionDenied("You may not see the result of this operation.")
        response = self.replay(exchange, options, result)
        response[responses.REPLAYED_HEADER] = "true"
        return response


PLAIN_GUARD = Guard({})


def may_replay(exchange: Exchange, options: Options) -> bool:
    ask = options.authorize_replay
    return not ask or verdict("authorize_replay", ask(exchange.request))


def verdict(option: str, answer: object) -> bool:
    if isawaitable(answer):  # It would count as true.
        raise ImproperlyConfigured(f"{option} must give its answer, not an awaitable.")
    return bool(answer)
