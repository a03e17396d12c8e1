"""Checks of the setting, and of each view's options."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from inspect import getattr_static

from asgiref.sync import iscoroutinefunction
from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from django_idempotency import compat
from django_idempotency.checks.messages import SETTING, message
from django_idempotency.databases import write_alias
from django_idempotency.options import Dotted, Options, get_settings
from django_idempotency.routes import Route


def check_setting() -> Iterator[CheckMessage]:
    options, namespace = get_settings().options, get_settings().namespace
    yield from _check_paths([*vars(options).values(), namespace], SETTING)
    yield from _check_alias(options, SETTING)


def check_routes(routes: list[Route]) -> Iterator[CheckMessage]:
    in_use = {route.view_name for route, _ in guarded_routes(routes)}
    for route in routes:
        try:
            if route.endpoint.has_misplaced_mixin:
                text = "IdempotencyMixin comes after the DRF base class, so every request fails."
                yield message("E006", text, route.view_name)
            elif options := route.endpoint.options:
                yield from _check_guarded(route, options)
            else:
                yield from _check_unguarded(route, route.view_name in in_use)
        except ImproperlyConfigured as error:
            yield message("E002", error, route.view_name)
        mounted = route.endpoint.mounted
        for pattern, found in mounted.guard.exempted().items() if mounted else ():
            if not found:
                yield message("E009", f"The exempt pattern {pattern!r} matches no route.")


def _check_guarded(route: Route, options: Options) -> Iterator[CheckMessage]:
    # Skip the options that come from the setting. A fault in one is reported once, for the
    # setting, and not again for every view.
    inherited = get_settings().options
    own = [value for name, value in vars(options).items() if value != getattr(inherited, name)]
    own += [getattr(route.endpoint.guard, name, None) for name in ("event_id", "verify")]
    yield from _check_paths(own, route.view_name)
    if options.database != inherited.database:
        yield from _check_alias(options, route.view_name)
    if options.resumable:
        yield from _check_resumable(route, options)


def _check_unguarded(route: Route, is_guarded_elsewhere: bool) -> Iterator[CheckMessage]:
    endpoint = route.endpoint
    if endpoint.mounted and endpoint.protection == "unprotected":
        text = (
            f"protect() has left {route.path} alone. It can put the key after authentication "
            "only in a DRF view, or a django-ninja operation that does not stream."
        )
        yield message("W009", text, route.view_name)
    has_options = isinstance(getattr_static(endpoint.view, "idempotency", None), dict)
    if has_options and not (endpoint.guard or is_guarded_elsewhere):
        text = "The view has idempotency options, but nothing guards it."
        yield message("W004", text, route.view_name)


def guarded_routes(routes: list[Route]) -> Iterator[tuple[Route, Options]]:
    for route in routes:
        with suppress(ImproperlyConfigured):  # Invalid options are reported as E002.
            if options := route.endpoint.options:
                yield route, options


def _check_paths(values: Iterable[object], where: str) -> Iterator[CheckMessage]:
    for value in values:
        if isinstance(value, Dotted):
            try:
                value.load()
            except ImproperlyConfigured as error:
                yield message("E003", error, where)


def _check_alias(options: Options, where: str) -> Iterator[CheckMessage]:
    if isinstance(options.database, str) and options.database not in connections:
        yield message("E004", f"There is no database {options.database!r}.", where)


def _check_resumable(route: Route, options: Options) -> Iterator[CheckMessage]:
    wrapped_in = set(filter(None, map(compat.decorators.atomic_alias, route.layers())))
    # A callable chooses the database for each request, so assume that it may choose one of these.
    if wrapped_in and (
        callable(options.database) or (options.database or write_alias()) in wrapped_in
    ):
        text = "The steps of this resumable view cannot commit inside transaction.atomic."
        yield message("E007", text, route.view_name)
    for alias, database in connections.settings.items():
        is_atomic = database["ATOMIC_REQUESTS"] and not compat.django.is_non_atomic(
            route.callback, alias
        )
        if is_atomic and iscoroutinefunction(route.callback):
            text = f"This async resumable view cannot run under the ATOMIC_REQUESTS of {alias!r}."
            yield message("E008", text, route.view_name)
