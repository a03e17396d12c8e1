"""Sending the messages that were not sent just after their commit."""

import math
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.utils import timezone

from django_idempotency.core.reports import logger
from django_idempotency.core.upkeep import on_each_database
from django_idempotency.databases import Table, message_model
from django_idempotency.outbox.sending import send

BATCH = 100
# All in seconds. A batch is a transaction, and on SQLite other writers wait five seconds for it.
BATCH_TIME, PATIENCE = 0.5, 4
# A queue whose failures have taken this long is down. Its other messages wait for the next run.
MOST_WASTED = 10
LONGEST_BACKOFF = 300


class Relayed(NamedTuple):
    sent: int
    waiting: int


def relay(seconds: float | None = None) -> Relayed:
    """Send what is due, on every database that has an outbox, for about this long at most."""
    end = time.monotonic() + (math.inf if seconds is None else seconds)
    counts = on_each_database(message_model(), partial(_relay, end), "relay the outbox of")
    return Relayed(sum(each.sent for each in counts), sum(each.waiting for each in counts))


def send_now(messages: QuerySet[Any]) -> int:
    """Send these messages whether or not they are due, and return how many were sent."""
    return sum(send(each, messages.db, lambda: PATIENCE) for each in messages.defer(None))


def _relay(end: float, table: Table) -> Relayed:
    alias = table.connection.alias
    messages = message_model()._base_manager.using(alias)
    due = messages.filter(next_attempt_at__lte=timezone.now()).order_by("next_attempt_at")
    sent, wasted, is_done = 0, defaultdict[str, float](float), False
    while not is_done and time.monotonic() < end:
        down = [queue for queue, seconds in wasted.items() if seconds > MOST_WASTED]
        # The row locks keep a second relay off these messages, and end if this one dies.
        with table.locking(due.exclude(queue__in=down), BATCH) as batch:
            is_done, deadline = not batch, time.monotonic() + BATCH_TIME
            for message in batch:
                started = time.monotonic()
                backoff = min(2 ** (message.attempts + 1), LONGEST_BACKOFF)
                later = timezone.now() + timedelta(seconds=backoff)
                if send(message, alias, lambda: PATIENCE, next_attempt_at=later):
                    sent += 1
                else:
                    wasted[message.queue] += time.monotonic() - started
                if time.monotonic() > deadline:
                    break
    if waiting := messages.count():
        logger.warning("%d message(s) waiting in the outbox of the database %r.", waiting, alias)
    return Relayed(sent, waiting)
