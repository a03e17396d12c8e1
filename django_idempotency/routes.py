"""What guards each route, as the audit, the checks, OpenAPI and the test helper need to know."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from django.conf import settings
from django.contrib.admindocs.views import simplify_regex
from django.urls import URLPattern, URLResolver, get_resolver
from django.views.generic import RedirectView

from django_idempotency import compat
from django_idempotency.http import placement
from django_idempotency.http.guard import Guard
from django_idempotency.options import FOREVER, Options

WRITES = ("POST", "PUT", "PATCH", "DELETE")


class Endpoint(NamedTuple):
    """What answers one method: a function view, or a class-based view and its handler."""

    method: str
    handler: Any
    view: Any = None

    @classmethod
    def of_view(cls, view: Any, method: str) -> Endpoint:
        actions = getattr(view, "action_map", None) or {}
        return cls(method, getattr(view, actions.get(method.lower(), method.lower()), None), view)

    @classmethod
    def of_callback(cls, callback: Any, method: str) -> Endpoint:
        view_class: Any = getattr(callback, "view_class", None) or getattr(callback, "cls", None)
        if not hasattr(view_class, "http_method_names"):
            return cls(method, callback)
        view = object.__new__(view_class)  # A project's __init__ is not for a check to run.
        vars(view).update(getattr(callback, "view_initkwargs", getattr(callback, "initkwargs", {})))
        if actions := getattr(callback, "actions", None):
            vars(view).update(action_map=actions, action=actions.get(method.lower()))
        return cls.of_view(view, method)

    @property
    def guard(self) -> Guard | None:
        """The first guard that a request meets."""
        around: Sequence[Guard] = ()
        if self.handler and not self.has_misplaced_mixin and self._view_options() is not None:
            on_view = placement.guards_on(*self._dispatches(), type(self.view))
            around = placement.guards_around(self.view, self.handler, on_view)
        return around[-1] if around else placement.handlers_guard(self.view, self.handler)

    @property
    def options(self) -> Options | None:
        """The options in effect, or ``None`` if this method is not guarded."""
        if (guard := self.guard) is None:
            return None
        options = guard.options(self._view_options())
        return options if self.method in options.methods else None

    @property
    def protection(self) -> str:
        if options := self.options:
            return "required" if options.required else "optional"
        is_deliberate = self.guard or self._view_options() is None
        return "exempt" if is_deliberate else "unprotected"

    @property
    def has_misplaced_mixin(self) -> bool:
        return placement.is_misplaced(type(self.view))

    def layers(self) -> Iterator[Any]:
        """The decorators and functions that a request passes through."""
        for function in (*self._dispatches(), *placement.with_delegates(self.view, self.handler)):
            yield from compat.layers(function)

    def _view_options(self) -> dict[str, Any] | None:
        try:
            return placement.view_options(self.view, self.handler)
        except AttributeError:  # A property that needs a request.
            return {}

    def _dispatches(self) -> list[Any]:
        return [vars(base).get("dispatch") for base in type(self.view).__mro__]


class Route(NamedTuple):
    path: str
    name: str  # With its namespaces, as reverse() takes it.
    view_name: str
    callback: Callable[..., Any]
    endpoint: Endpoint

    def layers(self) -> list[Any]:
        return [*compat.layers(self.callback), *self.endpoint.layers()]


def write_routes() -> list[Route]:
    """One for each URL pattern and each writing method that it accepts, in the URLconf's order."""
    if not getattr(settings, "ROOT_URLCONF", None):
        return []
    return list(filter(_is_accepted, _walk(get_resolver().url_patterns, "", "")))


def describe_retention(retention: timedelta) -> str:
    if retention == FOREVER:
        return "forever"
    seconds = retention.total_seconds()
    units = {"day": 86400, "hour": 3600, "minute": 60}
    unit = next((name for name, size in units.items() if seconds % size == 0), "second")
    count = seconds / units.get(unit, 1)
    return f"{count:.12g} {unit}{'' if count == 1 else 's'}"


def _walk(patterns: Iterable[object], prefix: str, namespaces: str) -> Iterator[Route]:
    for entry in patterns:
        if isinstance(entry, URLResolver):
            inner = f"{namespaces}{entry.namespace}:" if entry.namespace else namespaces
            yield from _walk(entry.url_patterns, prefix + str(entry.pattern), inner)
        elif isinstance(entry, URLPattern):  # Django's own checks report anything else.
            path = simplify_regex(prefix + str(entry.pattern)).replace("\\.", ".")
            name = namespaces + (entry.name or "")
            for method in WRITES:
                endpoint = Endpoint.of_callback(entry.callback, method)
                yield Route(path, name, entry.lookup_str, entry.callback, endpoint)


def _is_accepted(route: Route) -> bool:
    method, handler, view = route.endpoint
    if handler is None or (view is not None and method.lower() not in view.http_method_names):
        return False
    if getattr(handler, "__func__", None) is getattr(RedirectView, method.lower()):
        # All that it does is call get().
        return getattr(view.get, "__func__", None) is not RedirectView.get
    return all(compat.allows_method(layer, method) for layer in route.layers())
