"""Checks that run only with ``--deploy``: how long keys are kept, and what is scheduled."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage
from django.core.exceptions import ImproperlyConfigured

from django_idempotency.checks.messages import PURGE_TASK, RELAY_TASK, SETTING, message
from django_idempotency.checks.options import guarded_routes
from django_idempotency.options import describe_retention, get_settings
from django_idempotency.routes import write_routes

SHORTEST_RETENTION = timedelta(days=3)


def check_retention() -> Iterator[CheckMessage]:
    try:
        inherited = get_settings().options.retention
    except ImproperlyConfigured:
        return  # An invalid setting is reported as E001.
    retentions = [(SETTING, inherited)] + [
        (route.view_name, options.retention)
        for route, options in guarded_routes(write_routes())
        if options.retention != inherited
    ]
    for where, retention in retentions:
        if retention < SHORTEST_RETENTION:
            text = f"A retry that comes after {describe_retention(retention)} will run again."
            yield message("W005", text, where)


def check_purge() -> Iterator[CheckMessage]:
    if not _is_scheduled(PURGE_TASK):
        yield message("W006", "No purge of expired keys is seen to be scheduled.")


def check_relay() -> Iterator[CheckMessage]:
    # A project uses the outbox if it imports it. Its views are loaded by now, but not its tasks.
    for app in apps.get_app_configs():
        with suppress(ImportError):  # It has none, or they need a package that is not installed.
            import_module(f"{app.name}.tasks")
    is_used = "django_idempotency.outbox" in sys.modules
    if is_used and not _is_scheduled(RELAY_TASK):
        text = "No relay is seen to be scheduled, so a crash or a broker's outage strands messages."
        yield message("W010", text)


def _is_scheduled(task: str) -> bool:
    return any(entry.get("task") == task for entry in _beat_entries())


def _beat_entries() -> Iterator[dict[str, Any]]:
    yield from (getattr(settings, "CELERY_BEAT_SCHEDULE", None) or {}).values()
    # Celery is optional, so look at its app only if the project has imported it.
    if celery := sys.modules.get("celery"):
        yield from (celery.current_app.conf.beat_schedule or {}).values()
