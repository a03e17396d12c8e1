"""Where we reach into Django and its libraries: names with an underscore, closures and patches.

tests/test_compat.py checks each, so that a change there fails a test.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from inspect import signature
from typing import IO, Any

from asgiref.sync import AsyncToSync
from django.db import DEFAULT_DB_ALIAS, transaction
from django.http import HttpResponseBase


def open_blocks(connection: Any) -> list[transaction.Atomic]:
    """The open atomic blocks, outermost first, without those that isolate a ``TestCase``."""
    return [block for block in connection.atomic_blocks if not block._from_testcase]


class RollbackRequest:
    """Notes whether the innermost atomic block was asked to roll back, from now on.

    Django sets one flag for ``set_rollback(True)`` and for an exception that leaves
    ``atomic(savepoint=False)``. The first is a dry run, and the second loses writes. No driver
    can tell them apart, as neither reaches the database, so this listens for the call itself.
    """

    was_made = False

    def __init__(self, connection: Any) -> None:
        self.connection, self.depth = connection, len(connection.savepoint_ids)
        self.original, connection.set_rollback = connection.set_rollback, self

    def __call__(self, rollback: bool) -> None:
        self.original(rollback)
        if not any(self.connection.savepoint_ids[self.depth :]):  # Or it is for an inner block.
            self.was_made = rollback

    def stop_listening(self) -> None:
        del self.connection.set_rollback
        if self.connection.set_rollback != self.original:  # An outer operation is listening too.
            self.connection.set_rollback = self.original


def watch_select_for_update(connection: Any, see: Callable[[], None]) -> Callable[[], None]:
    """Call ``see`` for each ``select_for_update()`` on SQLite, until the result is called.

    Django leaves the clause out of the SQL there. Its one trace is that the compiler tests a flag.
    """
    features, flag = connection.features, connection.features.has_select_for_update

    class Flag:
        def __bool__(self) -> bool:
            see()
            return bool(flag)

    if connection.vendor == "sqlite":
        features.has_select_for_update = Flag()
    return partial(setattr, features, "has_select_for_update", flag)


def is_non_atomic(view: object, alias: str) -> bool:
    """Whether ``non_atomic_requests`` exempts the view from ATOMIC_REQUESTS on this database."""
    return alias in getattr(view, "_non_atomic_requests", ())


def delete_rows(queryset: Any) -> int:
    """One DELETE statement. ``delete()`` would load every row if a project listens for signals."""
    return int(queryset._raw_delete(queryset.db))


def raw_host(request: Any) -> str:
    """``get_host()`` without its validation, which could refuse what the view would accept."""
    return str(request._get_raw_host())


def unread_body(request: Any) -> bytes | IO[bytes] | None:
    """The bytes if Django has cached them, or the stream. ``None`` if the stream is used up."""
    if hasattr(request, "_body"):
        return bytes(request._body)
    return None if request._read_started else getattr(request, "_stream", b"")


def replace_stream(request: Any, stream: IO[bytes]) -> None:
    """Give the view a copy of the body, in place of the stream that we have read."""
    request._stream = stream


def has_parsed_form(request: Any) -> bool:
    """Whether ``request.POST`` and ``request.FILES`` are ready without reading the stream."""
    return hasattr(request, "_files")


def csp_nonce(request: object) -> str:
    """The nonce of django-csp or Django 6, or else nothing. Asking for it puts it in the policy."""
    return str(getattr(request, "csp_nonce", getattr(request, "_csp_nonce", "")))


def used_csp_nonce(request: object) -> str | None:
    """The nonce, if the page has asked for it. Until then it is false."""
    nonce = getattr(request, "_csp_nonce", None)
    return str(nonce) if nonce else None


def set_csp_nonce(request: Any, nonce: str) -> None:
    request._csp_nonce = nonce


def closers(response: Any) -> list[Callable[[], object]]:
    """What ``response.close()`` calls. That method would also end the request, by a signal."""
    return response._resource_closers  # type: ignore[no-any-return]


def django_request(drf_request: Any) -> Any:
    return drf_request._request


def parsed_by_drf(drf_request: Any) -> tuple[Any, Any]:
    """The data and the files. ``request.data`` would give them merged."""
    files = drf_request.FILES  # This parses the body, if nothing has yet.
    return drf_request._data, files


def parser_streams(request: Any) -> bool | None:
    """Whether this request's DRF parser gets the stream, free of Django's limit on its size.

    DRF reads ``request.body`` for two of its parsers and their subclasses, and for no others.
    ``None`` if there is no parser.
    """
    is_drf = hasattr(request, "negotiator")
    if not (parser := is_drf and request.negotiator.select_parser(request, request.parsers)):
        return None
    bases = (each for each in type(parser).__mro__ if each.__module__ == "rest_framework.parsers")
    return not any(base.__name__ in ("JSONParser", "FormParser") for base in bases)


def layers(function: Any) -> Iterator[Any]:
    """A view function and every decorator and function inside it, outermost first.

    ``method_decorator`` and DRF's ``api_view`` leave no mark on what they wrap, so this reads
    their closures.
    """
    while function is not None:
        yield function
        yield from _captured(function, "_multi_decorate.").get("decorators", ())
        function = (
            getattr(function, "__wrapped__", None)
            or _captured(function, "api_view.").get("func")
            or (function.func if isinstance(function, partial) else None)
        )


def allows_method(layer: Any, method: str) -> bool:
    """False if this layer is ``require_GET`` or the like, and turns the method away."""
    return method in _captured(layer, "require_http_methods.").get("request_method_list", [method])


def atomic_alias(layer: Any) -> str | None:
    """The database on which this layer opens a transaction, if it is ``transaction.atomic``."""
    if layer is transaction.atomic:
        return DEFAULT_DB_ALIAS
    block = _captured(layer, "ContextDecorator.").get("self", layer)
    return (block.using or DEFAULT_DB_ALIAS) if isinstance(block, transaction.Atomic) else None


def _captured(function: Any, maker: str) -> dict[str, Any]:
    """The variables of a closure, if it was made in the function called ``maker``."""
    variables = {}
    code = getattr(function, "__code__", None)
    if code and code.co_qualname.startswith(maker):  # wraps() overwrites __qualname__, not this.
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has not been assigned yet.
                variables[name] = cell.cell_contents
    return variables


def is_waiting_for_commit(connection: Any, hook: Callable[[], object]) -> bool:
    """Whether an ``on_commit`` hook has neither run nor been dropped by a rollback."""
    return any(waiting == hook for _, waiting, _ in connection.run_on_commit)


def swap_sync_executor(executor: Executor) -> Executor:
    """Send ``sync_to_async`` calls to ``executor``, for this task and those that it starts.

    Call it under ``async_to_sync``, whose executor it returns. asgiref's public way to choose one,
    ``ThreadSensitiveContext``, cannot serve a task that outlives the block.
    """
    previous: Executor = AsyncToSync.executors.current
    AsyncToSync.executors.current = executor
    return previous


def ninja_operations(callback: Any) -> list[Any]:
    """The django-ninja operations that a URL pattern's view serves. It has them in a closure."""
    views = (_captured(layer, "PathView.get_view.").get("self") for layer in layers(callback))
    return next((view.operations for view in views if view), [])


