"""The claim's statements through the ORM. A vendor adds an insert that does not wait."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import DatabaseError, Error, transaction
from django.db.models import QuerySet
from django.utils import timezone

from django_idempotency.databases.rows import Held, Row
from django_idempotency.formats.digests import scope_digest
from django_idempotency.identity import UNPRINTABLE, Identity
from django_idempotency.models import IdempotencyKey

TABLE = IdempotencyKey._meta.db_table

# How long the purge leaves a row whose attempt failed. Such a row is free all the while.
UNFINISHED_RETENTION = timedelta(days=1)


class Table(ABC):
    # Few enough to delete well within the time that a request waits for an expired row.
    purge_batch = 1000
    # Whether a failed statement makes every later one fail, until a rollback.
    error_blocks_transaction = False

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        # Row locks are re-entrant, so the database would not stop this connection from
        # running one operation inside itself.
        self.held: set[UUID] = set()

    @property
    def serializable(self) -> bool:
        """Whether a statement that lost a race may keep the caller from committing."""
        return False

    @abstractmethod
    def insert(self, identity: Identity) -> object:
        """Add the row unless it is there, without waiting for another attempt to end."""

    @abstractmethod
    def is_contention(self, error: DatabaseError) -> bool:
        """Whether a statement failed because someone else got there first."""

    @abstractmethod
    def is_read_only(self) -> bool:
        """Whether this is a replica."""

    def is_stale(self, error: BaseException | None) -> bool:
        """Whether the row changed after this transaction's snapshot, which will never see it."""
        return False

    def ends_transaction(self, error: Error) -> bool:
        """Whether the database answered by rolling back, and would quietly begin again."""
        return False

    def only_locks(self, sql: object) -> bool:
        """Whether a statement that looks like a write is the claim's way of taking a row."""
        return False

    def open_blocks(self) -> list[transaction.Atomic]:
        """The open atomic blocks, outermost first, less those that isolate a test."""
        return [block for block in self.connection.atomic_blocks if not block._from_testcase]

    def read(self, identity: Identity) -> Row | None:
        return _first(self.keys().filter(id=identity.id))

    def register(self, identity: Identity) -> Row | None:
        """The key's row, added if need be. ``None`` leaves the adding to ``lock``.

        In a caller's transaction the row is added inside the work's savepoint, so that a failed
        attempt takes it away again.
        """
        row = self.read(identity)
        if row is None and self.connection.get_autocommit():
            self.insert(identity)
            return Row()
        return row

    def lock(self, identity: Identity, *, registered: bool) -> Row:
        """Take the row for the rest of the transaction, or raise ``Held``."""
        if not registered:
            self.insert(identity)
        row = _first(self.keys().filter(id=identity.id).select_for_update(skip_locked=True))
        if row is None:
            raise Held
        return row

    def save(self, identity: Identity, row: Row) -> None:
        """Write to the locked row."""
        keys = self.keys().filter(id=identity.id)
        values = {"endpoint": printable(identity.endpoint), **row._asdict()}
        if not keys.update(**values):  # The work erased its own scope.
            self.insert(identity)
            keys.update(**values)

    def delete_expired(self, now: datetime) -> Iterator[int]:
        """Delete the expired rows that nobody holds, giving the count of each batch."""
        expired = self.keys().filter(expires_at__lte=now).order_by("expires_at")
        unlocked = expired.select_for_update(skip_locked=True)
        while True:
            with transaction.atomic(using=self.connection.alias):
                ids = list(unlocked.values_list("id", flat=True)[: self.purge_batch])
                if not ids:
                    return
                count = self.delete_locked(ids, now)
            yield count

    def delete_locked(self, ids: list[UUID], now: datetime) -> int:
        keys = self.keys().filter(id__in=ids, expires_at__lte=now)
        return keys._raw_delete(self.connection.alias)

    def keys(self) -> QuerySet[IdempotencyKey]:
        return QuerySet(IdempotencyKey, using=self.connection.alias)

    def insert_statement(self, identity: Identity) -> tuple[str, list[Any]]:
        """A plain ``INSERT`` and its parameters, for a vendor to add to."""
        values = new_row(identity)
        fields: list[Any] = [IdempotencyKey._meta.get_field(name) for name in values]
        columns = ", ".join(map(self.connection.ops.quote_name, values))
        return (
            f"INSERT INTO {TABLE} ({columns}) VALUES ({', '.join(['%s'] * len(values))})",
            [field.get_db_prep_save(values[field.name], self.connection) for field in fields],
        )


def new_row(identity: Identity) -> dict[str, Any]:
    now = timezone.now()
    return {
        "id": identity.id,
        "scope_digest": scope_digest(identity.namespace, identity.scope.text),
        "namespace": printable(identity.namespace),
        "kind": identity.kind,
        "scope": printable(identity.scope.text),
        "key": identity.key,
        "endpoint": printable(identity.endpoint),
        "steps": "",
        "created_at": now,
        # To the hour, as an index stores equal values once and every row leaves one behind.
        "expires_at": now.replace(minute=0, second=0, microsecond=0) + UNFINISHED_RETENTION,
    }


def printable(text: str) -> str:
    return UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def _first(keys: QuerySet[IdempotencyKey]) -> Row | None:
    return next(map(Row._make, keys.values_list(*Row._fields)), None)
