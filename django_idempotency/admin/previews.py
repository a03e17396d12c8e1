"""Stored results as the admin shows them: escaped, and cut short."""

import codecs
import json
import re
from contextlib import suppress
from typing import Any

from django.contrib.admin.utils import quote
from django.db import transaction
from django.db.models import Model
from django.urls import NoReverseMatch, reverse
from django.utils.html import format_html, format_html_join

from django_idempotency.exceptions import ResultUnreadable
from django_idempotency.formats import encryption, journal, results
from django_idempotency.models import IdempotencyKey
from django_idempotency.options import get_settings
from django_idempotency.recovery.declared import ran_here

MOST_BYTES = 4000
# An escaped backslash comes first, so that a "u" after it is left alone.
ESCAPES = re.compile(r"\\\\|(?:\\u[0-9a-fA-F]{4})+")


def result(key: IdempotencyKey) -> str:
    if not key.result or key.state == "abandoned":
        return "None: the operation has not finished, or its result was erased."
    try:
        content = encryption.unseal(bytes(key.result), key.id.bytes)
        if key.kind == "call":
            return _excerpt(content, "utf-8", is_json=True)
        if not (response := key.response()):  # It has no cookies, and no session.
            return "Not available: too large, an event stream, a webhook's, or of no tenant."
    except (ResultUnreadable, ValueError, TypeError) as error:
        return f"Cannot be read. {error}"
    body = _excerpt(response.content, response.charset, "json" in response.get("Content-Type", ""))
    return format_html("{}{}", _excerpt(response.serialize_headers(), "latin-1"), body)


def steps(key: IdempotencyKey, site: Any) -> dict[str, str]:
    shown, alias = {}, str(key._state.db)
    for name, payload in _payloads(key).items():
        shown[name] = _excerpt(payload, "utf-8", is_json=True)
        # If a model or its row has gone, or str() fails, the stored form still has the id.
        with suppress(Exception), transaction.atomic(using=alias):
            if len(payload) <= MOST_BYTES and ran_here(key):
                shown[name] = _describe(results.load(payload, alias), site)
    return shown


def steps_for_log(key: IdempotencyKey) -> object:
    """What is encrypted in the key's row stays so."""
    plain = {name: payload.decode() for name, payload in _payloads(key).items()}
    return key.steps if get_settings().encryption_keys else plain


def _payloads(key: IdempotencyKey) -> dict[str, bytes]:
    names = [name for name in key.finished_steps if json.loads(key.steps)[name]]
    try:
        return {name: journal.find(key.steps, key.id, name) for name in names}
    except ResultUnreadable as error:
        return dict.fromkeys(names, f"Cannot be read. {error}".encode())


def _describe(value: Any, site: Any) -> str:
    if isinstance(value, Model):
        opts, text = value._meta, f"{value._meta.verbose_name} {value.pk}: {value}"
        with suppress(NoReverseMatch):
            page = f"admin:{opts.app_label}_{opts.model_name}_change"
            url = reverse(page, args=[quote(value.pk)], current_app=site.name)
            return format_html('<a href="{}">{}</a>', url, text)
        return text
    if isinstance(value, dict):
        pairs = ((name, _describe(item, site)) for name, item in value.items())
        return format_html("{{{}}}", format_html_join(", ", "{}: {}", pairs))
    if isinstance(value, list | tuple):
        items = ([_describe(item, site)] for item in value)
        return format_html("[{}]", format_html_join(", ", "{}", items))
    return str(value)


def _excerpt(data: bytes, charset: str, is_json: bool = False) -> str:
    is_whole, text = len(data) <= MOST_BYTES, "\0"
    with suppress(ValueError, LookupError):
        "".encode(charset)  # Refuses codecs that are not for text, such as zlib.
        # Incrementally, because the cut may fall inside a character.
        text = codecs.getincrementaldecoder(charset)().decode(data[:MOST_BYTES], is_whole)
    if "\0" in text:
        return format_html("<p>Binary, {} bytes.</p>", f"{len(data):,}")
    note = "" if is_whole else f"…\nCut short: the first {MOST_BYTES:,} of {len(data):,} bytes."
    return format_html("<pre>{}{}</pre>", ESCAPES.sub(_unescape, text) if is_json else text, note)


def _unescape(match: re.Match[str]) -> str:
    """Parsing the whole document instead would round its numbers."""
    text: str = json.loads(f'"{match[0]}"')
    return text if text.isprintable() and not text.isascii() else match[0]
