"""Whose key a request carries, and how a retry shows that it comes from the same caller."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from django.conf import settings
from django.db.models import Model
from django.http import HttpRequest
from django.http.request import split_domain_port

from django_idempotency.core.reports import Report
from django_idempotency.core.retries import OtherCaller
from django_idempotency.databases import table_for
from django_idempotency.formats.digests import digest
from django_idempotency.http.exchange import Exchange
from django_idempotency.identity import Claim, Scope
from django_idempotency.options import Options

GUEST = Scope("anonymous", "anonymous")

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
HEX_OR_ULID = re.compile(r"[0-9a-f]{32,}|[0-7][0-9a-hjkmnp-tv-z]{25}", re.IGNORECASE)
BASE64 = re.compile(r"[\w+/-]{22,}", re.ASCII)
# Only words and numbers, as in Order-2026-Customer-00017 or createInvoiceForCustomer17.
WORDS = re.compile(r"([A-Z][a-z]{2,}+|\d++|[-_/+]|(?<![^-_/+])([a-z]++|[A-Z]++(?![a-z])))+")
FORWARDED_FOR = re.compile(r'\bfor="?([^;,"]+)', re.IGNORECASE)


class Caller(NamedTuple):
    scope: Scope
    # What a retry must show again, where the scope does not say who the caller is.
    proof: Mapping[str, object] = {}
    # Where the project has chosen the scope, a digest that tells apart the people who share it.
    person: str | None = None
    # Nothing but the key names this caller, and a stranger could guess the key.
    is_guessable: bool = False


def caller_of(exchange: Exchange, options: Options, key: str) -> Caller:
    chosen = options.scope and Scope.of(options.scope(exchange.request))
    request, user = exchange.raw, exchange.caller()
    scope = chosen or _scope(request, user)
    if hasattr(user, "pk"):
        person = options.scope and digest(user.__class__.__name__, str(user.pk)).hex()
        return Caller(scope, person=person)
    # A guest's session is no part of the scope. If it were, a guest who got one between two
    # attempts would have a new key, and run twice.
    proof: dict[str, object] = {"session": _session_of(request)}
    # A DRF authenticator may give an API key's owner as request.auth, and no user.
    auth = user is None and getattr(exchange.request, "auth", None)
    if auth and isinstance(auth, Model | str):
        proof["credential"] = Scope.of(auth)
    has_weak_key = user is None and not any(_credentials(request)) and not is_random(key)
    is_guessable = has_weak_key and not any(proof.values())
    if options.scope:
        person = digest(_credentials(request), isinstance(user, str) and user, proof).hex()
        return Caller(scope, person=person, is_guessable=is_guessable)
    if has_weak_key:
        proof["address"] = _address_of(request)
    return Caller(scope, {} if scope.type == "user" else proof, is_guessable=is_guessable)


def refuse_refreshed_token(claim: Claim) -> None:
    """Refuse a key that another token has used, if it is too random for that to be chance.

    A caller that is known only by a token has another scope once the token is refreshed, so its
    retry would look new. We cannot tell that it is the same caller, so it gets no replay either.
    """
    identity = claim.identity
    if identity.scope.type in ("auth", "anonymous") and identity.scope != GUEST:
        is_telling = is_random(identity.key)
        scopes = dict(table_for(claim.database).same_text(identity) if is_telling else ())
        if identity.id not in scopes and any(map(_is_token, scopes.values())):
            Report(claim).raised(error := OtherCaller())
            raise error


def is_random(key: str) -> bool:
    """Whether the key holds a UUID, a ULID, or 128 bits of hex or base64."""
    return bool(
        UUID.search(key)
        # A number or a counter that is padded with zeros has the same shape as these.
        or any(len(set(run)) >= 8 and not run.isdigit() for run in HEX_OR_ULID.findall(key))
        or any(_has_both_cases(run) and not WORDS.fullmatch(run) for run in BASE64.findall(key))
    )


def _has_both_cases(text: str) -> bool:
    return sum(map(str.isupper, text)) >= 2 and sum(map(str.islower, text)) >= 2


def _scope(request: HttpRequest, user: object) -> Scope:
    if isinstance(user, Model):
        return Scope.of(user)
    if isinstance(user, str):  # django-ninja's request.auth is often the secret itself.
        return Scope("auth", f"auth:{digest('auth', user).hex()[:32]}")
    if user is not None:  # A stateless user, such as one made from a JWT, or else an id.
        return Scope("user", Scope.of(getattr(user, "pk", user)).text)
    if any(credentials := _credentials(request)):
        return Scope("anonymous", f"anonymous:{digest('credentials', *credentials).hex()[:32]}")
    return GUEST


def _is_token(scope: str) -> bool:
    return scope.startswith(("auth:", "anonymous:"))


def _credentials(request: HttpRequest) -> list[str]:
    return [str(request.META.get(name, "")) for name in ("HTTP_AUTHORIZATION", "HTTP_X_API_KEY")]


def _session_of(request: HttpRequest) -> str | None:
    if cookie := request.COOKIES.get(settings.SESSION_COOKIE_NAME):
        return cookie
    # Middleware may have found it by a header, as django-oscar-api's does. But one that it has
    # just created would be another on each attempt.
    session = getattr(request, "session", None)
    return None if getattr(session, "modified", False) else getattr(session, "session_key", None)


def _address_of(request: HttpRequest) -> str:
    meta = request.META
    forwarded = FORWARDED_FOR.search(meta.get("HTTP_FORWARDED", ""))
    address = meta.get("HTTP_X_FORWARDED_FOR", "").partition(",")[0].strip()
    address = address or (forwarded and forwarded[1]) or meta.get("REMOTE_ADDR") or "unknown"
    return split_domain_port(address)[0] or address  # Some proxies add the port, which changes.
