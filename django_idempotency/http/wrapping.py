"""Wrapping a view's handler in its guard, or refusing a place where that could not work."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from inspect import isclass, unwrap
from types import MethodType
from typing import Any, TypeVar

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from django_idempotency import compat
from django_idempotency.core.claim import refuse_generator
from django_idempotency.http import ninja
from django_idempotency.http.exchange import APIExchange, Exchange
from django_idempotency.http.guard import Guard
from django_idempotency.http.placement import GUARD, guards_around, view_options
from django_idempotency.http.policy import BEFORE_NINJA

V = TypeVar("V", bound=Callable[..., Any])

# Methods of class-based views that run before authentication, or have no request or no response.
NOT_HANDLERS = (
    *("dispatch", "setup", "initial", "finalize_response", "form_valid", "form_invalid"),
    *("perform_create", "perform_update", "perform_destroy"),
)


def decorator_for(guard: Guard) -> Callable[[V], V]:
    decorator: Callable[[V], V] = partial(_decorate, guard)
    setattr(decorator, GUARD, guard)  # method_decorator() keeps the decorator, and not its result.
    return decorator


def _decorate(guard: Guard, function: V) -> V:
    """Guard a function view or a handler."""
    # method_decorator() applies its decorator on each request, to a partial of the bound method.
    inner = unwrap(function, stop=lambda each: isinstance(each, partial))
    view = getattr(inner.func, "__self__", None) if isinstance(inner, partial) else None
    name = getattr(function, "__name__", "")
    if view is not None and name == "dispatch" and _has_write_handlers(view):
        guard_view(view, view.request, guard)
        return function
    if isclass(function):
        fix = "Decorate its post() method, or use IdempotencyMixin on a DRF view"
    elif hasattr(function, "view_class") or hasattr(function, "cls"):
        fix = "It would run before authentication. Put it under @api_view, or on the handler"
    elif compat.ninja.is_registered(function):
        fix = "django-ninja has registered the function already. Put it under @api.post()"
    elif compat.ninja.operation_under(function) and guard.scopes_by_caller:
        fix = BEFORE_NINJA
    elif hasattr(function, "login_url"):
        fix = "A replay would skip the permission check. Put it under @login_required and the like"
    elif view is None and name in NOT_HANDLERS and _is_method(function):
        fix = "Put it on the handler, such as post() or create()"
    elif not callable(function):
        fix = "Give options by keyword"
    else:
        refuse_generator(function, name)
        return _wrap(guard, function, view)  # type: ignore[no-any-return]
    raise ImproperlyConfigured(f"An idempotency decorator cannot go on {function!r}. {fix}.")


def guard_view(view: Any, request: HttpRequest, guard: Guard) -> None:
    """Put a guard on a whole view, as it is about to dispatch a request.

    What gets wrapped is the handler, on this one instance, so the view's own checks run first.
    """
    method = (request.method or "").lower()
    handler: Any = getattr(view, method, None) if method in view.http_method_names else None
    if handler is None:
        return
    # Another guard on the view may have wrapped it already. Start again from the bare handler.
    handler, on_view = vars(view).setdefault(f"_unguarded_{method}", (handler, []))
    on_view.append(guard)
    if type(handler) is MethodType:
        guards, serving = _cached_plan(type(view), handler.__func__, *on_view)
    else:
        guards, serving = _plan(view, handler, *on_view)
    for each in guards:
        handler = partial(serving, each, handler, view, True)
    setattr(view, method, handler)


def _plan(view: object, handler: Any, *on_view: Guard) -> tuple[Sequence[Guard], Any]:
    return guards_around(view, handler, on_view), aserve if iscoroutinefunction(handler) else serve


_cached_plan: Any = lru_cache(maxsize=1024)(_plan)  # Every request asks, with a key or without.


def _wrap(guard: Guard, function: Any, view: object) -> Any:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return serve(guard, function, view, False, *args, **kwargs)

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        return await aserve(guard, function, view, False, *args, **kwargs)

    chosen = wraps(function)(async_wrapper if iscoroutinefunction(function) else wrapper)
    setattr(chosen, GUARD, guard)
    if view is None:
        compat.ninja.on_registration(chosen, partial(ninja.prepare, guard))
    return chosen


def serve(
    guard: Guard, function: Any, view: object, is_on_view: bool, /, *args: Any, **kwargs: Any
) -> Any:
    exchange = _exchange(args, kwargs, view)
    of_view = view_options(exchange.view, function)  # Only now, as they may depend on the caller.
    if of_view is None and is_on_view:
        return function(*args, **kwargs)
    return guard.serve(exchange, guard.options(of_view), partial(function, *args, **kwargs))


async def aserve(
    guard: Guard, function: Any, view: object, is_on_view: bool, /, *args: Any, **kwargs: Any
) -> Any:
    async def handler() -> Any:
        return await function(*args, **kwargs)

    exchange = _exchange(args, kwargs, view)
    of_view = view_options(exchange.view, function)
    if of_view is None and is_on_view:
        return await handler()
    return await guard.aserve(exchange, guard.options(of_view), handler)


def _exchange(args: tuple[Any, ...], kwargs: dict[str, Any], view: object) -> Exchange:
    """Find the request: the first argument of a function, or the second of a method."""
    for candidate in (*args[:2], kwargs.get("request")):
        if isinstance(candidate, HttpRequest):
            is_ninja = ninja.OPERATION in vars(candidate)
            return ninja.NinjaExchange(candidate, kwargs) if is_ninja else Exchange(candidate, view)
        if hasattr(candidate, "parser_context"):
            return APIExchange(candidate)
        view = view or candidate
    raise ImproperlyConfigured(
        "An idempotency decorator needs a view or handler whose first argument is the request. "
        "For other functions, use @once."
    )


def _has_write_handlers(view: object) -> bool:
    """If not, a plain Django view does its work in ``dispatch`` itself."""
    return any(hasattr(view, name) for name in ("initial", "post", "put", "patch", "delete"))


def _is_method(function: Any) -> bool:
    return function.__qualname__.rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")
