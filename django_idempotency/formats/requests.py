"""The fingerprint of a request: its method, host name, path, query and body, by meaning."""

import hashlib
import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from django.http.request import split_domain_port

from django_idempotency import compat
from django_idempotency.formats import numbers
from django_idempotency.formats.digests import digest

CSRF_FIELD = "csrfmiddlewaretoken"
EMPTY = ["bytes", hashlib.sha256().hexdigest()]

# A number is written [0, "15e-1"]. No bare number is left, so no real array looks like that.
_write_json = json.JSONEncoder(
    sort_keys=True,
    separators=(",", ":"),
    check_circular=False,
    default=lambda text: (0, numbers.canonical(text.decode())),
).encode

Fields = dict[str, list[Any]]

# A number becomes the bytes of its text: exact, and unlike anything else that JSON can hold.
load_json = json.JSONDecoder(
    parse_int=str.encode, parse_float=str.encode, parse_constant=str.encode
).decode


class Body(NamedTuple):
    type: str  # "json", "form" or "bytes"
    value: Any  # The document; the fields, with a file as (name, digest); or a digest.
    raw: bytes = b""  # For a document that turns out to be too deep to put in order.
    # Why a body that holds the key's field could not be parsed.
    problem: str = ""


def fingerprint(request: Any, body: Body, ignored: Collection[str]) -> bytes:
    query = request.META.get("QUERY_STRING")
    if query and not hasattr(request, "environ"):  # ASGI has decoded the bytes; WSGI has not.
        query = query.encode().decode("latin-1")
    return digest(
        "request",
        request.method,
        _host_name(compat.raw_host(request)),
        request.path,
        _fields(parse_form(query, None), ignored) if query else [],
        _body(body, ignored),
    )


def parse_form(text: str, encoding: str | None, max_fields: int | None = None) -> Fields:
    """``text`` holds a byte in each character, so that bytes which are not text stay distinct."""
    fields: Fields = {}
    pairs = parse_qsl(text, keep_blank_values=True, encoding="latin-1", max_num_fields=max_fields)
    for pair in pairs:
        name, value = (
            part.encode("latin-1").decode(encoding or "utf-8", "surrogateescape") for part in pair
        )
        fields.setdefault(name, []).append(value)
    return fields


@lru_cache(maxsize=128)
def _host_name(host: str) -> str:
    return split_domain_port(host)[0] or host


def _body(body: Body, ignored: Collection[str]) -> list[Any]:
    if body.type == "form":
        fields = _fields(body.value, ignored)
        return ["form", fields] if fields else EMPTY
    if body.type == "bytes":
        return ["bytes", body.value]
    document = body.value
    if ignored and isinstance(document, dict):
        document = {name: value for name, value in document.items() if name not in ignored}
    try:
        return ["json", hashlib.sha256(_write_json(document).encode()).hexdigest()]
    except (RecursionError, ValueError):  # Too deep, or an exponent of thousands of digits.
        return ["bytes", hashlib.sha256(body.raw).hexdigest()]


def _fields(fields: Fields, ignored: Collection[str]) -> list[Any]:
    return sorted(
        item for item in fields.items() if item[0] not in ignored and item[0] != CSRF_FIELD
    )
