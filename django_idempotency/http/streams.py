"""Reading a request's body without the view being able to tell."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom, BytesIO
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import BadRequest
from django.http import HttpRequest, UnreadablePostError

from django_idempotency import compat

CHUNK_BYTES = 64 * 1024
IN_MEMORY_BYTES = 2560 * 1024

# ASGI's file, and our own copies. Others, such as a GzipFile, only claim that they can seek.
REWINDABLE = (tempfile.SpooledTemporaryFile, BytesIO, BufferedRandom)


@contextmanager
def peek(request: Any) -> Iterator[IO[bytes]]:
    """The body as a file. ``request.body`` would refuse a large one, and hold it in memory."""
    stream = compat.unread_body(request) or b""
    if isinstance(stream, bytes):
        stream = BytesIO(stream)
    elif not isinstance(stream, REWINDABLE):
        stream = _copy(stream, request)
        compat.replace_stream(request, stream)
    try:
        yield stream
    finally:
        stream.seek(0)


def _copy(stream: IO[bytes], request: HttpRequest) -> IO[bytes]:
    expected = getattr(stream, "limit", None)  # Django's reading of Content-Length.
    copy: IO[bytes] = BytesIO()
    if expected is None or expected > IN_MEMORY_BYTES:
        copy = tempfile.TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115
        weakref.finalize(request, copy.close)
    try:
        shutil.copyfileobj(stream, copy, CHUNK_BYTES)
    except OSError as error:
        raise UnreadablePostError(*error.args) from error
    if expected and copy.tell() < expected:
        # Were the view to answer half a request, the whole one would then be key reuse.
        raise BadRequest("The request ended before its Content-Length.")
    copy.seek(0)
    return copy
