"""The one job to schedule: relay the outbox, recover halfway operations and purge expired keys."""

from functools import partial
from typing import NamedTuple

from django_idempotency.core.purge import delete_expired
from django_idempotency.core.reports import logger
from django_idempotency.core.upkeep import on_each_database, one_survey
from django_idempotency.databases import key_model
from django_idempotency.outbox.relay import relay

# About how long a part goes on. What it leaves waits for the next run, so that a backlog in one
# part does not hold up the others.
SECONDS = 15


class Done(NamedTuple):
    sent: int
    recovered: int
    deleted: int


def run() -> Done:
    """A part that fails does not stop the others. Its error is raised at the end."""
    # It imports our models, and Celery may import this module before Django is ready.
    from django_idempotency.recovery.overdue import recover_overdue

    on_keys = partial(on_each_database, key_model())
    parts = [
        lambda: relay(SECONDS).sent,
        lambda: sum(on_keys(partial(recover_overdue, seconds=SECONDS), "recover in")),
        lambda: sum(on_keys(partial(delete_expired, seconds=SECONDS), "purge")),
    ]
    counts, failures = [], []
    with one_survey():
        for part in parts:
            try:
                counts.append(part())
            except Exception as error:
                logger.exception("A part of the upkeep failed. The others still run.")
                failures.append(error)
    if failures:
        raise failures[0]
    return Done(*counts)
