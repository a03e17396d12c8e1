"""Checks of how the rest of the project is set up: databases, tenants and CORS."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage
from django.db import connections, router

from django_idempotency.checks.messages import SETTING, message
from django_idempotency.checks.options import guarded_routes
from django_idempotency.databases import key_model
from django_idempotency.forms import FormGuard
from django_idempotency.http.responses import EXPIRES_HEADER, REPLAYED_HEADER
from django_idempotency.options import get_settings
from django_idempotency.routes import Route


def check_sqlite() -> Iterator[CheckMessage]:
    for alias, database in connections.settings.items():
        mode = str(database["OPTIONS"].get("transaction_mode")).upper()
        if (
            database["ATOMIC_REQUESTS"]
            and connections[alias].vendor == "sqlite"
            and mode not in ("IMMEDIATE", "EXCLUSIVE")
            and router.allow_migrate_model(alias, key_model())
        ):
            yield message(
                "W001",
                f"The SQLite database {alias!r} has ATOMIC_REQUESTS, so requests that overlap "
                "will find it locked and not wait.",
            )


def check_routers(routes: list[Route]) -> Iterator[CheckMessage]:
    usual = get_settings().options.database
    named = [options.database for _, options in guarded_routes(routes)]
    if not router.routers or any(map(callable, [usual, *named])):
        return  # The project chooses its databases by hand, or for each request.
    home, apps_by_alias = usual, defaultdict(set)
    for model in apps.get_models():
        with suppress(Exception):  # A router may need a current request or tenant.
            if model is key_model():
                home = home or router.db_for_write(model)
            # Sessions and users often have a database of their own, and an unmanaged model is
            # often only read. Neither is a sign of a mistake.
            elif model._meta.managed and not model.__module__.startswith(
                ("django.", "django_idempotency.")
            ):
                apps_by_alias[router.db_for_write(model)].add(model._meta.app_label)
    for alias, labels in apps_by_alias.items():
        if home and alias != home and alias not in named:
            yield message(
                "W008",
                f"A router sends writes of {', '.join(sorted(labels))} to {alias!r}, and keys go "
                f"to {home!r}. They cannot commit together, so a retry may repeat those writes, or "
                "replay a success without them.",
            )


def check_tenants() -> Iterator[CheckMessage]:
    if apps.is_installed("django_tenants") and isinstance(get_settings().namespace, str):
        text = (
            "django-tenants is installed, and NAMESPACE is the same for all tenants. One that "
            "uses the same key as another gets the other's result, and its own work does not run."
        )
        yield message("W007", text, SETTING)


def check_cors(routes: list[Route]) -> Iterator[CheckMessage]:
    if not apps.is_installed("corsheaders") and not any(
        path.startswith("corsheaders.") for path in settings.MIDDLEWARE
    ):
        return
    from corsheaders.conf import conf

    def is_listed(header: str, listed: Iterable[object]) -> bool:
        names = {str(name).lower() for name in listed or ()}
        # A browser takes "*" as a wildcard only if the request has no credentials.
        return header.lower() in names or ("*" in names and not conf.CORS_ALLOW_CREDENTIALS)

    guarded = list(guarded_routes(routes))
    # Leave out webhooks and HTML forms: CORS applies only to requests that a page's script makes.
    of_apis = [
        options
        for route, options in guarded
        if (guard := route.endpoint.guard) and guard.kind == "request"
        if not isinstance(guard, FormGuard)
    ]
    # If no guarded view is in sight, check the header that the setting names.
    for options in of_apis if guarded else [get_settings().options]:
        if options.header and not is_listed(options.header, conf.CORS_ALLOW_HEADERS):
            yield message("W002", f"Browsers on other origins may not send {options.header}.")
        for header in (REPLAYED_HEADER, EXPIRES_HEADER, "Retry-After"):
            if not is_listed(header, conf.CORS_EXPOSE_HEADERS):
                yield message("W003", f"Browsers on other origins may not read {header}.")
                break
