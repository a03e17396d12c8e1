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

CHUNK_BYTES = 64 * 1024
IN_MEMORY_BYTES = 2560 * 1024

# ASGI's file, and our own copies. Others, such as a GzipFile, only claim that they can seek.
REWINDABLE = (tempfile.SpooledTemporaryFile, BytesIO, BufferedRandom)


def is_used_up(request: Any) -> bool:
    return bool(request._read_started) and not hasattr(request, "_body")


@contextmanager
def peek(request: Any) -> Iterator[IO[bytes]]:
    """The body as a file. ``request.body`` would refuse a large one, and hold it in memory."""
    if hasattr(request, "_body"):
        yield BytesIO(request._body)
        return
    stream = getattr(request, "_stream", None) or BytesIO()
    if not isinstance(stream, REWINDABLE):
        stream = request._stream = _copy(stream, request)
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
