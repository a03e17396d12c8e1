"""The transaction in which an attempt holds its key's row."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from django.db import DatabaseError, InterfaceError, transaction
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.databases import Table
from django_idempotency.databases.answers import END_OF_TIME, Row, Taken
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.formats import journal
from django_idempotency.identity import Claim


class Hold:
    """Takes over the open block from ``Taken``. Leaving the ``with`` leaves that block."""

    def __init__(self, claim: Claim, table: Table, taken: Taken) -> None:
        self.claim, self.connection, self._table = claim, table.connection, table
        self.row, self._block, self._mark = taken
        self._started_at = self.row.created_at if self.row.journal else timezone.now()

    def __enter__(self) -> Hold:
        self._table.hold(self.claim.identity.id)
        self._rollback = compat.RollbackRequest(self.connection)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._rollback.stop_listening()
        self._table.let_go(self.claim.identity.id)
        self._block.__exit__(*exception)

    @property
    def is_lost(self) -> bool:
        """Whether another attempt has had the row, which can happen between two steps."""
        return self._mark is None

    def require_key(self) -> None:
        if self.is_lost:
            raise KeyInFlight

    def wants_rollback(self) -> bool:
        """Whether the work called ``set_rollback(True)``, as a dry run does."""
        return bool(self.connection.needs_rollback and self._rollback.was_made)

    def is_broken(self) -> bool:
        """Whether an error that the work caught has left the transaction unable to commit."""
        return self.connection.needs_rollback or not self._table.is_intact(self._mark)

    def roll_back(self) -> None:
        self.connection.needs_rollback = True

    def finish(self, status: int | None, result: bytes) -> None:
        now = timezone.now()
        expires_at = now + min(self.claim.retention, END_OF_TIME.replace(tzinfo=now.tzinfo) - now)
        steps = journal.without_results(self.row.journal)
        self._save(Row(self.claim.fingerprint, status, result, now, expires_at, steps))

    def blocks_to_commit(self) -> list[transaction.Atomic]:
        """The blocks that a commit must leave, outermost first. Empty if we may not commit."""
        blocks = compat.open_blocks(self.connection)
        is_ours = (
            blocks[-1:] == [self._block]
            and len(blocks) <= 1 + self.claim.in_request_transaction
            and self.connection.commit_on_exit  # False if the caller has turned autocommit off.
        )
        return blocks if is_ours else []

    def commit_step(self, steps: str) -> None:
        """Commit with this journal in the row, and take the row again in a new transaction."""
        blocks, before = self.blocks_to_commit(), self.row.journal
        self._save(Row(self.claim.fingerprint, steps=steps))
        try:
            # Leave the blocks through Django. A raw COMMIT would not run the on_commit hooks.
            with ExitStack() as stack:
                for block in blocks:
                    stack.push(block)
        except BaseException:
            # The commit failed, or else a hook after it. The work may catch this and go on.
            self._take_again(blocks, expected=(before, steps))
            raise
        self._take_again(blocks, expected=(steps,))
        self.require_key()

    def _take_again(self, blocks: list[transaction.Atomic], expected: tuple[str, ...]) -> None:
        now = timezone.now()
        try:
            for block in blocks:
                block.__enter__()
            row, mark = self._table.lock(self.claim.identity, now, exists=True)
        except BaseException as error:
            self._mark = None
            if not (isinstance(error, DatabaseError) and self._table.is_contention(error)):
                raise
            if self.connection.in_atomic_block:
                # Clear the failed statement, so that work which catches the refusal can read.
                self._block.__exit__(type(error), error, None)
                self._block.__enter__()
            return
        self._mark = None
        # A duplicate may have had the row in between, and moved the operation on.
        is_unmoved = row and row.journal in expected and not row.is_finished(now)
        if row and is_unmoved and (not row.journal or row.fingerprint == self.claim.fingerprint):
            self.row, self._mark = row, mark

    def _save(self, row: Row) -> None:
        if self.connection.closed_in_transaction:
            raise InterfaceError("The connection was closed in mid-operation: nothing committed.")
        row, identity = row._replace(created_at=self._started_at), self.claim.identity
        try:
            if self.connection.needs_rollback or not self._table.save(identity, row, self._mark):
                raise transaction.TransactionManagementError(
                    "An error or a statement ended the operation's transaction, so nothing "
                    "committed with its result. If you catch a database error, put an atomic() "
                    "block around the call that raises it."
                )
        except DatabaseError as error:
            self.roll_back()  # In case the work catches this from a step.
            if not self._table.is_contention(error):
                raise
            self._mark = None  # Don't retry here: a view has consumed the request's body.
            raise KeyInFlight from error
        self.row = row
