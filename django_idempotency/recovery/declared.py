"""Finding the handler that code declares for a halfway operation, and the tenant to run it in.

A row never names its handler. It gets that of the view, function or task which a retry would
reach. So a handler may be a lambda, be renamed, or be declared after the operation stopped.
"""

import re
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import Resolver404, resolve
from django.utils import translation

from django_idempotency.calls.guard import RECOVERABLE
from django_idempotency.formats import fingerprints, journal
from django_idempotency.identity import current_namespace, current_schema, printable
from django_idempotency.models import IdempotencyKey
from django_idempotency.options import CallOptions, Options, defaults
from django_idempotency.routes import Endpoint, write_routes


class Declared(NamedTuple):
    options: Options
    view: Any = None


def declared_for(key: IdempotencyKey) -> Declared | None:
    """``None`` if there is no handler that may run here."""
    with tenant_of(key):
        if not ran_here(key):
            return None
        return _of_call(key.endpoint) if key.kind == "call" else _of_view(key)


def ran_here(key: IdempotencyKey) -> bool:
    """Another tenant's steps name rows by ids that would find this tenant's."""
    # Earlier releases noted no schema. Unless the namespace is one, their tenant is unknown.
    schema = journal.notes(key.steps, key.id).get("schema", key.namespace)
    return key.namespace == printable(current_namespace()) and current_schema() in ("", schema)


def tenant_of(key: IdempotencyKey) -> AbstractContextManager[object]:
    """With django-tenants, enter the schema in which the operation ran."""
    noted = journal.notes(key.steps, key.id).get("schema")
    if not current_schema() or (schema := noted or key.namespace) == current_schema():
        return nullcontext()
    tenants = apps.get_model(getattr(settings, "TENANT_MODEL"))._base_manager  # noqa: B009
    tenant = tenants.filter(schema_name=schema).first()
    if tenant is None and noted:
        raise ImproperlyConfigured(f"No tenant has the schema {schema!r} any more.")
    return tenant or nullcontext()


def _of_view(key: IdempotencyKey) -> Declared | None:
    notes, (method, path) = journal.notes(key.steps, key.id), key.endpoint.split(" ", 1)
    if key.kind == "event":
        path = path.partition(" (")[0]  # Its source follows in brackets.
    path, urlconf = notes.get("path", path), notes.get("urlconf")
    # The subfolder middleware of django-tenants makes a URLconf for each tenant, with a prefix.
    prefix = getattr(settings, "TENANT_SUBFOLDER_PREFIX", "").strip("/ ")
    if prefix and (inner := re.sub(f"^/{re.escape(prefix)}/[^/]+", "", path)) != path:
        path, urlconf = inner, urlconf and urlconf.partition("_tenant_")[0]
    if urlconf and urlconf not in sys.modules and urlconf not in _urlconfs_in_settings():
        return None  # Nothing is imported because a row names it.
    found = _at(urlconf or settings.ROOT_URLCONF, method, path, key.kind)
    mark = bytes(key.fingerprint or b"").removeprefix(fingerprints.RECOVERING)
    if found and (len(mark) == fingerprints.DIGEST_BYTES or mark[:1] != fingerprints.FORMAT_3):
        # An earlier release stored it, with no note of its URLconf. Don't guess between two.
        loaded = filter(_is_urlconf, list(sys.modules.values()))
        for other in filter(None, [*loaded, *_urlconfs_in_settings()]):
            rival = _at(other, method, path, key.kind)
            if rival and rival.options.recover != found.options.recover:
                return None
    return found if found and found.options.recover else None


def _at(urlconf: Any, method: str, path: str, kind: str) -> Declared | None:
    """What the view at this path declares, if it guards operations of this kind."""
    try:
        with translation.override(translation.get_language_from_path(path)):
            endpoint = Endpoint.of_callback(resolve(path, urlconf).func, method)
    except Resolver404:
        return None
    guard, options = endpoint.guard, endpoint.options
    return Declared(options, endpoint.view) if guard and guard.kind == kind and options else None


def _is_urlconf(module: object) -> bool:
    # The name is not enough: DRF has a submodule called urlpatterns.
    return isinstance(getattr(module, "__dict__", {}).get("urlpatterns"), list | tuple)


def _urlconfs_in_settings() -> list[object]:
    of_types = [each.get("URLCONF") for each in getattr(settings, "TENANT_TYPES", {}).values()]
    return [settings.ROOT_URLCONF, getattr(settings, "PUBLIC_SCHEMA_URLCONF", None), *of_types]


def _of_call(name: str) -> Declared | None:
    _import_project()
    found = [each.options for each in list(RECOVERABLE) if printable(each.name) == name]
    if any(each["recover"] != found[0]["recover"] for each in found):
        raise ImproperlyConfigured(
            f"Several functions are named {name!r}, and declare different recovery handlers. "
            "Give each a name option of its own."
        )
    return Declared(defaults(CallOptions).replace(**found[0])) if found else None


@cache
def _import_project() -> None:
    """A function declares its handler when it is imported, and a cron job has imported little."""
    write_routes()
    for app in apps.get_app_configs():
        with suppress(ImportError):  # It has none, or they need a package that is not installed.
            import_module(f"{app.name}.tasks")
    if celery := sys.modules.get("celery"):
        for module in (*celery.current_app.conf.imports, *celery.current_app.conf.include):
            import_module(module)
        celery.current_app.finalize()  # Celery puts off making its tasks.
