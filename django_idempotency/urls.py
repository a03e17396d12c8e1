"""``protect``: the entrance for a whole API, and for views that the project did not write."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import wraps
from inspect import Parameter, signature
from typing import Any, TypeVar, Unpack

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.urls import URLPattern, URLResolver, path

from django_idempotency import compat, routes
from django_idempotency.http import ninja, wrapping
from django_idempotency.http.placement import PROTECTION, Protection, ProtectionGuard, own_guard
from django_idempotency.options import ViewOptions, clean

__all__ = ["protect"]

T = TypeVar("T")


def protect(target: T, /, *, exempt: Collection[str] = (), **options: Unpack[ViewOptions]) -> T:
    """Guard every DRF view and django-ninja operation in an ``include()``, a list or one view.

    It gives the same kind of thing back. ``exempt`` has patterns for URL names, paths or views.
    """
    guard = ProtectionGuard(clean(options, "protect()"))
    patterns = _patterns_of(target)
    found = routes.write_routes(patterns) if exempt else []
    exempted: dict[tuple[str, str], str] = {}
    namespace = target[2] if isinstance(target, tuple) else None
    for given in [exempt] if isinstance(exempt, str) else exempt:
        exempted |= _exempted(given, found, namespace)

    def rebuild(entries: Sequence[Any], prefix: str) -> Iterator[Any]:
        for entry in entries:
            if isinstance(entry, URLResolver):
                inner = list(rebuild(entry.url_patterns, prefix + str(entry.pattern)))
                names = entry.app_name, entry.namespace
                yield URLResolver(entry.pattern, inner, entry.default_kwargs, *names)
            elif isinstance(entry, URLPattern) and not hasattr(entry.callback, PROTECTION):
                here = routes.path_of(prefix, entry)
                methods = {method: why for (at, method), why in exempted.items() if at == here}
                view = _protected(entry.callback, Protection(guard, methods))
                yield URLPattern(entry.pattern, view, entry.default_args, entry.name)
            else:  # A protect() further in has had its say.
                yield entry

    rebuilt: Any = list(rebuild(patterns, ""))
    if isinstance(target, tuple):
        rebuilt = (rebuilt, *target[1:])
    return rebuilt[0].callback if callable(target) else rebuilt  # type: ignore[no-any-return]


def _patterns_of(target: Any) -> Sequence[Any]:
    if isinstance(target, tuple) and len(target) == 3 and not hasattr(target[0], "pattern"):
        included: Any = getattr(target[0], "urlpatterns", target[0])
        return list(included)
    if isinstance(target, list):
        return target
    if callable(target) and not isinstance(target, type):
        return [path("", target)]
    raise ImproperlyConfigured(
        f"protect() takes an include(), a list of URL patterns or a view, not {target!r}."
    )


def _exempted(
    given: str, found: list[routes.Route], namespace: str | None
) -> dict[tuple[str, str], str]:
    """The paths and methods that a pattern exempts, each with the pattern if that is yet to check.

    The audit shows whole paths and names, and the part above protect() cannot be seen from here.
    So leading parts are dropped until the rest matches, and a system check tries the whole.
    """
    tails = [given[match.start() :] for match in re.finditer(r"(?<=:)\w|(?<=.)/[^*?]", given)]
    for tail in (given, *tails):
        matched = [
            (route.path, route.endpoint.method)
            for route in found
            if route.matches(tail) or route._replace(name=f"{namespace}:{route.name}").matches(tail)
        ]
        if matched:
            return dict.fromkeys(matched, "" if tail is given else given)
    raise ImproperlyConfigured(
        f"The exempt pattern {given!r} matches no route that accepts writes. "
        "'manage.py idempotency_audit' lists them."
    )


def _protected(callback: Any, protection: Protection) -> Callable[..., Any]:
    """The same view, which now tells a hook after its authentication that it is mounted here.

    Building the view anew from its class would drop the decorators around it.
    """

    @wraps(callback)
    def view(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        vars(request)[PROTECTION] = protection
        return callback(request, *args, **kwargs)

    attributes = vars(view)
    attributes[PROTECTION] = protection
    view_class: Any = attributes.get("cls")
    if hasattr(view_class, "initial"):
        _hook_drf_view(view_class)
        # A schema generator makes an instance of its own from these.
        if any(p.kind is Parameter.VAR_KEYWORD for p in signature(view_class).parameters.values()):
            attributes["initkwargs"] = {**attributes["initkwargs"], PROTECTION: protection}
    for operation in compat.ninja.operations_of(callback):
        _hook_ninja_operation(operation, protection)
    return markcoroutinefunction(view) if iscoroutinefunction(callback) else view


def _hook_drf_view(view_class: Any) -> None:
    """``initial()`` is where DRF authenticates. The hook does nothing on a route without us."""
    if hasattr(view_class.initial, PROTECTION):
        return
    own = vars(view_class).get("initial")

    def initial(view: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        # Take the note away, so that a view which this one calls does not find it.
        protection = vars(compat.drf.django_request(request)).pop(PROTECTION, None)
        original = own.__get__(view) if own else super(view_class, view).initial
        outcome = original(request, *args, **kwargs)
        if protection and request.method not in protection.exempt:
            wrapping.guard_view(view, request, protection.guard)
        return outcome

    setattr(initial, PROTECTION, None)
    view_class.initial = initial


def _hook_ninja_operation(operation: Any, protection: Protection) -> None:
    function = operation.view_func
    if hasattr(function, PROTECTION) or own_guard(operation) or not routes.can_guard(operation):
        return
    serve = wrapping.aserve if iscoroutinefunction(function) else wrapping.serve

    @wraps(function)
    def view_func(request: HttpRequest, /, **kwargs: Any) -> Any:
        here = vars(request).get(PROTECTION)
        if here and request.method not in here.exempt:
            return serve(here.guard, function, None, False, request, **kwargs)
        return function(request, **kwargs)

    setattr(view_func, PROTECTION, None)
    operation.view_func = view_func
    ninja.prepare(protection.guard, operation, operation.methods[0] in protection.exempt)
