"""A stored result as the admin shows it: escaped, and cut short."""

import codecs
import json
import re

from django.core.exceptions import ImproperlyConfigured
from django.utils.html import format_html

from django_idempotency.core.outcomes import Result
from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.formats.encryption import unseal
from django_idempotency.formats.fingerprints import ABANDONED
from django_idempotency.http.responses import rebuild
from django_idempotency.models import IdempotencyKey

MOST_BYTES = 4000
PRE = '<pre style="white-space: pre-wrap; word-break: break-all">{}</pre>'
# An escaped backslash comes first, so that a "u" after it is left alone.
ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")


def preview(key: IdempotencyKey) -> str:
    if key.result is None:
        return "None: the operation has not finished."
    try:
        payload = unseal(bytes(key.result), key.id.bytes)
    except (ResultUnreadable, ImproperlyConfigured) as error:
        return f"Cannot be read. {error}"
    if bytes(key.fingerprint or b"") == ABANDONED:
        return "None: the operation was abandoned."
    if key.kind == "event" and not payload:
        return "Not kept: a repeated event gets an empty response."
    if not payload:
        return "Not kept: the response was too large, or was an event stream."
    if key.kind == "call":
        return _excerpt(payload, "utf-8", is_json=True)
    try:
        response = rebuild(Result(payload, key.status))
    except (ValueError, TypeError):
        return "Cannot be read. The stored response is damaged."
    headers = "\n".join(f"{name}: {value}" for name, value in response.items())
    body = _excerpt(response.content, response.charset, "json" in response.get("Content-Type", ""))
    return format_html("{}{}", _excerpt(headers.encode(), "utf-8"), body)


def _excerpt(data: bytes, charset: str, is_json: bool = False) -> str:
    if not data:
        return ""
    is_whole = len(data) <= MOST_BYTES
    try:
        "".encode(charset)  # Refuses codecs that are not for text, such as zlib.
        # Incrementally, because the cut may fall inside a character.
        text = codecs.getincrementaldecoder(charset)().decode(data[:MOST_BYTES], is_whole)
    except (ValueError, LookupError):
        text = None
    if text is None or "\0" in text:
        return format_html("<p>Binary, {} bytes.</p>", f"{len(data):,}")
    if is_json:
        text = ESCAPES.sub(_unescape, text)
    if is_whole:
        return format_html(PRE, text)
    note = f"Cut short: the first {MOST_BYTES:,} of {len(data):,} bytes."
    return format_html(PRE + "<p>{}</p>", f"{text}…", note)


def _unescape(match: re.Match[str]) -> str:
    """Parsing the whole document instead would round its numbers."""
    text: str = json.loads(f'"{match[0]}"')
    return text if text.isprintable() and not text.isascii() else match[0]
