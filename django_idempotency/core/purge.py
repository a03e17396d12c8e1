"""Deleting expired keys. Expiry does not depend on it: the purge only gives the space back."""

from typing import NamedTuple

from django.db import DatabaseError, Error, connections, router
from django.utils import timezone

from django_idempotency.core.reports import logger
from django_idempotency.databases import TABLES, Table, key_model, table_for, write_alias

# A purge that keeps losing races leaves the rest to its next run.
MAX_LOST_RACES = 3


class Purged(NamedTuple):
    deleted: int
    # Operations with committed steps that have not finished. They never expire.
    unfinished: int


def purge() -> Purged:
    """Purge every database that holds keys. One that fails does not stop the others."""
    deleted = unfinished = 0
    failure = None
    for alias in connections:
        try:
            if table := _table_to_purge(alias):
                deleted += _delete_expired(table)
                unfinished += _count_unfinished(table)
        except Error as error:
            logger.exception("Could not purge the database %r.", alias)
            failure = failure or error
    logger.info("Deleted %d expired idempotency keys.", deleted)
    if failure:
        raise failure
    return Purged(deleted, unfinished)


def _table_to_purge(alias: str) -> Table | None:
    connection, model = connections[alias], key_model()
    if connection.vendor not in TABLES or connection.settings_dict["TEST"]["MIRROR"]:
        return None
    if alias != write_alias() and not router.allow_migrate_model(alias, model):
        return None
    if model._meta.db_table not in connection.introspection.table_names():
        return None
    table = table_for(alias)
    return None if table.is_read_only() else table


def _delete_expired(table: Table) -> int:
    now, deleted = timezone.now(), 0
    for _ in range(MAX_LOST_RACES):
        try:
            for count in table.delete_expired(now):
                deleted += count
            break
        except DatabaseError as error:
            if not table.is_contention(error) or table.connection.in_atomic_block:
                raise
    return deleted


def _count_unfinished(table: Table) -> int:
    count = table.keys().filter(expires_at=None).count()
    if count:
        logger.warning(
            "%d operations in the database %r have committed steps and have not finished. "
            "Retry them, or delete them in the admin.",
            count,
            table.connection.alias,
        )
    return count
