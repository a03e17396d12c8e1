"""The fingerprint of a request: its method, host name, path, query and body, by meaning.

This is a stored format. A change would turn a retry across a deploy into key reuse.
"""

import hashlib
import json
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from django.http.request import split_domain_port

from django_idempotency.core import numbers
from django_idempotency.http.bodies import Body, Fields, parse_form
from django_idempotency.identity import digest

CSRF_FIELD = "csrfmiddlewaretoken"
EMPTY = ["bytes", hashlib.sha256().hexdigest()]

# A number is written [0, "15e-1"]. No bare number is left, so no real array looks like that.
_write_json = json.JSONEncoder(
    sort_keys=True,
    separators=(",", ":"),
    check_circular=False,
    default=lambda text: (0, numbers.canonical(text.decode())),
).encode


def fingerprint(request: Any, body: Body, ignored: Collection[str]) -> bytes:
    # Not get_host(), which could refuse a request that the view would accept.
    host = request._get_raw_host()
    query = request.META.get("QUERY_STRING")
    if query and not hasattr(request, "environ"):  # ASGI has decoded the bytes; WSGI has not.
        query = query.encode().decode("latin-1")
    return digest(
        "request",
        request.method,
        _host_name(host),
        request.path,
        _fields(parse_form(query, None), ignored) if query else [],
        _body(body, ignored),
    )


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
