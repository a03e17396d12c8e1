"""Recovery as a part of the upkeep: each halfway operation goes to its declared handler."""

import time
from collections import defaultdict
from random import random

from django.utils import timezone

from django_idempotency.core.reports import logger
from django_idempotency.databases import Table
from django_idempotency.models import IdempotencyKey
from django_idempotency.options import get_settings
from django_idempotency.recovery.closing import try_to_close
from django_idempotency.recovery.declared import Declared, declared_for, tenant_of

NO_HANDLER = (
    "%d overdue halfway operation(s) in the database %r have no recovery handler that can run "
    "here, such as %r, key %r. Declare one, or close them with recover() or in the admin."
)
Queue = list[tuple[IdempotencyKey, Declared]]


def recover_overdue(table: Table, seconds: float) -> int:
    """Gives the number closed. Each handler gets a share of the time, and at least one key."""
    queues = _overdue_by_handler(table)
    end, closed = time.monotonic() + seconds, 0
    while queues:
        share_ends = time.monotonic() + (end - time.monotonic()) / len(queues)
        # Keys on which the handler has failed come last, in any order, so that none blocks another.
        queue = sorted(queues.pop(), key=lambda each: each[0].state == "recovering" and random())
        for key, declared in queue:
            closed += try_to_close(key, declared)
            if time.monotonic() > share_ends:
                break
    return closed


def _overdue_by_handler(table: Table) -> list[Queue]:
    queues, orphans, failure = defaultdict[str, Queue](list), [], None
    now, usual = timezone.now(), get_settings().options.recover_after
    for key in table.keys().filter(expires_at=None).order_by("created_at"):
        try:
            with tenant_of(key):
                declared = declared_for(key)
        except Exception as error:
            declared, failure = None, error
        if now - key.created_at < (declared.options.recover_after if declared else usual):
            continue
        if declared:
            queues[repr(declared.options.recover)].append((key, declared))
        else:
            orphans.append(key)
    if orphans:
        details = len(orphans), table.connection.alias, orphans[-1].endpoint, orphans[-1].key
        logger.warning(NO_HANDLER, *details, exc_info=failure)
    return list(queues.values())
