"""Where a view decorator may stand, and finding the request from there."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import isclass
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest

from django_idempotency.core.calls import refuse_generator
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


def decorate(guard: Guard, function: V) -> V:
    """Guard a function view or a handler, or raise if that could not work."""
    # method_decorator() applies its decorator on each request, to a partial of the bound method.
    view = getattr(function.func, "__self__", None) if isinstance(function, partial) else None
    name = getattr(function, "__name__", "")
    if view is not None and name == "dispatch" and hasattr(view, view.request.method.lower()):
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
    handler = getattr(view, method, None) if method in view.http_method_names else None
    if handler is not None and not hasattr(handler, "idempotency_guard"):
        setattr(view, method, _wrap(guard, handler, view))


def _wrap(guard: Guard, function: V, bound_to: object) -> V:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        exchange = _exchange(args, kwargs, bound_to)
        options = guard.options(view_options(exchange.view, function))
        return guard.serve(exchange, options, partial(function, *args, **kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        async def handler() -> Any:
            return await function(*args, **kwargs)

        exchange = _exchange(args, kwargs, bound_to)
        options = guard.options(view_options(exchange.view, function))
        return await guard.aserve(exchange, options, handler)

    chosen = async_wrapper if iscoroutinefunction(function) else wrapper
    vars(chosen)["idempotency_guard"] = guard
    return cast(V, chosen)


def _exchange(args: tuple[Any, ...], kwargs: dict[str, Any], view: object) -> Exchange:
    candidate: Any
    for candidate in (*args[:2], kwargs.get("request")):
        if isinstance(candidate, HttpRequest):
            return Exchange(candidate, view)
        if isinstance(getattr(candidate, "_request", None), HttpRequest) and hasattr(
            candidate, "parser_context"
        ):
            from django_idempotency.drf import DRFExchange

            return DRFExchange(candidate)
        view = view or candidate
    raise ImproperlyConfigured(
        "An idempotency decorator needs a view or handler whose first argument is the request. "
        "For other functions, use @once."
    )


def _is_method(function: Any) -> bool:
    return function.__qualname__.rpartition(".")[0].rpartition(".")[2] not in ("", "<locals>")
