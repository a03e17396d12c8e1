"""Visiting every database that has one of our tables, as the purge and the relay do."""

from collections.abc import Callable
from typing import TypeVar

from django.db import Error, connections, router
from django.db.models import Model

from django_idempotency.core.reports import logger
from django_idempotency.databases import TABLES, Table, table_for, write_alias

T = TypeVar("T")


def on_each_database(model: type[Model], job: Callable[[Table], T], what: str) -> list[T]:
    """A database that fails does not stop the others. Its error is raised at the end."""
    outcomes, failure = [], None
    for alias in connections:
        try:
            if _may_write(alias, model):
                outcomes.append(job(table_for(alias)))
        except Error as error:
            logger.exception("Could not %s the database %r.", what, alias)
            failure = failure or error
    if failure:
        raise failure
    return outcomes


def _may_write(alias: str, model: type[Model]) -> bool:
    connection = connections[alias]
    return (
        connection.vendor in TABLES
        and not connection.settings_dict["TEST"]["MIRROR"]
        and (alias == write_alias() or router.allow_migrate_model(alias, model))
        and model._meta.db_table in connection.introspection.table_names()
        and not table_for(alias).is_read_only()
    )
