"""System checks. Their ids are public: projects list them in SILENCED_SYSTEM_CHECKS."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from inspect import getattr_static
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router

from django_idempotency import compat
from django_idempotency.databases import key_model, write_alias
from django_idempotency.formats import encryption
from django_idempotency.forms import FormGuard
from django_idempotency.http.responses import EXPIRES_HEADER, REPLAYED_HEADER
from django_idempotency.options import Dotted, Options, get_settings
from django_idempotency.routes import Route, describe_retention, write_routes

SETTING = "DJANGO_IDEMPOTENCY"
PURGE_TASK = "django_idempotency.tasks.purge_expired_keys"
SHORTEST_RETENTION = timedelta(days=3)

HINTS = {
    "E001": "Correct the setting. Its options are those of @idempotent, in upper case.",
    "E002": "Correct the view's options, which are those of @idempotent.",
    "E003": "Correct the path, or give the callable itself.",
    "E004": "Use an alias from DATABASES, or a callable that gives one.",
    "E005": "Install this package's extra 'encryption', or remove ENCRYPTION_KEYS.",
    "E006": "List it first, as in class InvoiceViewSet(IdempotencyMixin, ModelViewSet).",
    "E007": "Remove transaction.atomic: the view and each of its steps are atomic already.",
    "E008": "Put @transaction.non_atomic_requests(using=...) on the view, for that database.",
    "W001": 'Add "transaction_mode": "IMMEDIATE" to the OPTIONS of that database.',
    "W002": "Add it to CORS_ALLOW_HEADERS, beside corsheaders.defaults.default_headers.",
    "W003": f'Add "{REPLAYED_HEADER}", "{EXPIRES_HEADER}" and "Retry-After" to '
    "CORS_EXPOSE_HEADERS.",
    "W004": "Add IdempotencyMixin before the DRF base class, or @idempotent on the handler.",
    "W005": "Keep keys for three days or more, to outlast a queue paused for a long weekend.",
    "W006": f'Add the task "{PURGE_TASK}" to CELERY_BEAT_SCHEDULE. If cron or another scheduler '
    'runs it or "manage.py idempotency_purge", add "django_idempotency.W006" to '
    "SILENCED_SYSTEM_CHECKS.",
}


def check_configuration(**kwargs: Any) -> list[CheckMessage]:
    try:
        get_settings()
    except ImproperlyConfigured as error:
        return [_message("E001", error)]  # Every other check reads the setting.
    routes = write_routes()
    messages = list(_check_setting())
    for route in routes:
        messages += _check_route(route)
    return _distinct(
        [*messages, *_check_sqlite(), *_check_cors(routes), *_check_idle_options(routes)]
    )


def check_deployment(**kwargs: Any) -> list[CheckMessage]:
    messages = list(_check_retention())
    if not any(entry.get("task") == PURGE_TASK for entry in _beat_entries()):
        messages.append(_message("W006", "No purge of expired keys is seen to be scheduled."))
    return _distinct(messages)


def _check_setting() -> Iterator[CheckMessage]:
    options, namespace = get_settings().options, get_settings().namespace
    yield from _check_paths([*options, namespace], SETTING)
    yield from _check_alias(options, SETTING)
    try:
        encryption.ciphers()
    except ImproperlyConfigured as error:
        yield _message("E005", error, SETTING)


def _check_route(route: Route) -> Iterator[CheckMessage]:
    endpoint, where = route.endpoint, route.view_name
    if endpoint.has_misplaced_mixin:
        text = "IdempotencyMixin comes after the DRF base class, so the view refuses all requests."
        yield _message("E006", text, where)
        return
    try:
        options = endpoint.options
    except ImproperlyConfigured as error:
        yield _message("E002", error, where)
        return
    if options is None:
        return
    inherited = get_settings().options  # What is wrong with these is said once, of the setting.
    own = [value for value in options if value not in inherited]
    yield from _check_paths([*own, getattr(endpoint.guard, "event_id", None)], where)
    if options.database != inherited.database:
        yield from _check_alias(options, where)
    if options.resumable:
        yield from _check_resumable(route, options)


def _check_idle_options(routes: list[Route]) -> Iterator[CheckMessage]:
    in_use = {route.view_name for route, _ in _guarded(routes)}
    for route in routes:
        endpoint = route.endpoint
        given = getattr_static(endpoint.view, "idempotency", None)
        if isinstance(given, dict) and route.view_name not in in_use:
            with suppress(ImproperlyConfigured):  # E002 reports it.
                if endpoint.guard is None and not endpoint.has_misplaced_mixin:
                    text = "The view has idempotency options, but nothing guards it."
                    yield _message("W004", text, route.view_name)


def _check_paths(values: Iterable[object], where: str) -> Iterator[CheckMessage]:
    for value in values:
        if isinstance(value, Dotted):
            try:
                value.load()
            except ImproperlyConfigured as error:
                yield _message("E003", error, where)


def _check_alias(options: Options, where: str) -> Iterator[CheckMessage]:
    if isinstance(options.database, str) and options.database not in connections:
        yield _message("E004", f"There is no database {options.database!r}.", where)


def _check_resumable(route: Route, options: Options) -> Iterator[CheckMessage]:
    wrapped_in = set(filter(None, map(compat.atomic_alias, route.layers())))
    # A callable may choose any database.
    if wrapped_in and (
        callable(options.database) or (options.database or write_alias()) in wrapped_in
    ):
        text = "The steps of this resumable view cannot commit inside transaction.atomic."
        yield _message("E007", text, route.view_name)
    for alias, database in connections.settings.items():
        is_atomic = database["ATOMIC_REQUESTS"] and not compat.is_non_atomic(route.callback, alias)
        if is_atomic and iscoroutinefunction(route.callback):
            text = f"This async resumable view cannot run under the ATOMIC_REQUESTS of {alias!r}."
            yield _message("E008", text, route.view_name)


def _check_sqlite() -> Iterator[CheckMessage]:
    for alias, database in connections.settings.items():
        mode = str(database["OPTIONS"].get("transaction_mode")).upper()
        if (
            database["ATOMIC_REQUESTS"]
            and connections[alias].vendor == "sqlite"
            and mode not in ("IMMEDIATE", "EXCLUSIVE")
            and router.allow_migrate_model(alias, key_model())
        ):
            yield _message(
                "W001",
                f"The SQLite database {alias!r} has ATOMIC_REQUESTS, so requests that overlap "
                "will find it locked and not wait.",
            )


def _check_cors(routes: list[Route]) -> Iterator[CheckMessage]:
    if not apps.is_installed("corsheaders") and not any(
        path.startswith("corsheaders.") for path in settings.MIDDLEWARE
    ):
        return
    from corsheaders.conf import conf

    def is_listed(header: str, listed: Iterable[object]) -> bool:
        names = {str(name).lower() for name in listed or ()}
        # To a browser that sends credentials, "*" is only a name.
        return header.lower() in names or ("*" in names and not conf.CORS_ALLOW_CREDENTIALS)

    guarded = list(_guarded(routes))
    # Neither a webhook's sender nor an HTML form is subject to CORS.
    of_apis = [
        options
        for route, options in guarded
        if (guard := route.endpoint.guard) and guard.kind == "request"
        if not isinstance(guard, FormGuard)
    ]
    for options in of_apis if guarded else [get_settings().options]:
        if options.header and not is_listed(options.header, conf.CORS_ALLOW_HEADERS):
            yield _message("W002", f"Browsers on other origins may not send {options.header}.")
        for header in (REPLAYED_HEADER, EXPIRES_HEADER):
            if not is_listed(header, conf.CORS_EXPOSE_HEADERS):
                yield _message("W003", f"Browsers on other origins may not read {header}.")
                break


def _check_retention() -> Iterator[CheckMessage]:
    try:
        inherited = get_settings().options.retention
    except ImproperlyConfigured:
        return
    retentions = [(SETTING, inherited)] + [
        (route.view_name, options.retention)
        for route, options in _guarded(write_routes())
        if options.retention != inherited
    ]
    for where, retention in retentions:
        if retention < SHORTEST_RETENTION:
            text = f"A retry that comes after {describe_retention(retention)} will run again."
            yield _message("W005", text, where)


def _beat_entries() -> Iterator[dict[str, Any]]:
    yield from (getattr(settings, "CELERY_BEAT_SCHEDULE", None) or {}).values()
    if celery := sys.modules.get("celery"):
        yield from (celery.current_app.conf.beat_schedule or {}).values()


def _guarded(routes: list[Route]) -> Iterator[tuple[Route, Options]]:
    for route in routes:
        with suppress(ImproperlyConfigured):  # E002 reports it.
            if options := route.endpoint.options:
                yield route, options


def _message(code: str, text: object, where: str | None = None) -> CheckMessage:
    level = checks.Error if code.startswith("E") else checks.Warning
    return level(str(text), hint=HINTS[code], obj=where, id=f"django_idempotency.{code}")


def _distinct(messages: list[CheckMessage]) -> list[CheckMessage]:
    """A view has many routes and methods, and one message is enough."""
    return list({(message.id, message.obj, message.msg): message for message in messages}.values())
