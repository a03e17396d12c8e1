"""Finding the key in a request."""

import re
from contextlib import suppress
from functools import cache

from django.http import HttpRequest
from django.http.request import HttpHeaders

from django_idempotency.exceptions import KeyInvalid, KeyMissing
from django_idempotency.formats.requests import Body
from django_idempotency.identity import MAX_KEY_LENGTH, clean_key
from django_idempotency.options import Options

# A structured field string (RFC 8941), which the IETF draft asks for.
QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*+)"')
PLAIN = re.compile(rf"[#-~]{{1,{MAX_KEY_LENGTH}}}")  # Needs no decoding, unquoting or cleaning.
INTEGER = re.compile(rb"-?\d+")

meta_name = cache(HttpHeaders.to_wsgi_name)


def may_have_key(request: HttpRequest, options: Options) -> bool:
    """Whether it is worth looking for a key. This never reads the body."""
    return bool(
        options.body_field or (options.header and meta_name(options.header) in request.META)
    )


def find_key(request: HttpRequest, body: Body | None, options: Options) -> str | None:
    key = _from_header(request, options.header) if options.header else None
    if body is None or options.body_field is None:
        return key
    # A body that is too large to parse is searched only to tell whether it may go without a key.
    if body.type == "unread" and not (body.problem and (key or options.required)):
        body = body.value()
    if body.problem and key is None:
        raise KeyInvalid(
            f"The key in the field {options.body_field} cannot be read, because the body cannot "
            f"be parsed: {body.problem}. Correct the body."
        )
    found = _from_body(body, options.body_field) | ({key} if key else set())
    if len(found) > 1:
        where = places(options, " and ") if key else f"the field {options.body_field}"
        raise KeyInvalid(f"There are different keys in {where}. Send one key.")
    return found.pop() if found else None


def missing(options: Options) -> KeyMissing:
    return KeyMissing(
        f"This request needs an idempotency key in {places(options, ' or ')}. "
        "Use a new one for each operation, and the same one for every retry of it."
    )


def places(options: Options, conjunction: str) -> str:
    header = options.header and f"the {options.header} header"
    field = options.body_field and f"the field {options.body_field} of a JSON or form body"
    return conjunction.join(filter(None, (header, field)))


def _from_header(request: HttpRequest, header: str) -> str | None:
    value = request.META.get(meta_name(header))
    if value is None:
        return None
    value = str(value).strip(" \t")
    if PLAIN.fullmatch(value):
        return value
    with suppress(UnicodeError):  # Servers hand over a header's bytes as Latin-1.
        value = value.encode("latin-1").decode()
    if len(value) > 1 and value[0] == value[-1] == '"':
        if not (quoted := QUOTED.fullmatch(value)):
            raise KeyInvalid(
                f"The {header} header is not one quoted string. Send the header once, and put a "
                "backslash before each quote or backslash inside the quotes."
            )
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    return clean_key(value, f"the {header} header")


def _from_body(body: Body, field: str) -> set[str]:
    if not isinstance(body.value, dict) or body.value.get(field) is None:
        return set()
    values = body.value[field] if body.type == "form" else [body.value[field]]
    return {clean_key(_integer_as_text(value), f"the field {field}") for value in values}


def _integer_as_text(value: object) -> object:
    return value.decode() if isinstance(value, bytes) and INTEGER.fullmatch(value) else value
