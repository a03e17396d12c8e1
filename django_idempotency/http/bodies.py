"""A request's body by its meaning. What cannot be parsed is left for the view to judge."""

from __future__ import annotations

import hashlib
import json
import os
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, SuspiciousOperation
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.core.serializers.json import DjangoJSONEncoder
from django.http import HttpRequest
from django.http.multipartparser import MultiPartParser, MultiPartParserError
from django.utils.datastructures import MultiValueDict

from django_idempotency import compat
from django_idempotency.formats.requests import Body, Fields, load_json, parse_form
from django_idempotency.http import streams
from django_idempotency.http.exchange import Exchange

# Larger JSON and URL-encoded bodies compare by their bytes, unless Django's own limit is higher.
PARSE_LIMIT = 16 * 1024 * 1024

# What JSON is sent as when a client names no type: by fetch(), by curl -d, and by hand.
DEFAULT_TYPES = ("text/plain", "application/x-www-form-urlencoded", "")


def read_body(exchange: Exchange, key_field: str | None) -> Body:
    request = exchange.raw
    if compat.unread_body(request) is None:
        return _already_parsed(exchange)
    with streams.peek(request) as stream:
        try:
            if body := _parse(request, stream, key_field):
                return body
            key_field = None
        except (
            ValueError,
            LookupError,
            RecursionError,
            MultiPartParserError,
            SuspiciousOperation,
        ) as error:
            problem = str(error)
        stream.seek(0)
        if key_field and _mentions(stream, key_field.encode()):
            return Body("bytes", _file_digest(stream), problem=problem)
        return Body("bytes", _file_digest(stream))


def _parse(request: HttpRequest, stream: Any, key_field: str | None) -> Body | None:
    media_type = request.content_type or ""
    if key_field and media_type in DEFAULT_TYPES and _is_object_with(stream, key_field):
        media_type = "application/json"  # A view may read it so, and its key must not be missed.
    if media_type == "multipart/form-data":
        parser = MultiPartParser(request.META, stream, [_Digester()], request.encoding)
        return _form(*parser.parse())
    if media_type == "application/x-www-form-urlencoded":
        text = _read_whole(stream).decode("latin-1")
        max_fields = settings.DATA_UPLOAD_MAX_NUMBER_FIELDS
        return Body("form", parse_form(text, request.encoding, max_fields))
    if media_type == "application/json" or media_type.endswith("+json"):
        raw = _read_whole(stream)
        text = raw.decode(request.encoding or json.detect_encoding(raw), "surrogatepass")
        return Body("json", load_json(text.removeprefix("\ufeff")), raw)
    return None


def _is_object_with(stream: IO[bytes], field: str) -> bool:
    starts_an_object = stream.read(streams.CHUNK_BYTES).lstrip(BOM_UTF8 + b" \t\r\n")[:1] == b"{"
    stream.seek(0)
    return starts_an_object and _mentions(stream, f'"{field}"'.encode())


def _read_whole(stream: IO[bytes]) -> bytes:
    allowed = settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if allowed is not None and stream.seek(0, os.SEEK_END) > (limit := max(allowed, PARSE_LIMIT)):
        raise ValueError(f"it is over {limit} bytes")
    stream.seek(0)
    return stream.read()


def _already_parsed(exchange: Exchange) -> Body:
    """A CSRF check or a permission has parsed the body, so compare what the view will see."""
    if parsed := exchange.parsed_body():
        data, files = parsed
        if files or isinstance(data, MultiValueDict):
            return _form(data, files)
        if isinstance(data, bytes):
            return Body("bytes", _digest([data]))
        try:
            text = json.dumps(data, cls=DjangoJSONEncoder)
            return Body("json", load_json(text), text.encode())
        except TypeError:
            pass
    raise ImproperlyConfigured(
        "The request's stream was read before the idempotency check, so its body cannot be "
        "compared. Read request.body instead, or read the stream in the view."
    )


def _form(data: Mapping[str, Any], files: Mapping[str, Any]) -> Body:
    fields = _lists(data)
    for name, uploads in _lists(files).items():
        fields.setdefault(name, []).extend((each.name, _upload_digest(each)) for each in uploads)
    return Body("form", fields)


def _lists(values: Mapping[str, Any]) -> Fields:
    if isinstance(values, MultiValueDict):
        return {name: list(each) for name, each in values.lists()}
    return {name: [value] for name, value in values.items()}


def _upload_digest(upload: UploadedFile[Any]) -> str:
    if isinstance(upload, _Digested):
        return upload.digest
    position = upload.tell()
    digest = _digest(upload.chunks())
    upload.seek(position)
    return digest


def _file_digest(stream: IO[bytes]) -> str:
    stream.seek(0)
    return _digest(_chunks(stream))


def _digest(chunks: Iterable[bytes]) -> str:
    content = hashlib.sha256()
    for chunk in chunks:
        content.update(chunk)
    return content.hexdigest()


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, streams.CHUNK_BYTES), b"")


def _mentions(stream: IO[bytes], name: bytes) -> bool:
    window = b""
    for chunk in _chunks(stream):
        window = window[-len(name) :] + chunk
        if name in window:
            return True
    return False


class _Digested(UploadedFile):  # type: ignore[type-arg]
    digest: str

    def close(self) -> None:
        pass


class _Digester(FileUploadHandler):
    """Keeps a file's digest, and none of its content."""

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        super().new_file(*args, **kwargs)
        self.content = hashlib.sha256()

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        self.content.update(raw_data)

    def file_complete(self, file_size: int) -> _Digested:
        upload = _Digested(name=self.file_name)
        upload.digest = self.content.hexdigest()
        return upload
