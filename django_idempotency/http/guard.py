"""Putting a view through the claim. Webhooks and forms change its policy by subclassing."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from inspect import isawaitable
from typing import Any
from wsgiref.handlers import format_date_time

from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections
from django.http import HttpRequest, HttpResponseBase

from django_idempotency import compat
from django_idempotency.core import claim, reports
from django_idempotency.core.bridge import async_to_sync, sync_to_async
from django_idempotency.core.claim import Result
from django_idempotency.core.hold import Hold
from django_idempotency.core.operation import Operation
from django_idempotency.core.steps import run_atomically
from django_idempotency.databases import write_alias
from django_idempotency.exceptions import KeyInFlight, KeyInvalid, KeyMissing, Refusal
from django_idempotency.formats.requests import Body, fingerprint
from django_idempotency.http import errors, keys, responses
from django_idempotency.http.bodies import read_body, refuse_if_too_large
from django_idempotency.http.exchange import Exchange
from django_idempotency.http.scopes import scope_of
from django_idempotency.identity import NO_SCOPE, Claim, Scope, identify
from django_idempotency.options import Options, get_settings

Handler = Callable[[], HttpResponseBase]

# On a request while its view runs: the options of its claim, by kind.
CLAIMS = "_idempotency_claims"


class Guard:
    kind = "request"

    def __init__(self, overrides: dict[str, Any]) -> None:
        self.overrides = overrides
        # True for the mixin and a bare @idempotent. If the view has another guard, that is used.
        self.gives_way = type(self) is Guard and not overrides

    def options(self, of_view: dict[str, Any] | None) -> Options:
        """The guard's own options, over the view's, over the setting."""
        options = get_settings().options
        if of_view or self.overrides:
            options = options._replace(**(of_view or {}) | self.overrides)
        if not options.header and not options.body_field:
            raise ImproperlyConfigured("An idempotency key needs a header or a body_field.")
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
                body = read_body(exchange, options.body_field) if options.body_field else None
                key = self.key(exchange, body, options)
            except (KeyMissing, KeyInvalid) as error:
                reports.refused(identify(self.kind, NO_SCOPE, "", self.endpoint(exchange)), error)
                return errors.refuse(exchange.request, error, options)
            if key is not None:
                return self._protect(exchange, options, handler, key, body)
        with _unprotected(exchange, options):
            return handler()

    async def aserve(
        self,
        exchange: Exchange,
        options: Options,
        handler: Callable[[], Awaitable[HttpResponseBase]],
    ) -> HttpResponseBase:
        if not self.applies(exchange.raw, options):
            with _unprotected(exchange, options):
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
        return compat.parser_streams(exchange.request) is False

    def key(self, exchange: Exchange, body: Body | None, options: Options) -> str | None:
        key = keys.find_key(exchange.raw, body, options)
        if key is None and options.required:
            raise keys.missing(options)
        return key

    def scope(self, exchange: Exchange, options: Options) -> Scope:
        return scope_of(exchange, options)

    def endpoint(self, exchange: Exchange) -> str:
        return f"{exchange.raw.method} {exchange.raw.path}"

    def fingerprint(
        self, exchange: Exchange, body: Body | None, options: Options
    ) -> bytes | Callable[[], bytes] | None:
        ignored = options.ignore_fields
        if options.body_field:
            ignored |= {options.body_field}
        return fingerprint(exchange.raw, body or read_body(exchange, None), ignored)

    def keep(self, exchange: Exchange, options: Options, response: HttpResponseBase) -> Result:
        """What to store for a rendered response."""
        return responses.capture(response, options.max_response_bytes)

    def replay(self, exchange: Exchange, options: Options, result: Result) -> HttpResponseBase:
        return responses.rebuild(result, options.replay_status)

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
        identity = identify(self.kind, self.scope(exchange, options), key, self.endpoint(exchange))
        database = _database(exchange, options)
        request = Claim(
            identity,
            payload,
            database,
            options.retention,
            options.wait,
            options.resumable,
            _is_atomic_request(exchange.raw, database),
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
            return errors.refuse(exchange.request, error, options)
        if expires_at:
            response[responses.EXPIRES_HEADER] = format_date_time(expires_at.timestamp())
        exchange.mark_final(response)
        return response

    def work(
        self, exchange: Exchange, options: Options, handler: Handler, hold: Hold
    ) -> tuple[HttpResponseBase, Result | None]:
        """Run the view. Gives its response, and what to store; ``None`` rolls back."""
        claims = vars(exchange.raw).setdefault(CLAIMS, {})
        claims[self.kind] = options
        try:
            response = handler()
        finally:
            del claims[self.kind]
        if not isinstance(response, HttpResponseBase):
            raise TypeError(f"The view gave a {type(response).__name__}, not a response.")
        response = exchange.finalize(response)
        if (
            response.status_code in options.rollback_statuses
            or hold.is_lost
            or hold.wants_rollback()
            # A view that caught a database error may answer with an error, but not a success.
            or (response.status_code >= 400 and hold.is_broken())
        ):
            return response, None
        response = responses.render(response)
        return response, self.keep(exchange, options, response)

    def _replay(self, exchange: Exchange, options: Options, result: Result) -> HttpResponseBase:
        if options.authorize_replay:
            _require_permission(options.authorize_replay(exchange.request))
        response = self.replay(exchange, options, result)
        response[responses.REPLAYED_HEADER] = "true"
        return response


PLAIN_GUARD = Guard({})


def _unprotected(exchange: Exchange, options: Options) -> AbstractContextManager[object]:
    if vars(exchange.raw).get(CLAIMS):  # A guard further out protects this request.
        return nullcontext()
    return Operation(None, partial(_step, exchange, options) if options.resumable else None)


def _step(exchange: Exchange, options: Options, name: str, call: Callable[[], Any]) -> Any:
    """With no key there is nowhere to record a step, so it only runs."""
    return run_atomically(name, call, _database(exchange, options), bytes)[0]


def _require_permission(allowed: object) -> None:
    if isawaitable(allowed):  # It would count as true.
        raise ImproperlyConfigured("authorize_replay must give its answer, not an awaitable.")
    if not allowed:
        raise PermissionDenied("You may not see the result of this operation.")


def _database(exchange: Exchange, options: Options) -> str:
    if callable(options.database):
        alias: str = options.database(exchange.request)
        return alias
    return options.database or write_alias()


def _is_atomic_request(request: HttpRequest, database: str) -> bool:
    """Whether Django's handler has wrapped this request's view in a transaction."""
    return bool(
        connections.settings.get(database, {}).get("ATOMIC_REQUESTS")
        and request.resolver_match
        and not compat.is_non_atomic(request.resolver_match.func, database)
    )
