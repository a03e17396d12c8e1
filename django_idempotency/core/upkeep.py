"""Visiting every database that has one of our tables, as the purge and the relay do."""

from collections.abc import Callable
from typing import TypeVar

from django.db import Error, connections
from django.db.models import Model

from django_idempotency.core.reports import logger
from django_idempotency.databases import Table, may_hold, table_for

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
    return (
        may_hold(alias, model)
        and model._meta.db_table in connections[alias].introspection.table_names()
        and not table_for(alias).is_read_only()
    )
