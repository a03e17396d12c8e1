"""The promise: an operation commits its writes together with its result, or leaves nothing."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from django.db import transaction
from django.utils import timezone

from django_idempotency.core import reports
from django_idempotency.core.lock import Claim, Contention, Lock
from django_idempotency.core.operation import Operation
from django_idempotency.databases import table_for
from django_idempotency.databases.rows import Held, ReadOnly, Row
from django_idempotency.exceptions import KeyInFlight, KeyReentered, KeyReused, Refusal
from django_idempotency.formats import encryption

if TYPE_CHECKING:
    from django_idempotency.databases.table import Table

T = TypeVar("T")

# Longer than a batch of the purge holds an expired row.
PURGE_PATIENCE = timedelta(seconds=0.5)
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.2


class Result(NamedTuple):
    """What is kept for the retries."""

    payload: bytes
    status: int | None = None


class Outcome(NamedTuple, Generic[T]):
    value: T
    expires_at: datetime | None  # None if nothing was kept.


# Gives what the caller gets, and what to keep. Keeping None rolls back and frees the key.
Work = Callable[[Operation], tuple[T, Result | None]]
Replay = Callable[[Result], T]


def run(claim: Claim, work: Work[T], replay: Replay[T]) -> Outcome[T]:
    """Do the work once for this key, replay its result, or raise a ``Refusal``."""
    table = table_for(claim.database)
    if claim.identity.id in table.held:
        raise KeyReentered(
            f"The key {claim.identity.key!r} is held by a caller of {claim.identity.endpoint}. "
            "Give the inner operation a key of its own."
        )
    encryption.ciphers()  # If these cannot be made, find out before the work.
    try:
        return _keep_trying(claim, table, work, replay)
    except Refusal as error:
        reports.refused(claim.identity, error)
        error.add_note(f"In {claim.identity.endpoint!r}, with the key {claim.identity.key!r}.")
        if isinstance(error, KeyInFlight) and table.serializable and claim.in_request_transaction:
            transaction.set_rollback(True, using=claim.database)
        raise


def _attempt(claim: Claim, registered: Row | None, work: Work[T], replay: Replay[T]) -> Outcome[T]:
    # 1. Registered. A finished row is replayed with no lock, no transaction and no write.
    row = registered
    if row is None or not row.is_finished(timezone.now()):
        # 2. Lock. The row lock is the claim: no lease and no timer, so a live worker keeps its
        # key however slow it is, and a dead one frees it when its connection closes.
        with Lock(claim, registered=row is not None) as lock:
            row = lock.row
            if not row.is_finished(timezone.now()):
                # 3. Run, write the result to the row, and commit once.
                return _run(claim, lock, work)
    return _replay(claim, row, replay)


def _replay(claim: Claim, row: Row, replay: Replay[T]) -> Outcome[T]:
    _require_same_payload(claim, row)
    assert row.result is not None
    value = replay(Result(encryption.unseal(row.result, claim.identity.id.bytes), row.status))
    reports.replayed(claim.identity)
    return Outcome(value, row.expires_at)


def _run(claim: Claim, lock: Lock, work: Work[T]) -> Outcome[T]:
    if lock.row.is_halfway():
        _require_same_payload(claim, lock.row)
    with Operation(claim.resumable, lock) as operation:
        value, result = work(operation)
    if lock.is_lost:  # A step said so, and the work went on regardless.
        raise KeyInFlight
    if result is None or not lock.can_commit():
        return Outcome(value, None)
    lock.finish(result.status, encryption.seal(result.payload, claim.identity.id.bytes))
    lock.table.connection.on_commit(partial(reports.completed, claim.identity))
    return Outcome(value, lock.row.expires_at)


def _keep_trying(claim: Claim, table: Table, work: Work[T], replay: Replay[T]) -> Outcome[T]:
    started, patience, pause = time.monotonic(), claim.wait, FIRST_PAUSE
    while True:
        before = None
        try:
            before = _register(claim, table)
            return _attempt(claim, before, work, replay)
        except Held as held:
            after = _after_losing(claim, table, held)
        now = timezone.now()
        if after and after.is_finished(now):
            return _replay(claim, after, replay)
        if any(row and row.is_expired(now) for row in (before, after)):
            patience = max(patience, PURGE_PATIENCE)
        remaining = patience.total_seconds() - (time.monotonic() - started)
        if remaining <= 0:
            raise KeyInFlight
        time.sleep(min(pause, remaining))
        pause = min(2 * pause, LONGEST_PAUSE)


def _register(claim: Claim, table: Table) -> Row | None:
    if table.error_blocks_transaction and not (
        claim.in_request_transaction or table.connection.get_autocommit()
    ):
        # There is no savepoint here. A caller that took a failure for a refusal would go on to a
        # commit which silently rolls back.
        return table.register(claim.identity)
    with Contention(table):
        return table.register(claim.identity)


def _after_losing(claim: Claim, table: Table, held: Held) -> Row | None:
    """Locked, purged or finished meanwhile: a plain read tells which."""
    failure = held.__cause__ if isinstance(held, ReadOnly) else None
    is_stale = table.is_stale(held.__cause__) and not table.connection.get_autocommit()
    if is_stale and not _renew_snapshot(claim, table):
        if not table.serializable:
            raise KeyInFlight from None
        failure = KeyInFlight()  # Locking by a write can fail on a row that is long finished.
    row = _look_again(claim, table)
    if failure and not (row and row.is_finished(timezone.now())):
        raise failure from failure.__cause__
    return row


def _renew_snapshot(claim: Claim, table: Table) -> bool:
    """Under REPEATABLE READ, only a new transaction can see the result that it waits for."""
    blocks = table.open_blocks()
    if not (claim.wait and claim.in_request_transaction and len(blocks) == 1):
        return False
    blocks[0].__exit__(None, None, None)
    blocks[0].__enter__()
    return True


def _look_again(claim: Claim, table: Table) -> Row | None:
    if table.connection.needs_rollback:
        # InnoDB may answer a lost race by rolling back the whole transaction. That costs a
        # request nothing, but any other caller has lost its writes, and must not go on.
        if claim.in_request_transaction:
            raise KeyInFlight
        raise transaction.TransactionManagementError(
            "The key is in flight, and the database has rolled back the caller's transaction."
        )
    try:
        with Contention(table):
            if table.connection.get_autocommit():
                return table.read(claim.identity)
            with transaction.atomic(using=claim.database):  # A failure must spare the caller.
                return table.read(claim.identity)
    except Held:
        return None


def _require_same_payload(claim: Claim, row: Row) -> None:
    if row.fingerprint != claim.fingerprint:
        raise KeyReused
