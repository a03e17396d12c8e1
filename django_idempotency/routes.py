"""What guards each route, as the audit, the checks, OpenAPI and the test helper need to know."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, cast

from django.conf import settings
from django.contrib.admindocs.views import simplify_regex
from django.urls import URLPattern, URLResolver, get_resolver, get_urlconf
from django.views.generic import RedirectView

from django_idempotency import compat
from django_idempotency.http import placement
from django_idempotency.http.guard import Guard
from django_idempotency.http.placement import PROTECTION, Protection
from django_idempotency.options import Options

WRITES = ("POST", "PUT", "PATCH", "DELETE")


class Endpoint(NamedTuple):
    """What answers one method: a function view, or a class-based view and its handler."""

    method: str
    handler: Any
    view: Any = None
    operation: Any = None  # Of django-ninja, whose function is the handler.
    mounted: Protection | None = None  # What protect() says of this route.

    @classmethod
    def of_view(cls, view: Any, method: str) -> Endpoint:
        actions = getattr(view, "action_map", None) or {}
        handler = getattr(view, actions.get(method.lower(), method.lower()), None)
        return cls(method, handler, view, mounted=vars(view).get(PROTECTION))

    @classmethod
    def of_callback(cls, callback: Any, method: str) -> Endpoint:
        view_class: Any = getattr(callback, "view_class", None) or getattr(callback, "cls", None)
        mounted = getattr(callback, PROTECTION, None)
        for operation in compat.ninja.operations_of(callback):
            if method in operation.methods:
                return cls(method, operation.view_func, None, operation, mounted)
        if not hasattr(view_class, "http_method_names"):
            return cls(method, callback, mounted=mounted)
        view = object.__new__(view_class)  # A project's __init__ is not for a check to run.
        vars(view).update(getattr(callback, "view_initkwargs", getattr(callback, "initkwargs", {})))
        if actions := getattr(callback, "actions", None):
            vars(view).update(action_map=actions, action=actions.get(method.lower()))
        return cls.of_view(view, method)._replace(mounted=mounted)

    @property
    def guard(self) -> Guard | None:
        """The first guard that a request meets."""
        if self.operation:
            return next(iter(_own_guards(self.operation) or self._protecting()), None)
        around: Sequence[Guard] = ()
        if self.handler and not self.has_misplaced_mixin and self._view_options() is not None:
            on_view = placement.guards_on(*_dispatches(self.view), type(self.view))
            on_view += self._protecting()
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
        is_exempt = self.mounted and self.mounted.exempts(self.method)
        is_deliberate = is_exempt or self.guard or self._view_options() is None
        return "exempt" if is_deliberate else "unprotected"

    @property
    def has_misplaced_mixin(self) -> bool:
        return placement.is_misplaced(type(self.view))

    def _protecting(self) -> list[Guard]:
        """The guard of protect(), if it can go after this view's authentication."""
        fits = can_protect(self.operation) if self.operation else hasattr(self.view, "initial")
        if fits and self.mounted and not self.mounted.exempts(self.method):
            return [self.mounted.guard]
        return []

    def _view_options(self) -> dict[str, Any] | None:
        try:
            return placement.view_options(self.view, self.handler)
        except AttributeError:  # A property that needs a request.
            return {}


class Route(NamedTuple):
    path: str
    name: str  # With its namespaces, as reverse() takes it.
    view_name: str
    callback: Callable[..., Any]
    endpoint: Endpoint

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in (self.name, self.path, self.view_name))

    def layers(self) -> list[Any]:
        """The decorators and functions that a request passes through."""
        view, handler = self.endpoint.view, self.endpoint.handler
        functions = self.callback, *_dispatches(view), *placement.with_delegates(view, handler)
        return [layer for each in functions for layer in compat.decorators.layers(each)]


def write_routes(patterns: Iterable[object] | None = None) -> list[Route]:
    """One for each URL pattern and each writing method that it accepts, in the URLconf's order."""
    if patterns is None:
        urlconf = get_urlconf() or getattr(settings, "ROOT_URLCONF", None)
        patterns = get_resolver(urlconf).url_patterns if urlconf else ()
    return list(filter(_is_accepted, _walk(patterns, "", "")))


def path_of(prefix: str, entry: URLPattern) -> str:
    return simplify_regex(prefix + str(entry.pattern)).replace("\\.", ".")


def can_protect(operation: Any) -> bool:
    """Not a django-ninja operation that has a guard, or that streams and so works too late."""
    return not (_own_guards(operation) or getattr(operation, "stream_format", None))


def _own_guards(operation: Any) -> list[Guard]:
    return placement.guards_on(operation.run, operation.view_func)


def _dispatches(view: object) -> list[Any]:
    return [vars(base).get("dispatch") for base in type(view).__mro__]


def _walk(patterns: Iterable[object], prefix: str, namespaces: str) -> Iterator[Route]:
    served: list[Any] = []
    for entry in patterns:
        if isinstance(entry, URLResolver):
            inner = f"{namespaces}{entry.namespace}:" if entry.namespace else namespaces
            yield from _walk(entry.url_patterns, prefix + str(entry.pattern), inner)
        elif isinstance(entry, URLPattern):  # Django's own checks report anything else.
            view_name, methods, callback = entry.lookup_str, list(WRITES), entry.callback
            if operations := compat.ninja.operations_of(callback):
                # django-ninja repeats a path's pattern for each of its operations, in order.
                operation = operations[served.count(operations) % len(operations)]
                served.append(operations)
                view_name = f"{operation.view_func.__module__}.{operation.view_func.__qualname__}"
                methods = [method for method in WRITES if method in operation.methods]
            elif view_name.endswith(".WrappedAPIView"):  # DRF gives that name to every @api_view.
                view_name = view_name.replace("WrappedAPIView", cast(Any, callback).cls.__name__)
            elif compat.ninja.is_own_page(callback):
                methods = []
            path, name = path_of(prefix, entry), namespaces + (entry.name or "")
            for method in methods:
                yield Route(path, name, view_name, callback, Endpoint.of_callback(callback, method))


def _is_accepted(route: Route) -> bool:
    method, handler, view, *_ = route.endpoint
    if handler is None or (view is not None and method.lower() not in view.http_method_names):
        return False
    if getattr(handler, "__func__", None) is getattr(RedirectView, method.lower()):
        # All that it does is call get().
        return getattr(view.get, "__func__", None) is not RedirectView.get
    return all(compat.decorators.allows_method(layer, method) for layer in route.layers())
