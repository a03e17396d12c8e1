"""Finding the key in a request."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from json import JSONDecodeError
from typing import Any

from django.http import HttpRequest
from django.http.request import HttpHeaders

from django_idempotency.core.reports import logger
from django_idempotency.exceptions import KeyInvalid, KeyMissing, Refusal
from django_idempotency.formats.requests import Body
from django_idempotency.identity import MAX_KEY_LENGTH, clean_key
from django_idempotency.options import Options

# A structured field string (RFC 8941), which the IETF draft asks for.
QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*+)"')
# The same with parameters, as in "abc";v=1. They are no part of the key.
WITH_PARAMETERS = re.compile(rf"""({QUOTED.pattern})(?:; *[\w.*-]+(?:=(?:"[^"]*"|[^;,\s"]+))?)+""")
# Servers join the values of a header that was sent more than once with commas.
REPEATED = re.compile(r"(.{1,1000}?)(?:[ \t]*+,[ \t]*+\1)+")
# Needs no decoding, splitting, unquoting or cleaning.
PLAIN = re.compile(rf"[#-+\--~]{{1,{MAX_KEY_LENGTH}}}")
INTEGER = re.compile(rb"-?\d+")

meta_name = cache(HttpHeaders.to_wsgi_name)


def may_have_key(request: HttpRequest, options: Options) -> bool:
    """Whether it is worth looking for a key. This never reads the body."""
    return bool(options.body_field or options.key or has_header(request, options))


def has_header(request: HttpRequest, options: Options) -> bool:
    return bool(options.header and meta_name(options.header) in request.META)


def find_key(request: HttpRequest, body: Body | None, options: Options) -> str | None:
    key = _from_header(request, options.header) if options.header else None
    if body is None or options.body_field is None:
        return key
    # A body that is too large to parse is searched only to tell whether it may go without a key.
    if body.type == "unread" and not (key or options.required):
        body = body.value.as_bytes()
    if body.problem and key is None:
        other = f", or send the key in the {options.header} header" if options.header else ""
        raise KeyInvalid(
            f"The key in the field {options.body_field} cannot be read, because the body cannot "
            f"be parsed: {body.problem}. Correct the body{other}."
        )
    found = _from_body(body, options.body_field) | ({key} if key else set())
    if len(found) > 1:
        where = places(options, " and ") if key else f"the field {options.body_field}"
        raise KeyInvalid(f"There are different keys in {where}. Send one key.")
    return found.pop() if found else None


def from_callable(find: Callable[[Any], object], request: Any, error: type[Refusal]) -> str | None:
    """The key that the project's ``key`` or ``event_id`` finds.

    Anyone can send it any body, so its error may be the client's or its own. We cannot tell which:
    either way the request is refused, and the traceback is logged.
    """
    try:
        given = find(request)
    except KeyError:  # As from request.data["meta"]["key"], when no key was sent.
        return None
    except (AttributeError, LookupError, ValueError, TypeError, RecursionError) as cause:
        is_empty = isinstance(cause, JSONDecodeError) and not cause.doc
        if is_empty and request.META.get("CONTENT_LENGTH") in (None, "", "0", 0):
            return None  # As from json.loads(request.body), for a DELETE with no body.
        logger.warning("The key or event_id callable failed on %r.", request.path, exc_info=True)
        raise error(
            "No key or event id could be read from this request. Send a well-formed body."
        ) from cause
    return None if given is None else clean_key(given, "this request")


def literal_spelling(request: HttpRequest, options: Options, key: str) -> str | None:
    """The header with its repeats or parameters, which commit 6a335ea took for the key itself."""
    value = _header_text(request, options.header) if options.header else None
    if value and value != key and (REPEATED.fullmatch(value) or WITH_PARAMETERS.fullmatch(value)):
        return value
    return None


def missing(options: Options) -> KeyMissing:
    return KeyMissing(
        f"This request needs an idempotency key in {places(options, ' or ')}. "
        "Use a new one for each operation, and the same one for every retry of it."
    )


def places(options: Options, conjunction: str) -> str:
    header = options.header and f"the {options.header} header"
    field = options.body_field and f"the field {options.body_field} of a JSON or form body"
    return conjunction.join(filter(None, (header, field))) or "its body"


def _header_text(request: HttpRequest, header: str) -> str | None:
    value = request.META.get(meta_name(header))
    if value is None:
        return None
    value = str(value).strip(" \t")
    if not value.isascii():
        with suppress(UnicodeError):  # Servers hand over a header's bytes as Latin-1.
            value = value.encode("latin-1").decode()
    return value


def _from_header(request: HttpRequest, header: str) -> str | None:
    value = _header_text(request, header)
    if value is None or PLAIN.fullmatch(value):
        return value
    for spelling in (REPEATED, WITH_PARAMETERS):
        if match := spelling.fullmatch(value):
            value = match[1]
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
