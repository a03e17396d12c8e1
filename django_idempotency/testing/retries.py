"""``retry_every_write``: a project's existing tests, as a client that loses every response."""

import json
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from unittest.mock import patch
from uuid import uuid4

from django.test import AsyncClient, AsyncRequestFactory, Client, RequestFactory
from django.test.client import encode_multipart
from django.urls import Resolver404, resolve
from django.utils.encoding import force_bytes
from django.utils.http import urlencode

from django_idempotency import compat
from django_idempotency.forms import FormGuard
from django_idempotency.http.bodies import FORM, MULTIPART
from django_idempotency.http.exchange import APIExchange, Exchange
from django_idempotency.http.guard import PLAIN_GUARD, Guard
from django_idempotency.http.responses import EXPIRES_HEADER, REPLAYED_HEADER
from django_idempotency.options import get_settings
from django_idempotency.routes import WRITES, Endpoint

# The arguments of a test client's generic(), through which post() and the others all go.
Arguments = dict[str, Any]


@contextmanager
def retry_every_write() -> Iterator[None]:
    """Give each write through a test client a key, drop its stored response, and send it again.

    The test gets the replay, so a test that starts to fail shows what a key or a retry changes.
    """
    with (
        patch.object(Client, "generic", _send),
        patch.object(AsyncClient, "generic", _asend),
        # A test of a view's messages must not also find the one that announces a replay.
        patch.object(FormGuard, "replay", Guard.replay),
    ):
        yield


def _send(client: Any, *args: Any, **kwargs: Any) -> Any:
    call = _with_key(RequestFactory(**client.defaults), *args, **kwargs)
    cookies = {**client.cookies}
    first = RequestFactory.generic(client, **call)
    if not _drop(first, cookies):
        return first
    return _as_first(RequestFactory.generic(client, **call), first)


async def _asend(client: Any, *args: Any, **kwargs: Any) -> Any:
    call = _with_key(AsyncRequestFactory(**client.defaults), *args, **kwargs)
    cookies = {**client.cookies}
    send: Any = AsyncRequestFactory.generic
    first = await send(client, **call)
    if not _drop(first, cookies):
        return first
    return _as_first(await send(client, **call), first)


def _drop(response: Any, cookies_before: dict[str, Any]) -> bool:
    """If this response has just been stored, lose it and its cookies as a network would."""
    if EXPIRES_HEADER not in response or REPLAYED_HEADER in response:
        return False
    for name in response.cookies:
        del response.client.cookies[name]
        if name in cookies_before:
            response.client.cookies[name] = cookies_before[name]
    for close in compat.django.closers(response):
        close()
    return True


def _as_first(retry: Any, first: Any) -> Any:
    """Put what a replay sent into the first response's object.

    A replay is a plain ``HttpResponse``. Tests also read what only the view's own response has:
    ``data``, ``context``, ``templates``, a redirect's ``url`` and a stream's content.
    """
    if REPLAYED_HEADER not in retry:
        return retry
    for name in ("status_code", "headers", "cookies", "wsgi_request", "asgi_request"):
        if hasattr(retry, name):
            setattr(first, name, getattr(retry, name))
    if first.streaming:
        first.streaming_content = _aiter(retry.content) if first.is_async else [retry.content]
    else:
        first.content = retry.content
    return first


async def _aiter(content: bytes) -> AsyncIterator[bytes]:
    yield content


def endpoint_at(path: str, method: str) -> Endpoint:
    try:
        return Endpoint.of_callback(resolve(path).func, method)
    except Resolver404:  # Middleware may choose another URLconf.
        return Endpoint.of_callback(None, method)


def _with_key(
    factory: Any,
    method: str,
    path: str,
    data: Any = "",
    content_type: str = "application/octet-stream",
    secure: bool = False,
    **more: Any,
) -> Arguments:
    """The arguments, with a new key where the view looks for one if this is a write with none."""
    call = dict(more, method=method, path=path, data=data, content_type=content_type, secure=secure)
    if method.upper() not in WRITES:
        return call
    request = factory.generic(**call)
    endpoint = endpoint_at(request.path_info, request.method)
    guard, options = endpoint.guard or PLAIN_GUARD, endpoint.options or get_settings().options
    if guard.kind == "event":  # The id is the sender's, and is signed.
        return call
    initialize = getattr(endpoint.view, "initialize_request", None)
    exchange = APIExchange(initialize(request)) if initialize else Exchange(request)
    try:
        body = guard.body_to_search(exchange, options)
        if guard.key(exchange, body, options.replace(required=False)) is not None:
            return call
    except Exception:  # The test sends a bad key or body on purpose. The view will say so.
        return call
    key = str(uuid4())
    if options.header and not isinstance(guard, FormGuard):
        return call | {"headers": {**(more.get("headers") or {}), options.header: key}}
    if not options.body_field:  # Only the project knows where its key callable looks.
        return call
    call["content_type"] = call.pop("CONTENT_TYPE", content_type)  # As DRF's client gives it.
    return call | _in_body(request, force_bytes(data), {options.body_field: key})


def _in_body(request: Any, body: bytes, field: dict[Any, str]) -> Arguments:
    if not body:
        return {"data": urlencode(field), "content_type": FORM}
    if request.content_type == MULTIPART:
        boundary = request.content_params.get("boundary", "")
        end = f"--{boundary}--\r\n".encode()
        return {"data": encode_multipart(boundary, field).removesuffix(end) + body}
    if request.content_type == FORM:
        return {"data": body + b"&" + urlencode(field).encode()}
    with suppress(ValueError, TypeError):  # It is not a JSON object.
        return {"data": json.dumps(json.loads(body) | field)}
    return {}
