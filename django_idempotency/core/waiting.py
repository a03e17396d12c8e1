"""Trying a key again while it is busy, for as long as the claim is willing to ``wait``."""

import time
from datetime import timedelta

from django.utils import timezone

from django_idempotency.databases import Table
from django_idempotency.databases.answers import Busy, Finished, Taken
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.identity import Claim

# Longer than a batch of the purge holds an expired row.
PURGE_PATIENCE = timedelta(seconds=0.5)
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.2


def take_or_refuse(claim: Claim, table: Table) -> Taken | Finished:
    started, patience, pause = time.monotonic(), claim.wait, FIRST_PAUSE
    may_run = True
    answer = table.take(claim)
    while isinstance(answer, Busy):
        if answer.is_expired:
            patience = max(patience, PURGE_PATIENCE)
        remaining = patience.total_seconds() - (time.monotonic() - started)
        if remaining <= 0:
            raise KeyInFlight
        if may_run and not table.is_connection_wanted():
            time.sleep(min(pause, remaining))
            answer = table.take(claim)
        else:
            # Others are queueing for a pooled connection, so sleep without one. The next lacks
            # whatever this request had set or locked, so from now on it may only get a replay.
            may_run = False
            with table.connection_lent(claim):
                time.sleep(min(pause, remaining))
            if (row := table.look_again(claim, None)) and row.is_finished(timezone.now()):
                answer = Finished(row)
        pause = min(2 * pause, LONGEST_PAUSE)
    return answer
