"""What differs between databases. All of the app's SQL is here or in its migrations."""

from django.core.exceptions import ImproperlyConfigured
from django.db import connections, router
from django.db.models import Model
from django.utils.connection import ConnectionDoesNotExist

from django_idempotency.databases.mysql import MySQLTable
from django_idempotency.databases.postgresql import PostgreSQLTable
from django_idempotency.databases.sqlite import SQLiteTable
from django_idempotency.databases.table import Table, key_model, message_model

__all__ = ["TABLES", "Table", "key_model", "may_hold", "message_model", "table_for", "write_alias"]

TABLES = {"mysql": MySQLTable, "postgresql": PostgreSQLTable, "sqlite": SQLiteTable}


def write_alias() -> str:
    return router.db_for_write(key_model())


def may_hold(alias: str, model: type[Model]) -> bool:
    """Whether the settings let this database have the model's table. It does not connect."""
    return (
        connections[alias].vendor in TABLES
        and not connections.settings[alias]["TEST"]["MIRROR"]  # That is how a replica is declared.
        and (alias == write_alias() or router.allow_migrate_model(alias, model))
    )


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
        table = vars(connection)["_idempotency_table"] = TABLES[connection.vendor](connection)
    return table
