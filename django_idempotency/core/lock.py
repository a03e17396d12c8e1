"""The transaction in which an operation holds its row."""

from __future__ import annotations

import json
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import TracebackType
from typing import TYPE_CHECKING, NamedTuple

from django.db import DatabaseError, InterfaceError, transaction
from django.utils import timezone

from django_idempotency.databases import table_for
from django_idempotency.databases.rows import Held, Row
from django_idempotency.exceptions import KeyInFlight, OperationError
from django_idempotency.identity import Identity

if TYPE_CHECKING:
    from django_idempotency.databases.table import Table

# The expiry of keys kept forever. A date, so that a null expiry can mean "halfway".
END_OF_TIME = datetime(9999, 1, 1, tzinfo=UTC)


class Claim(NamedTuple):
    """What an entrance asks for."""

    identity: Identity
    fingerprint: bytes | None
    database: str
    retention: timedelta
    wait: timedelta
    resumable: bool
    # ATOMIC_REQUESTS opened a transaction around this view, which a step may commit.
    in_request_transaction: bool = False


class Contention:
    """Around the claim's own statements: losing a race raises ``Held``."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DatabaseError) and self.table.is_contention(error):
            raise Held from error


class Lock:
    """Entering takes the row or raises ``Held``. Leaving commits only after ``finish``."""

    row: Row

    def __init__(self, claim: Claim, *, registered: bool) -> None:
        self.claim = claim
        self.table = table_for(claim.database)
        self.registered = registered
        self.block = transaction.atomic(using=claim.database)
        self.started_at = timezone.now()
        self.steps: dict[str, str | None] = {}
        self.is_open = self.is_finished = self.is_lost = self.wants_rollback = False

    def __enter__(self) -> Lock:
        try:
            self.row = self._take([self.block], registered=self.registered)
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise
        if self.row.is_halfway():
            self.steps = json.loads(self.row.steps)
            self.started_at = self.row.created_at or self.started_at
        self.table.held.add(self.claim.identity.id)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.table.held.discard(self.claim.identity.id)
        if not self.is_open:
            return
        if not self.is_finished:
            self.table.connection.needs_rollback = True
        try:
            self.block.__exit__(kind, error, traceback)
        except DatabaseError:
            # InnoDB may answer a lost race by rolling back the whole transaction, savepoint and
            # all. That costs a request nothing, but any other caller has lost its writes.
            if not (isinstance(error, Held | KeyInFlight) and self.claim.in_request_transaction):
                raise

    def can_commit(self) -> bool:
        """False if the work asked for a rollback. Raises if it only believes that it succeeded."""
        connection = self.table.connection
        if self.is_lost:
            raise KeyInFlight
        if connection.closed_in_transaction:
            raise InterfaceError("The connection was closed in mid-operation: nothing committed.")
        if connection.needs_rollback and not self.wants_rollback:
            raise transaction.TransactionManagementError(
                "The operation went on after an error that broke its transaction, so nothing "
                "committed. Put an atomic() block around the call whose error you catch."
            ) from connection.rollback_exc
        return not connection.needs_rollback

    def finish(self, status: int | None, result: bytes) -> None:
        now = timezone.now()
        end = END_OF_TIME.replace(tzinfo=now.tzinfo)
        # The steps' results have served their purpose. Their names stay, for support.
        names = json.dumps(dict.fromkeys(self.steps)) if self.steps else ""
        expires_at = now + min(self.claim.retention, end - now)
        self._save(
            Row(self.claim.fingerprint, status, result, now, expires_at, names, self.started_at)
        )
        self.is_finished = True

    def committable_blocks(self) -> list[transaction.Atomic]:
        """The atomic blocks that a step must leave in order to commit, outermost first."""
        connection = self.table.connection
        blocks = self.table.open_blocks()
        if (
            blocks[-1:] != [self.block]
            or len(blocks) > 1 + self.claim.in_request_transaction
            or not connection.commit_on_exit
        ):
            raise OperationError(
                "A step cannot commit inside another transaction. Remove the atomic() block or "
                "guarded function around it; a step is atomic already."
            )
        return blocks

    def commit_step(self, name: str, result: str) -> None:
        """Commit the step's writes with its result, and take the row again."""
        blocks = self.committable_blocks()
        self.is_lost = True  # Until the row is seen to be ours again.
        self.steps[name] = result
        steps = json.dumps(self.steps)
        self._save(Row(self.claim.fingerprint, steps=steps, created_at=self.started_at))
        try:
            # Through Django and not a raw COMMIT, which would lose the on_commit hooks.
            self.is_open = False
            with ExitStack() as stack:
                for block in blocks:
                    stack.push(block)
        finally:
            try:
                row = self._take(blocks, registered=True)
            except Held as held:
                if held.__cause__ and self.table.error_blocks_transaction:
                    # Work that catches the refusal may go on reading.
                    self.block.__exit__(Held, held, None)
                    self.block.__enter__()
                raise KeyInFlight from None
        # A duplicate may have had the row in between, and moved the operation on.
        if not row.is_halfway() or row.steps != self.row.steps:
            raise KeyInFlight
        self.is_lost = False

    def _take(self, blocks: list[transaction.Atomic], *, registered: bool) -> Row:
        with Contention(self.table):
            for block in blocks:
                block.__enter__()
            self.is_open = True
            return self.table.lock(self.claim.identity, registered=registered)

    def _save(self, row: Row) -> None:
        try:
            with Contention(self.table):
                self.table.save(self.claim.identity, row)
        except Held as error:
            # Not tried again here: the work has run, and has used up its request.
            raise KeyInFlight from error
        self.row = row
