"""Who an operation is: its namespace, kind, scope and key. And what it asks of the claim."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model

from django_idempotency.exceptions import KeyInvalid
from django_idempotency.formats.digests import key_id, model_label
from django_idempotency.options import get_settings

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
    kind: str
    scope: Scope
    key: str
    endpoint: str  # For people to read; no part of the id.


class Claim(NamedTuple):
    """What a view, function or task asks for."""

    identity: Identity
    # The fingerprint. For a body that Django may yet refuse, a function that works it out.
    payload: bytes | Callable[[], bytes] | None
    database: str
    retention: timedelta
    wait: timedelta
    resumable: bool
    # ATOMIC_REQUESTS has opened a transaction around this view. Unlike any other caller's, it
    # holds none of the work yet, so it may be committed or given up.
    in_request_transaction: bool = False
    # What a retry must share with the first attempt besides its payload: digests, by a name that
    # a refusal can show. They are kept apart from the fingerprint, so that rows from before one
    # was asked for still match. A first attempt that gives None sets no condition.
    conditions: Mapping[str, str | None] = {}

    @property
    def fingerprint(self) -> bytes | None:
        return self.payload() if callable(self.payload) else self.payload


def identify(kind: str, scope: Scope, key: str, endpoint: str) -> Identity:
    namespace = current_namespace()
    return Identity(key_id(namespace, kind, scope, key), namespace, kind, scope, key, endpoint)


def current_namespace() -> str:
    namespace = get_settings().namespace
    if not callable(namespace):
        return namespace or ""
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
