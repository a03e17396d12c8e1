"""Who an operation is: its namespace, kind, scope and key. And what it asks of the claim."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.db.models import Model

from django_idempotency.exceptions import KeyInvalid
from django_idempotency.formats.digests import key_id, model_label
from django_idempotency.formats.fingerprints import Fingerprint, of_value
from django_idempotency.options import Options, get_settings

MAX_KEY_LENGTH = 255

# Control characters, and the lone surrogates that JSON can spell but no database can hold.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Scope(NamedTuple):
    """Whose key it is. The type keeps a string from posing as a model instance."""

    type: str
    text: str

    @classmethod
    def of(cls, value: object) -> Scope:
        if isinstance(value, Model) and value.pk is not None:
            return cls("model", f"{model_label(value)}:{value.pk}")
        is_plain = isinstance(value, str | int | float | Decimal | UUID)
        if is_plain and value != "" and not isinstance(value, bool):
            return cls("text", str(value))
        raise ImproperlyConfigured(
            "An idempotency scope must be a string that is not empty, a number, a UUID or a "
            f"saved model instance, not {value!r}. Refuse callers who have no scope first."
        )


NO_SCOPE = Scope("none", "")


class Identity(NamedTuple):
    id: UUID
    namespace: str
    kind: str  # "request", "event" or "call".
    scope: Scope
    key: str
    endpoint: str  # For people to read; no part of the id.


class Claim(NamedTuple):
    """What a view, function or task asks for."""

    identity: Identity
    database: str
    options: Options
    # Of the request, or of the call's arguments. For a body over Django's size limit it is a
    # function, so that we read nothing if the view goes on to refuse that body.
    digest: bytes | Callable[[], bytes] | None = None
    # What else a retry must repeat. See Fingerprint, which has the digests of these values.
    headers: Mapping[str, str] = {}
    caller: Mapping[str, object] = {}  # A guest's session, credential or IP address.
    address: str | None = None  # A digest of the host and query to which an event was delivered.
    # ATOMIC_REQUESTS has opened a transaction around this view. Unlike any other open one, it
    # holds none of the work yet, so it may be committed or given up.
    in_request_transaction: bool = False
    # What recovery needs, besides the endpoint, to find the view: its "urlconf" and "path".
    routing: Mapping[str, str] = {}

    def fingerprint(self) -> Fingerprint:
        key_id, digest = self.identity.id, self.digest() if callable(self.digest) else self.digest
        headers = {name: of_value(key_id, value) for name, value in self.headers.items()}
        caller = {name: of_value(key_id, value) for name, value in self.caller.items() if value}
        return Fingerprint(digest.hex() if digest else None, headers, caller, self.address)


def identify(
    kind: str, scope: Scope, key: str, endpoint: str, namespace: str | None = None
) -> Identity:
    namespace = current_namespace() if namespace is None else namespace
    return Identity(key_id(namespace, kind, scope, key), namespace, kind, scope, key, endpoint)


def released_namespace() -> str:
    """Where releases before 0.2.0 put this tenant's keys. They did not default to the schema."""
    return "" if get_settings().namespace is None else current_namespace()


def current_schema() -> str:
    """The tenant's schema with django-tenants, and otherwise nothing."""
    alias = get_settings().tenant_database
    return str(getattr(connections[alias], "schema_name", "")) if alias else ""


def current_namespace() -> str:
    namespace = get_settings().namespace
    if namespace is None:
        return current_schema()
    if isinstance(namespace, str):
        return namespace
    value = namespace()
    if not value or not isinstance(value, str):
        raise ImproperlyConfigured(
            f"The NAMESPACE callable must give a string that is not empty, not {value!r}."
        )
    return value


def clean_key(value: object, source: str) -> str:
    """The key as text, or ``KeyInvalid`` saying what is wrong with the one in ``source``."""
    if not isinstance(value, str | int | UUID) or isinstance(value, bool):
        problem = "is not a string"
    elif not (key := str(value)).strip():
        problem = "is empty"
    elif len(key) > MAX_KEY_LENGTH:
        problem = f"is {len(key)} characters long"
    elif UNPRINTABLE.search(key):
        problem = "has a control character or broken Unicode"
    else:
        return key
    raise KeyInvalid(f"The key in {source} {problem}. {KeyInvalid.detail}")


def printable(text: str) -> str:
    """The text as any database can store it, for the columns that people read."""
    return text if text.isprintable() else UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)