def is_for_ninja(request: Any) -> bool:
    match = request.resolver_match
    return bool(match) and getattr(match.func, "__module__", "") == "ninja.operation"


def is_ninja_page(callback: Any) -> bool:
    """Whether this is django-ninja's schema, docs or root page, none of which writes."""
    return any(
        getattr(each, "__module__", "") == "ninja.openapi.views" for each in layers(callback)
    )


def ninja_operation_under(run: Any) -> Any:
    """The operation, if this is its ``run()``, which is what ``decorate_view`` decorates."""
    owners = (getattr(layer, "__self__", None) for layer in layers(run))
    return next((owner for owner in owners if hasattr(owner, "_result_to_response")), None)


def is_registered_with_ninja(function: object) -> bool:
    return hasattr(function, "_ninja_operation")


def offer_to_ninja(wrapper: Any, prepare: Callable[[Any], None]) -> None:
    """Have django-ninja call ``prepare`` with the operation, if it makes one of this function."""
    earlier = getattr(wrapper, "_ninja_contribute_to_operation", [])
    wrapper._ninja_contribute_to_operation = [prepare, *earlier]
    if "ninja" in sys.modules:  # It would look for the names of string annotations in our module.
        with suppress(Exception):
            wrapper.__signature__ = signature(wrapper, eval_str=True)


def decorate_ninja_run(operation: Any, decorator: Callable[[Any], Any]) -> None:
    """What ``decorate_view`` does, which lasts when ninja copies the operation."""
    operation.run = decorator(operation.run)
    operation._run_decorators = [*getattr(operation, "_run_decorators", ()), decorator]


def ninja_response(operation: Any, request: Any, value: object, response: Any) -> HttpResponseBase:
    """Put what a view returned through its response schema."""
    response = response or operation.api.create_temporal_response(request)
    return operation._result_to_response(request, value, response)  # type: ignore[no-any-return]


def ninja_header_names(operation: Any) -> list[str]:
    """The headers that the operation's function declares as parameters."""
    headers = (model for model in operation.models if model.__ninja_param_source__ == "header")
    return [name for model in headers for name in model.__ninja_flatten_map__]
