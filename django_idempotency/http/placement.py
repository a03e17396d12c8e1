"""The one rule for which guard and options a view gets.

A guard is put either on a handler, by a decorator, or on a whole view, by the mixin, a decorator
on ``dispatch`` or ``protect()``. Requests follow this rule, and ``routes`` asks it about them.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from django.views import View

from django_idempotency import compat
from django_idempotency.http.guard import Guard
from django_idempotency.options import Options, clean

# The attribute by which a function, a decorator or the mixin says that it brings a guard.
GUARD = "idempotency_guard"
# The one by which protect() marks a route's view, and each request that comes by that route.
PROTECTION = "idempotency_protection"

# The frameworks' own handlers that do nothing but call another, which may be the guarded one.
DRF_DELEGATES = {"post": "create", "put": "update", "patch": "partial_update", "delete": "destroy"}
DELEGATES = {
    "rest_framework.generics": DRF_DELEGATES,
    "rest_framework.mixins": {"partial_update": "update"},
    "django.views.generic.edit": {"put": "post"},
}


class ProtectionGuard(Guard):
    """The guard of ``protect()``. Unlike a decorator's, its options go under the view's own."""

    def __init__(self, defaults: dict[str, Any], exempted: Callable[[], "Exempted"]) -> None:
        super().__init__({})
        self.defaults, self.exempted, self.gives_way = defaults, exempted, True

    def options(self, of_view: dict[str, Any] | None) -> Options:
        return super().options(self.defaults | (of_view or {}))


class Protection(NamedTuple):
    """What ``protect()`` has put on a route."""

    guard: ProtectionGuard
    path: str  # From protect() down. It tells this route from the guard's others.

    def exempts(self, method: str | None) -> bool:
        return any((self, method) in found for found in self.guard.exempted().values())


# For each exempt pattern, the routes and methods that it matches.
Exempted = dict[str, set[tuple[Protection | None, str]]]


def guards_around(view: object, handler: Any, on_view: Sequence[Guard]) -> Sequence[Guard]:
    """Which of the guards on a whole view go around this handler. The last one goes outermost.

    Those with options of their own always do. One without gives way to any other guard.
    """
    if particular := [guard for guard in on_view if not guard.gives_way]:
        return particular
    own = [guard for guard in on_view if not isinstance(guard, ProtectionGuard)]
    return () if handlers_guard(view, handler) else (own or on_view)[-1:]


def handlers_guard(view: object, handler: Any) -> Guard | None:
    """The guard of a decorator on the handler, or on one that it passes the request on to."""
    return next(iter(guards_on(*with_delegates(view, handler))), None)


def guards_on(*functions: Any) -> list[Guard]:
    layers = (layer for function in functions for layer in compat.decorators.layers(function))
    return [guard for layer in layers if (guard := getattr(layer, GUARD, None))]


def with_delegates(view: object, handler: Any) -> list[Any]:
    """The handler, then each one that the framework's own handlers pass the request on to."""
    handlers = []
    while handler is not None:
        handlers.append(handler)
        delegates = DELEGATES.get(getattr(handler, "__module__", ""))
        handler = delegates and getattr(view, delegates.get(handler.__name__, ""), None)
    return handlers


def is_misplaced(view_class: type) -> bool:
    """Whether the mixin comes after the view's base class, which would never call it."""
    bases = view_class.__mro__
    unreached = bases[bases.index(View) :] if View in bases else ()
    return any(GUARD in vars(base) for base in unreached)


def view_options(view: Any, handler: object) -> dict[str, Any] | None:
    """A class-based view's ``idempotency``, with its action's on top. ``None`` means exempt."""
    of_class = getattr(type(view), "idempotency", None)
    # Only a router copies an @action's options to the view, so read them from the handler.
    of_action = getattr(handler, "kwargs", {}).get("idempotency")
    # A default for getattr() would hide a property's AttributeError, and its options with it.
    own = view.idempotency if isinstance(of_class, property) else getattr(view, "idempotency", None)
    merged: dict[str, Any] | None = {}
    for given in (of_class, of_action, None if own is of_class else own):
        if given is False:
            merged = None
        elif given is not None and not isinstance(given, property):
            merged = (merged or {}) | clean_attribute(given, type(view))
    return merged


def clean_attribute(given: object, owner: type) -> dict[str, Any]:
    if given is None or isinstance(given, bool | property):
        return {}
    return clean(given, f"{owner.__qualname__}.idempotency")
