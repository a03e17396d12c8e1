"""Whose key a request carries, and how a retry shows that it comes from the same caller."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from django.conf import settings
from django.db.models import Model
from django.http import HttpRequest
from django.http.request import split_domain_port

from django_idempotency.formats.digests import digest
from django_idempotency.http.exchange import Exchange
from django_idempotency.identity import Scope
from django_idempotency.options import Options

GUEST = Scope("anonymous", "anonymous")

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
HEX_OR_ULID = re.compile(r"[0-9a-f]{32,}|[0-7][0-9a-hjkmnp-tv-z]{25}", re.IGNORECASE)
BASE64 = re.compile(r"[\w+/-]{22,}", re.ASCII)
# Only words and numbers, as in Order-2026-Customer-00017 or createInvoiceForCustomer17.
WORDS = re.compile(r"([A-Z][a-z]++|\d++(T\d)?|[-_/+]|(?<![^-_/+])([a-z]++|[A-Z]++(?![a-z])))+")
FORWARDED_FOR = re.compile(r'\bfor="?([^;,"]+)', re.IGNORECASE)


class Caller(NamedTuple):
    scope: Scope
    # What a retry must show again, where the scope does not say who the caller is.
    proof: Mapping[str, object] = {}
    # A digest that tells apart the people who may share this scope and key.
    person: str | None = None
    session: str | None = None  # The session key that the request came with.
    # Nothing but the key names this caller, and a stranger could guess the key.
    is_guessable: bool = False


def caller_of(exchange: Exchange, options: Options, key: str) -> Caller:
    chosen = options.scope and Scope.of(options.scope(exchange.request))
    request, user = exchange.raw, exchange.caller()
    scope = chosen or _scope(request, user)
    # A guest's session is no part of the scope. If it were, a guest who got one between two
    # attempts would have a new key, and run twice.
    session = _session_of(request)
    address = None if is_random(key) else _address_of(request)
    # One credential may serve many people, as a mobile app's key does. Unless the idempotency key
    # is random, only the session or the address tells them apart.
    person: list[object] = [session or address] if address else []
    if hasattr(user, "pk"):
        person += [user.__class__.__name__, str(user.pk)] if chosen else []
        return Caller(scope, person=_digest_of(person), session=session)
    proof: dict[str, object] = {"session": session}
    # A DRF authenticator may give an API key's owner as request.auth, and no user.
    auth = user is None and getattr(exchange.request, "auth", None)
    if auth and isinstance(auth, Model | str):
        proof["credential"] = Scope.of(auth)
    is_guest = user is None and not any(_credentials(request))
    is_guessable = bool(is_guest and address and not any(proof.values()))
    if chosen:
        person += [_credentials(request), isinstance(user, str) and user, proof]
    elif is_guest:
        proof["address"] = address
    # A scope that the project chose, or a user's id, already says who the caller is.
    proof = {} if chosen or scope.type == "user" else proof
    return Caller(scope, proof, _digest_of(person), session, is_guessable)


def is_random(key: str) -> bool:
    """Whether the key holds a UUID, a ULID, or 128 bits of hex or base64."""
    return bool(
        UUID.search(key)
        # A number or a counter that is padded with zeros has the same shape as these.
        or any(len(set(run)) >= 8 and not run.isdigit() for run in HEX_OR_ULID.findall(key))
        or any(_has_both_cases(run) and not WORDS.fullmatch(run) for run in BASE64.findall(key))
    )


def _digest_of(parts: list[object]) -> str | None:
    return digest(*parts).hex() if parts else None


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
