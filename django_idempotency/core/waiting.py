"""Trying a key again while it is busy, for as long as the claim is willing to ``wait``."""

import time
from contextlib import nullcontext
from datetime import timedelta

from django_idempotency.databases import Table
from django_idempotency.databases.answers import Busy, Finished, Taken
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.identity import Claim

# Longer than a batch of the purge holds an expired row.
PURGE_PATIENCE = timedelta(seconds=0.5)
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.2


def take_or_refuse(claim: Claim, table: Table) -> Taken | Finished:
    started, patience, pause = time.monotonic(), claim.wait, FIRST_PAUSE
    has_changed_connection = False
    while isinstance(answer := table.take(claim), Busy):
        if answer.is_expired:
            patience = max(patience, PURGE_PATIENCE)
        remaining = patience.total_seconds() - (time.monotonic() - started)
        if remaining <= 0:
            raise KeyInFlight
        # If others are queueing for a pooled connection, sleep without one.
        is_lent = table.is_connection_wanted()
        with table.connection_lent(claim) if is_lent else nullcontext():
            time.sleep(min(pause, remaining))
        has_changed_connection |= is_lent
        pause = min(2 * pause, LONGEST_PAUSE)
    if isinstance(answer, Taken) and has_changed_connection:
        # The work must not run here: this connection lacks whatever the request had locked.
        table.connection.needs_rollback = True
        answer.block.__exit__(None, None, None)
        raise KeyInFlight
    return answer
