"""Whose key a request carries, and what else its retries must share with it."""

from uuid import UUID

from django.conf import settings
from django.db.models import Model
from django.http import HttpRequest

from django_idempotency.core.reports import warn_once
from django_idempotency.formats.digests import digest
from django_idempotency.http.exchange import Exchange
from django_idempotency.identity import Scope
from django_idempotency.options import Options


def scope_of(exchange: Exchange, options: Options) -> Scope:
    if options.scope:
        return Scope.of(options.scope(exchange.request))
    if (caller := exchange.caller()) is not None:
        if isinstance(caller, Model):
            return Scope.of(caller)
        if isinstance(caller, str):  # django-ninja's request.auth is often the secret itself.
            return Scope("auth", f"auth:{digest('auth', caller).hex()[:32]}")
        # A stateless user, such as one made from a JWT, or else an id.
        return Scope("user", Scope.of(getattr(caller, "pk", caller)).text)
    warn_once(
        "An anonymous caller sent an idempotency key. Such callers are told apart only by their "
        "Authorization and X-API-Key headers and their session cookie. Set the scope option."
    )
    meta = exchange.raw.META
    credentials = meta.get("HTTP_AUTHORIZATION", ""), meta.get("HTTP_X_API_KEY", "")
    if not any(credentials):
        return Scope("anonymous", "anonymous")
    return Scope(
        "anonymous", f"anonymous:{digest('credentials', *map(str, credentials)).hex()[:32]}"
    )


def conditions_of(
    exchange: Exchange, options: Options, scope: Scope, key_id: UUID
) -> dict[str, str | None]:
    """See ``Claim.conditions``. The key's id salts each digest."""
    request, conditions = exchange.raw, dict[str, str | None]()
    for name in options.compare_headers:
        value = str(request.headers.get(name, "")).strip()
        conditions[f"{name.title()} header"] = digest(key_id.hex, value).hex()
    # A guest's session is no part of the scope. If it were, a guest who got one between two
    # attempts would have a new key, and run twice.
    if scope.type in ("anonymous", "auth"):
        session = _session_of(request)
        conditions["session"] = session and digest(key_id.hex, session).hex()
    # A DRF authenticator may give an API key's owner as request.auth, and no user.
    auth = scope.type == "anonymous" and getattr(exchange.request, "auth", None)
    if auth and isinstance(auth, Model | str):
        conditions["credential"] = digest(key_id.hex, Scope.of(auth)).hex()
    return conditions


def _session_of(request: HttpRequest) -> str | None:
    if cookie := request.COOKIES.get(settings.SESSION_COOKIE_NAME):
        return cookie
    # Middleware may have found it by a header, as django-oscar-api's does. But one that it has
    # just created would be another on each attempt.
    session = getattr(request, "session", None)
    return None if getattr(session, "modified", False) else getattr(session, "session_key", None)
