"""Where a view decorator may stand, and finding the request from there."""

from collections.abc import Callable
from functools import cache, lru_cache, partial, wraps
from inspect import isclass, ismethod, unwrap
from typing import Any, TypeVar

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from django_idempotency.calls.guard import refuse_generator
from django_idempotency.http.exchange import Exchange, view_options
from django_idempotency.http.guard import Guard

V = TypeVar("V", bound=Callable[..., Any])

# Methods of class-based views that run before authentication, or have no request or no response.
NOT_HANDLERS = frozenset(
    [
        "dispatch",
        "setup",
        "initial",
        "finalize_response",
        "form_valid",
        "form_invalid",
        "perform_create",
        "perform_update",
        "perform_destroy",
    ]
)

# The frameworks' own handlers that do nothing but call another, which may be the guarded one.
DRF_DELEGATES = {"post": "create", "put": "update", "patch": "partial_update", "delete": "destroy"}
DELEGATES = {
    "rest_framework.generics": DRF_DELEGATES,
    "rest_framework.mixins": {"partial_update": "update"},
    "django.views.generic.edit": {"put": "post"},
}


# Asked on every request, and slow to answer.
_is_async = lru_cache(maxsize=1024)(iscoroutinefunction)


class Guarded(partial[Any]):
    """A handler that was guarded on dispatch. Its ``args`` start with the guard and the handler."""


def decorate(guard: Guard, function: V) -> V:
    """Guard a function view or a handler, or raise if that could not work."""
    # method_decorator() applies its decorator on each request, to a partial of the bound method.
    inner = unwrap(function, stop=lambda each: isinstance(each, partial))
    view = getattr(inner.func, "__self__", None) if isinstance(inner, partial) else None
    name = getattr(function, "__name__", "")
    if view is not None and name == "dispatch" and _has_write_handlers(view):
        guard_handler(view, view.request, guard)
        return function
    if isclass(function):
        fix = "Decorate its post() method, or use IdempotencyMixin on a DRF view"
    elif hasattr(function, "view_class") or hasattr(function, "cls"):
        fix = "It would run before authentication. Put it under @api_view, or on the handler"
    elif hasattr(function, "login_url"):
        fix = "A replay would skip the permission check. Put it under @login_required and the like"
    elif view is None and name in NOT_HANDLERS and _is_method(function):
        fix = "Put it on the handler, such as post() or create()"
    elif not callable(function):
        fix = "Give options by keyword"
    else:
        refuse_generator(function, name)
        return wraps(function)(_wrap(guard, function, view))  # type: ignore[return-value]
    raise ImproperlyConfigured(f"An idempotency decorator cannot go on {function!r}. {fix}.")


def guard_handler(view: Any, request: HttpRequest, guard: Guard) -> None:
    """Guard the handler that this view is about to dispatch to, once its own checks have passed."""
    method = (request.method or "").lower()
    handler: Any = getattr(view, method, None) if method in view.http_method_names else None
    if handler is None:
        return
    if type(handler) is Guarded:  # By another guard on dispatch.
        if guard.is_plain:
            return
        if handler.args[0].is_plain:
            handler = handler.args[1]
    elif guard.is_plain:
        for each in with_delegates(view, handler):
            if hasattr(each, "idempotency_guard"):  # It has options of its own, and will claim.
                return
    is_async = _is_async(handler.__func__) if ismethod(handler) else iscoroutinefunction(handler)
    setattr(view, method, Guarded(_aserve if is_async else _serve, guard, handler, view, True))


def with_delegates(view: object, handler: Any) -> list[Any]:
    """The handler, then each one that the framework's own handlers pass the request on to."""
    handlers = []
    while handler is not None:
        handlers.append(handler)
        delegates = DELEGATES.get(getattr(handler, "__module__", ""))
        handler = delegates and getattr(view, delegates.get(handler.__name__, ""), None)
    return handlers


def _wrap(guard: Guard, function: Any, view: object) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return _serve(guard, function, view, False, *args, **kwargs)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await _aserve(guard, function, view, False, *args, **kwargs)

    chosen = async_wrapper if iscoroutinefunction(function) else wrapper
    vars(chosen)["idempotency_guard"] = guard
    return chosen


def _serve(
    guard: Guard, function: Any, view: object, may_be_exempt: bool, /, *args: Any, **kwargs: Any
) -> Any:
    exchange = _exchange(args, kwargs, view)
    of_view = view_options(exchange.view, function)  # Only now, as they may depend on the caller.
    if of_view is None and may_be_exempt:
        return function(*args, **kwargs)
    return guard.serve(exchange, guard.options(of_view), partial(function, *args, **kwargs))


async def _aserve(
    guard: Guard, function: Any, view: object, may_be_exempt: bool, /, *args: Any, **kwargs: Any
) -> Any:
    async def handler() -> Any:
        return await function(*args, **kwargs)

    exchange = _exchange(args, kwargs, view)
    of_view = view_options(exchange.view, function)
    if of_view is None and may_be_exempt:
        return await handler()
    return await guard.aserve(exchange, guard.options(of_view), handler)


def _exchange(args: tuple[Any, ...], kwargs: dict[str, Any], view: object) -> Exchange:
    candidate: Any
    for candidate in (*args[:2], kwargs.get("request")):
        if isinstance(candidate, HttpRequest):
            return Exchange(candidate, view)
        if hasattr(candidate, "parser_context"):
            return _drf_exchange()(candidate)
        view = view or candidate
    raise ImproperlyConfigured(
        "An idempotency decorator needs a view or handler whose first argument is the request. "
        "For other functions, use @once."
    )


@cache
def _drf_exchange() -> Callable[[Any], Exchange]:
    from django_idempotency.drf import DRFExchange  # DRF is optional.

    return DRFExchange


def _has_write_handlers(view: object) -> bool:
    """If not, a plain Django view does its work in ``dispatch`` itself."""
    return any(hasattr(view, name) for name in ("initial", "post", "put", "patch", "delete"))


def _is_method(function: Any) -> bool:
    return function.__qualname__.rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")
