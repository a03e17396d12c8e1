"""Whose key a request carries."""

from django.db.models import Model

from django_idempotency.core.reports import warn_once
from django_idempotency.formats.digests import digest
from django_idempotency.http.exchange import Exchange
from django_idempotency.identity import Scope
from django_idempotency.options import Options


def scope_of(exchange: Exchange, options: Options) -> Scope:
    if options.scope:
        return Scope.of(options.scope(exchange.request))
    user = getattr(exchange.request, "user", None)
    if user is not None and getattr(user, "is_authenticated", True):
        if isinstance(user, Model):
            return Scope.of(user)
        # A stateless user, such as one made from a JWT.
        return Scope("user", Scope.of(getattr(user, "pk", None)).text)
    warn_once(
        "An anonymous caller sent an idempotency key. Such callers are told apart only by their "
        "Authorization and X-API-Key headers, and otherwise share one scope. Set the scope option."
    )
    meta = exchange.raw.META
    credentials = meta.get("HTTP_AUTHORIZATION", ""), meta.get("HTTP_X_API_KEY", "")
    if not any(credentials):
        return Scope("anonymous", "anonymous")
    return Scope(
        "anonymous", f"anonymous:{digest('credentials', *map(str, credentials)).hex()[:32]}"
    )
