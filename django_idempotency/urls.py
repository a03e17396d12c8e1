"""``protect``: the entrance for a whole API, and for views that the project did not write."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial, wraps
from inspect import Parameter, signature
from typing import Any, TypeVar, Unpack

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.urls import URLPattern, URLResolver, path
from django.utils import translation

from django_idempotency import compat, routes
from django_idempotency.http import ninja, wrapping
from django_idempotency.http.placement import PROTECTION, Exempted, Protection, ProtectionGuard
from django_idempotency.options import ViewOptions, clean

__all__ = ["protect"]

T = TypeVar("T")


def protect(target: T, /, *, exempt: Collection[str] = (), **options: Unpack[ViewOptions]) -> T:
    """Guard every DRF view and django-ninja operation in an ``include()``, a list or one view.

    It gives the same kind of thing back. ``exempt`` has patterns for URL names, paths or views.
    """
    exempt = [exempt] if isinstance(exempt, str) else list(exempt)
    namespace = target[2] if isinstance(target, tuple) else None
    # The paths above protect() are not known yet, so exempt is matched when it is first needed.
    exempted = cache(lambda: _exempted(exempt, rebuilt, namespace) if exempt else {})
    guard = ProtectionGuard(clean(options, "protect()"), exempted)

    def rebuild(entries: Sequence[Any], prefix: str) -> Iterator[Any]:
        for entry in entries:
            if isinstance(entry, URLResolver):
                inner = list(rebuild(entry.url_patterns, prefix + str(entry.pattern)))
                names = entry.app_name, entry.namespace
                yield URLResolver(entry.pattern, inner, entry.default_kwargs, *names)
            elif isinstance(entry, URLPattern) and not hasattr(entry.callback, PROTECTION):
                view = _protected(entry.callback, Protection(guard, routes.path_of(prefix, entry)))
                yield URLPattern(entry.pattern, view, entry.default_args, entry.name)
            else:  # An inner protect() has already wrapped this view.
                yield entry

    rebuilt: Any = list(rebuild(_patterns_of(target), ""))
    if isinstance(target, tuple):
        return (rebuilt, *target[1:])  # type: ignore[return-value]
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


def _exempted(exempt: list[str], patterns: list[Any], namespace: str | None) -> Exempted:
    """A route may be named in full, as the audit prints it, or from ``protect()`` down."""
    with translation.override(settings.LANGUAGE_CODE):  # i18n_patterns() puts it in each path.
        found, whole = routes.write_routes(patterns), routes.write_routes()
    ours = {route.endpoint.mounted for route in found}
    found += [route._replace(name=f"{namespace}:{route.name}") for route in found if namespace]
    found += [route for route in whole if route.endpoint.mounted in ours]
    return {
        pattern: {(r.endpoint.mounted, r.endpoint.method) for r in found if r.matches(pattern)}
        for pattern in exempt
    }


def _protected(callback: Any, protection: Protection) -> Callable[..., Any]:
    """The same view, which now tells a hook after its authentication that it is mounted here.

    The hooks do nothing for a request that reaches the view by a route without ``protect()``.
    """

    @wraps(callback)
    def view(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        vars(request)[PROTECTION] = protection
        return callback(request, *args, **kwargs)

    attributes = vars(view)
    attributes[PROTECTION] = protection
    view_class: Any = attributes.get("cls")
    if hasattr(view_class, "initial"):
        compat.drf.around_initial(view_class, _drf_hook)
        # A schema generator makes an instance of its own from these.
        if any(p.kind is Parameter.VAR_KEYWORD for p in signature(view_class).parameters.values()):
            attributes["initkwargs"] = {**attributes["initkwargs"], PROTECTION: protection}
    if compat.ninja.hides_operations(callback):
        raise ImproperlyConfigured("protect() needs django-ninja 1.5 or later to guard anything.")
    for operation in filter(routes.can_protect, compat.ninja.operations_of(callback)):
        if compat.ninja.around_function(operation, _ninja_hook):
            is_exempt = partial(protection.exempts, operation.methods[0])
            ninja.prepare(protection.guard, operation, is_exempt)
    return markcoroutinefunction(view) if iscoroutinefunction(callback) else view


def _drf_hook(initial: Any, view: Any, request: Any, /, *args: Any, **kwargs: Any) -> Any:
    # Take the note away, so that a view which this one calls does not find it.
    protection = vars(compat.drf.django_request(request)).pop(PROTECTION, None)
    outcome = initial(request, *args, **kwargs)
    if protection and not protection.exempts(request.method):
        wrapping.guard_view(view, request, protection.guard)
    return outcome


def _ninja_hook(function: Any, request: HttpRequest, /, **kwargs: Any) -> Any:
    protection = vars(request).get(PROTECTION)
    if protection and not protection.exempts(request.method):
        serve = wrapping.aserve if iscoroutinefunction(function) else wrapping.serve
        return serve(protection.guard, function, None, False, request, **kwargs)
    return function(request, **kwargs)
