"""The transaction in which an attempt holds its key's row."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import cached_property, partial
from typing import Any

from django.db import DatabaseError, InterfaceError, transaction
from django.db.transaction import Atomic
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.databases import Table
from django_idempotency.databases.answers import END_OF_TIME, Row, Settings, Taken
from django_idempotency.databases.table import MAX_VALUE_BYTES
from django_idempotency.exceptions import KeyInFlight, UnsupportedValue
from django_idempotency.formats import encryption, fingerprints, journal
from django_idempotency.identity import Claim
from django_idempotency.options import get_settings


class Hold:
    """Takes over the open block from ``Taken``. Leaving the ``with`` leaves that block."""

    def __init__(self, claim: Claim, table: Table, taken: Taken) -> None:
        self.claim, self.connection, self.table = claim, table.connection, table
        self.row, self._block, self._mark = taken
        self._started_at = self.row.created_at if self.row.journal else timezone.now()

    def __enter__(self) -> Hold:
        self.table.hold(self.claim.identity.id)
        self._rollback = compat.django.RollbackRequest(self.connection)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._rollback.stop_listening()
        self.table.let_go(self.claim.identity.id)
        self._block.__exit__(*exception)

    @cached_property
    def fingerprint(self) -> bytes | None:
        """What goes in that column. Recovery sets this to its marks."""
        if self.row.journal:
            return self.row.fingerprint
        return fingerprints.dump(self.claim.fingerprint, self.claim.identity.id)

    def journal(self) -> str:
        """The committed steps, or else a new journal with the operation's notes."""
        if self.row.journal:
            return self.row.journal
        claim, notes = self.claim, dict[str, Any]()
        if conditions := {name: value for name, value in claim.conditions.items() if value}:
            notes["conditions"] = conditions
        if claim.resumable and claim.retention != get_settings().options.retention:
            notes["retention"] = claim.retention.days, claim.retention.seconds
        return journal.begin(claim.identity.id, notes)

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
        return self.connection.needs_rollback or not self.table.is_intact(self._mark)

    def roll_back(self) -> None:
        self.connection.needs_rollback = True

    def free_key(self) -> None:
        """Let the work's writes commit, with no result. Committed steps keep their row."""
        if not self.row.journal:
            self.table.discard(self.claim.identity)

    def require_room(self, value: bytes | str) -> None:
        if not self.table.has_room_for(value):
            raise UnsupportedValue(
                f"A result of {len(value):,} bytes is too large to store. The limit is "
                f"{MAX_VALUE_BYTES // 2**20} MiB, or what fits MariaDB's or MySQL's "
                "max_allowed_packet. Save the data in a model or a file, and return its id."
            )

    def finish(self, payload: bytes, status: int | None, fallback: bytes | None) -> None:
        result = encryption.seal(payload, self.claim.identity.id.bytes)
        if fallback is None:
            self.require_room(result)
        elif not self.table.has_room_for(result):
            result = encryption.seal(fallback, self.claim.identity.id.bytes)
        now, steps = timezone.now(), journal.without_results(self.journal())
        expires_at = _later(now, self.claim.retention)
        self._save(Row(self.fingerprint, status, result, now, expires_at, steps))

    def blocks_to_commit(self) -> list[Atomic]:
        """The blocks that a commit must leave, outermost first. Empty if we may not commit."""
        blocks = compat.django.open_blocks(self.connection)
        is_ours = (
            blocks[-1:] == [self._block]
            and len(blocks) <= 1 + self.claim.in_request_transaction
            and self.connection.commit_on_exit  # False if the caller has turned autocommit off.
        )
        return blocks if is_ours else []

    def commit_step(self, steps: str, first: Settings, carried: Callable[[], Settings]) -> None:
        """Commit with this journal in the row, and take the row again in a new transaction.

        A commit undoes ``SET LOCAL``. The row is taken under the settings that it had at
        ``first``. The work then goes on under those that ``carried`` gives after the commit.
        """
        blocks, before = self.blocks_to_commit(), self.row.journal
        self._save(Row(self.fingerprint, steps=steps))
        take_again = partial(self._take_again, blocks, first, carried)
        try:
            # Leave the blocks through Django. A raw COMMIT would not run the on_commit hooks.
            with ExitStack() as stack:
                for block in blocks:
                    stack.push(block)
        except BaseException:
            # The commit failed, or else a hook after it. The work may catch this and go on.
            take_again(expected=(before, steps))
            raise
        take_again(expected=(steps,))
        self.require_key()

    def _take_again(
        self,
        blocks: list[Atomic],
        first: Settings,
        carried: Callable[[], Settings],
        expected: tuple[str, ...],
    ) -> None:
        try:
            settings = carried()
            self.table.begin(blocks, first)
            row, mark = self.table.lock(self.claim.identity, timezone.now(), exists=True)
        except BaseException as error:
            row = mark = None
            if not (isinstance(error, DatabaseError) and self.table.is_contention(error)):
                raise
            # Clear the failed statement, so that work which catches the refusal can read.
            self._block.__exit__(type(error), error, None)
            self._block.__enter__()
        finally:
            self._mark = None  # The key counts as lost until the row is seen to be as we left it.
        self.table.restore(settings)
        # A duplicate may have had the row in between, and moved the operation on.
        is_unmoved = row and row.journal in expected and not row.is_finished(timezone.now())
        if row and is_unmoved and (not row.journal or row.fingerprint == self.fingerprint):
            self.row, self._mark = row, mark

    def _save(self, row: Row) -> None:
        if self.connection.closed_in_transaction:
            raise InterfaceError("The connection was closed in mid-operation: nothing committed.")
        row, identity = row._replace(created_at=self._started_at), self.claim.identity
        try:
            if self.connection.needs_rollback or not self.table.save(identity, row, self._mark):
                raise transaction.TransactionManagementError(
                    "An error or a statement ended the operation's transaction, so nothing "
                    "committed with its result. If you catch a database error, put an atomic() "
                    "block around the call that raises it."
                )
        except DatabaseError as error:
            self.roll_back()  # In case the work catches this from a step.
            if not self.table.is_contention(error):
                raise
            self._mark = None  # Don't retry here: a view has consumed the request's body.
            raise KeyInFlight from error
        self.row = row


def _later(now: datetime, retention: timedelta) -> datetime:
    end = END_OF_TIME.replace(tzinfo=now.tzinfo)
    if now.tzinfo or retention >= end - now:
        return now + min(retention, end - now)
    # With USE_TZ=False times are local, and the clocks may change in between. An hour that comes
    # twice would count as its first, so go past it.
    later = datetime.fromtimestamp(now.timestamp() + retention.total_seconds())
    return later + timedelta(hours=later.fold)
