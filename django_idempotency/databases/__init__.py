"""What differs between databases. All of the app's SQL is in this package."""

from __future__ import annotations

from typing import TYPE_CHECKING

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.utils.connection import ConnectionDoesNotExist
from django.utils.module_loading import import_string

if TYPE_CHECKING:
    from django_idempotency.databases.table import Table
    from django_idempotency.models import IdempotencyKey

# By path, as these import the model, and the package must load before the app registry does.
TABLES = {
    "mysql": "django_idempotency.databases.mysql.MySQLTable",
    "postgresql": "django_idempotency.databases.postgresql.PostgreSQLTable",
    "sqlite": "django_idempotency.databases.sqlite.SQLiteTable",
}


def key_model() -> type[IdempotencyKey]:
    model: type[IdempotencyKey] = apps.get_model("django_idempotency", "IdempotencyKey")
    return model


def write_alias() -> str:
    return router.db_for_write(key_model())


def table_for(alias: str) -> Table:
    """The key table as this thread's connection to ``alias`` sees it."""
    try:
        connection = connections[alias]
    except (ConnectionDoesNotExist, TypeError):
        raise ImproperlyConfigured(
            f"The idempotency option database must give an alias in DATABASES, not {alias!r}."
        ) from None
    table: Table | None = vars(connection).get("_idempotency_table")
    if table is None:
        if connection.vendor not in TABLES:
            raise ImproperlyConfigured(
                f"Idempotency keys need PostgreSQL, MariaDB, MySQL or SQLite; {alias!r} is "
                f"{connection.vendor}."
            )
        table = import_string(TABLES[connection.vendor])(connection)
        vars(connection)["_idempotency_table"] = table
    return table
