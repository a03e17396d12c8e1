"""Looking at, taking and saving a key's row. Each vendor overrides what it does differently."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from functools import cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.apps import apps
from django.db import DatabaseError, ProgrammingError, transaction
from django.db.models import QuerySet
from django.db.models.functions import Length
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.databases.answers import Busy, Finished, Row, Settings, Taken, Trace
from django_idempotency.formats.digests import scope_digest
from django_idempotency.identity import Claim, Identity, printable

if TYPE_CHECKING:
    from django_idempotency.models import IdempotencyKey, OutboxMessage

TABLE = "django_idempotency_key"
# PostgreSQL and SQLite stop at 1 GB, and bytes may travel as hex, at twice their size.
MAX_VALUE_BYTES = 256 * 2**20


@cache
def key_model() -> type[IdempotencyKey]:
    """Not imported, because this package must load before Django's app registry is ready."""
    return apps.get_model("django_idempotency", "IdempotencyKey")


@cache
def message_model() -> type[OutboxMessage]:
    return apps.get_model("django_idempotency", "OutboxMessage")


class Table:
    # The rows in a batch of the purge, and the size of their results. Few enough to delete well
    # within the time that a request waits for an expired row.
    purge_batch, purge_bytes = 1000, 8 * 2**20
    # An execute wrapper for the work's statements, where the vendor needs one.
    watch: Any = None

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        # A connection never waits for its own row lock, so the database would let an operation
        # run again inside itself. These are the keys that it holds.
        self.held: set[UUID] = set()

    def take(self, claim: Claim) -> Taken | Finished | Busy:
        """Look for a finished row. Failing that, open an atomic block and lock the row in it."""
        now, seen, failure = timezone.now(), None, None
        try:
            seen = self.look(claim.identity, now)
            if seen and seen.is_finished(now):
                return Finished(seen)
            if answer := self._lock_in_new_block(claim.identity, now, exists=seen is not None):
                return answer
        except DatabaseError as error:
            if not self.is_contention(error):
                raise
            failure = error
        # Locking failed. Read the row again to see whether the other attempt has finished.
        latest = self.look_again(claim, failure)
        if latest and latest.is_finished(now):
            return Finished(latest)
        return Busy(any(row and row.is_expired(now) for row in (seen, latest)))

    def _lock_in_new_block(
        self, identity: Identity, now: datetime, exists: bool
    ) -> Taken | Finished | None:
        # In a caller's transaction the block is a savepoint, so a failed attempt leaves no row.
        block = transaction.atomic(using=self.connection.alias)
        with ExitStack() as stack:
            stack.enter_context(block)
            row, mark = self.lock(identity, now, exists)
            if row and mark and not row.is_finished(now):
                stack.pop_all()  # Leave the block open for the work.
                return Taken(row, block, mark)
            # Undo whatever the attempt did, unless all that it did was to read a finished row.
            self.connection.needs_rollback = bool(mark or not row)
        return row and Finished(row)

    def look(self, identity: Identity, now: datetime) -> Row | None:
        """The row, read with no lock. A vendor may answer ``None`` and leave this to ``lock``."""
        return self.read(identity)

    def lock(self, identity: Identity, now: datetime, exists: bool) -> tuple[Row | None, Any]:
        """The row, or ``None`` if someone else has it; and a mark, unless it was only read."""
        if not exists:
            self.insert(identity, now)
        row = _first(self.keys().filter(id=identity.id).select_for_update(skip_locked=True))
        # The mark is a savepoint, which disappears with its transaction however that ends.
        return row, row and self.connection.savepoint()

    def look_again(self, claim: Claim, failure: DatabaseError | None) -> Row | None:
        """The row, after someone else got to it first. ``failure`` is the error that said so."""
        # The savepoint keeps a failed read from breaking the caller's transaction.
        is_nested = not self.connection.get_autocommit()
        try:
            with transaction.atomic(using=self.connection.alias) if is_nested else nullcontext():
                return self.read(claim.identity)
        except DatabaseError as error:
            if not self.is_contention(error):
                raise
        return None

    def give_up(self, claim: Claim) -> None:
        """Called when the claim is about to be refused as in flight."""

    def hold(self, key_id: UUID) -> None:
        """Called before the work runs, as ``let_go`` is after it."""
        self.held.add(key_id)
        if self.watch:  # First in the list, because Django's execute_wrapper() removes the last.
            self.connection.execute_wrappers.insert(0, self.watch)

    def let_go(self, key_id: UUID) -> None:
        self.held.discard(key_id)
        if self.watch:
            self.connection.execute_wrappers.remove(self.watch)

    def is_intact(self, mark: Any) -> bool:
        """Whether the transaction that took the row is still open, and able to commit."""
        with suppress(DatabaseError), self.connection.cursor() as cursor:
            cursor.execute(self.connection.ops.savepoint_commit_sql(mark))
            cursor.execute(self.connection.ops.savepoint_create_sql(mark))
            return True
        return False

    def save(self, identity: Identity, row: Row, mark: Any) -> bool:
        """Write to the locked row. False if the transaction that took it is not intact."""
        if not self.is_intact(mark):
            return False
        keys = self.keys().filter(id=identity.id)
        values = {"endpoint": printable(identity.endpoint), **row._asdict()}
        if not keys.update(**values):  # The work has deleted its own key, by erasing its scope.
            self.insert(identity, timezone.now())
            keys.update(**values)
        return True

    def discard(self, identity: Identity) -> None:
        """Delete the locked row. If the work has set a role that may not, it stays, and is free."""
        with suppress(ProgrammingError), transaction.atomic(using=self.connection.alias):
            compat.django.delete_rows(self.keys().filter(id=identity.id))

    def has_room_for(self, value: bytes | str) -> bool:
        """Whether ``save`` can write a result or a journal of this size."""
        return len(value) <= MAX_VALUE_BYTES

    def traces(self) -> set[Trace]:
        """The open transaction's writes, locks and cursors, where the database can list them."""
        return set()

    def settings(self, custom_names: Iterable[str]) -> Settings:
        """The settings that a commit may undo, for ``restore`` to put back."""
        return {}

    def restore(self, settings: Settings) -> None:
        pass

    def begin(self, blocks: list[transaction.Atomic], settings: Settings) -> None:
        """Enter these blocks again after a commit, with these settings."""
        for block in blocks:
            block.__enter__()
            if block is blocks[0]:  # A savepoint's rollback would undo them.
                self.restore(settings)

    def is_connection_wanted(self) -> bool:
        """Whether the connection is from a pool for which other threads are queueing."""
        return False

    def connection_lent(self, claim: Claim) -> AbstractContextManager[None]:
        """Give the connection back to its pool for a while, or raise ``KeyInFlight``."""
        raise NotImplementedError

    def delete_expired(self, now: datetime) -> Iterator[int]:
        """Delete the expired rows that nobody holds, giving the count of each batch."""
        expired = self.keys().filter(expires_at__lte=now).order_by("expires_at")
        sizes, most = expired.values_list(Length("result"), flat=True), self.purge_batch
        while True:
            totals = accumulate(size or 0 for size in sizes[:most])
            limit = 1 + sum(total < self.purge_bytes for total in totals)
            if not (count := self.delete_batch(expired, min(limit, most), now)):
                return
            yield count
            most = min(2 * count, self.purge_batch)  # Measuring large results takes time too.

    def delete_batch(self, expired: QuerySet[IdempotencyKey], limit: int, now: datetime) -> int:
        raise NotImplementedError

    @contextmanager
    def locking(self, rows: QuerySet[Any], limit: int) -> Iterator[list[Any]]:
        """A transaction that holds some of these rows, passing over any that are locked."""
        with self.upkeep():
            yield list(rows.select_for_update(skip_locked=True)[:limit])

    @contextmanager
    def upkeep(self) -> Iterator[None]:
        """A transaction for one batch of the purge or the relay."""
        with transaction.atomic(using=self.connection.alias):
            yield

    def is_contention(self, error: DatabaseError) -> bool:
        """Whether a statement failed because someone else got there first."""
        raise NotImplementedError

    def is_read_only(self) -> bool:
        """Whether this is a replica."""
        raise NotImplementedError

    def insert(self, identity: Identity, now: datetime) -> object:
        """Add the row unless it is there, without waiting for another attempt to end."""
        raise NotImplementedError

    def read(self, identity: Identity) -> Row | None:
        return _first(self.keys().filter(id=identity.id))

    def has_other_endpoint(self, identity: Identity) -> bool:
        stored = self.keys().filter(id=identity.id).values_list("endpoint", flat=True)
        return any(endpoint != printable(identity.endpoint) for endpoint in stored)

    def keys(self) -> QuerySet[IdempotencyKey]:
        return QuerySet(key_model(), using=self.connection.alias)

    def insert_statement(self, identity: Identity, now: datetime) -> tuple[str, list[Any]]:
        """A plain ``INSERT`` of a row with no result, and its parameters."""
        # If the row is ever committed like this it is free, and the purge takes it after a day.
        values = new_row(identity, now) | {"steps": "", "expires_at": now + timedelta(days=1)}
        fields: list[Any] = [key_model()._meta.get_field(name) for name in values]
        columns = ", ".join(map(self.connection.ops.quote_name, values))
        return (
            f"INSERT INTO {TABLE} ({columns}) VALUES ({', '.join(['%s'] * len(values))})",
            [field.get_db_prep_save(values[field.name], self.connection) for field in fields],
        )

    def _fetch(self, sql: str, params: object = None) -> tuple[Any, ...]:
        """The statement's first row, which is empty if it has none."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone() or ()


def new_row(identity: Identity, now: datetime) -> dict[str, Any]:
    return {
        "id": identity.id,
        "scope_digest": scope_digest(identity.namespace, identity.scope.text),
        "namespace": printable(identity.namespace),
        "kind": identity.kind,
        "scope": printable(identity.scope.text),
        "key": identity.key,
        "endpoint": printable(identity.endpoint),
        "created_at": now,
    }


def _first(keys: QuerySet[IdempotencyKey]) -> Row | None:
    return next(map(Row._make, keys.values_list(*Row._fields)), None)
