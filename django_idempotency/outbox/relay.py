"""Sending the messages that were not sent just after their commit."""

import math
import time
from collections import defaultdict
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.core.reports import logger
from django_idempotency.core.upkeep import on_each_database
from django_idempotency.databases import Table, message_model, table_for
from django_idempotency.formats import encryption
from django_idempotency.outbox import for_django, rows

BATCH = 100
# All in seconds. A batch is a transaction, and on SQLite other writers wait for it.
BATCH_TIME = 0.5
# A destination whose failures have taken this long is passed over for the rest of the run.
MOST_WASTED = 1
LONGEST_BACKOFF = 300


class Relayed(NamedTuple):
    sent: int
    waiting: int


def relay(seconds: float | None = None) -> Relayed:
    """Send what is due, on every database that has an outbox, for about this long on each."""
    job = partial(_relay, math.inf if seconds is None else seconds)
    counts = on_each_database(message_model(), job, "relay the outbox of")
    return Relayed(sum(each.sent for each in counts), sum(each.waiting for each in counts))


def send_now(messages: QuerySet[Any]) -> int:
    """Send these messages whether or not they are due, and return how many were sent."""
    ids, table = list(messages.values_list("id", flat=True)), table_for(messages.db)
    _outbox(table).filter(id__in=ids).update(next_attempt_at=timezone.now())
    return _send_due(table, _outbox(table).filter(id__in=ids), math.inf)


def _relay(seconds: float, table: Table) -> Relayed:
    if not _outbox(table).exists():
        return Relayed(0, 0)
    sent, alias = _send_due(table, _outbox(table), seconds), table.connection.alias
    if waiting := _outbox(table).count():
        logger.warning("%d message(s) waiting in the outbox of the database %r.", waiting, alias)
    return Relayed(sent, waiting)


def _send_due(table: Table, messages: QuerySet[Any], seconds: float) -> int:
    due = messages.filter(next_attempt_at__lte=timezone.now()).order_by("next_attempt_at")
    alias, rest, total, end = table.connection.alias, due, 0, time.monotonic() + seconds
    wasted, brokers = defaultdict[str, float](float), dict[Any, Any]()
    try:
        while time.monotonic() < end:
            down = [queue for queue, lost in wasted.items() if lost > MOST_WASTED]
            # The row locks keep a second relay off these messages, and end if this one dies.
            with table.locking(rest.exclude(queue__in=down), BATCH) as batch:
                sent, deadline = [], time.monotonic() + BATCH_TIME
                for row in batch:
                    started = time.monotonic()
                    log = logger.debug if row.queue in wasted else logger.exception
                    if rows.attempt(alias, row, partial(_send, alias, row, brokers), log):
                        sent.append(row.id)
                    else:
                        _put_off(table, row)
                        wasted[row.queue] += time.monotonic() - started
                    if time.monotonic() > deadline:
                        break
                total += _delete(table, sent)
            if not batch:
                break
            rest = due.filter(next_attempt_at__gte=row.next_attempt_at)  # Do not scan again.
    finally:
        for broker in brokers.values():
            broker.close()
    return total


def _delete(table: Table, ids: list[Any]) -> int:
    # Given several ids, InnoDB may scan the table, and deadlock on rows that another relay holds.
    groups = [[each] for each in ids] if table.connection.vendor == "mysql" or not ids else [ids]
    return sum(compat.django.delete_rows(_outbox(table).filter(id__in=group)) for group in groups)


def _put_off(table: Table, row: Any) -> None:
    later = timezone.now() + timedelta(seconds=min(2**row.attempts, LONGEST_BACKOFF))
    failure = {"attempts": row.attempts, "last_error": row.last_error}
    _outbox(table).filter(id=row.id).update(next_attempt_at=later, **failure)


def _send(alias: str, row: Any, brokers: dict[Any, Any]) -> None:
    payload = encryption.unseal(row.payload, row.id.bytes)
    if row.queue == for_django.QUEUE:
        with transaction.atomic(using=alias):  # If a query of its fails, the batch must go on.
            return for_django.send(payload)
    from django_idempotency.outbox import for_celery  # Celery is optional.

    if row.queue.startswith("celery:"):
        for_celery.send(row, payload, brokers)
    elif row.queue == "celery":
        with transaction.atomic(using=alias):
            for_celery.call(alias, payload)
    else:
        raise LookupError(f"The queue {row.queue!r} is unknown. A later release may have used it.")


def _outbox(table: Table) -> QuerySet[Any]:
    return message_model()._base_manager.using(table.connection.alias)
