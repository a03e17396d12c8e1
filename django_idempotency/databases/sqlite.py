"""SQLite. It has no row locks: the one write lock of the database is the claim.

A transaction that reads before it writes does not wait for that lock, whatever the timeout, so
every transaction here starts with a write.
"""

import sqlite3
from collections.abc import Iterator
from datetime import datetime

from django.db import DatabaseError

from django_idempotency.databases.rows import Row
from django_idempotency.databases.table import Table
from django_idempotency.identity import Identity


class SQLiteTable(Table):
    def insert(self, identity: Identity) -> bool:
        sql, params = self.insert_statement(identity)
        with self.connection.cursor() as cursor:
            cursor.execute(f"{sql} ON CONFLICT (id) DO NOTHING", params)
            return bool(cursor.rowcount)

    def is_contention(self, error: DatabaseError) -> bool:
        code = getattr(error.__cause__, "sqlite_errorcode", 0)
        return code & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)

    def is_read_only(self) -> bool:
        return "mode=ro" in str(self.connection.settings_dict["NAME"])

    def register(self, identity: Identity) -> Row | None:
        return None if self._must_write_first() else self.read(identity)

    def lock(self, identity: Identity, *, registered: bool) -> Row:
        return Row() if self.insert(identity) else super().lock(identity, registered=True)

    def delete_expired(self, now: datetime) -> Iterator[int]:
        batch = self.keys().filter(expires_at__lte=now).values("id")[: self.purge_batch]
        while count := self.keys().filter(id__in=batch)._raw_delete(self.connection.alias):
            yield count

    def _must_write_first(self) -> bool:
        """Whether a caller's transaction is open that may not have the write lock yet."""
        return (
            bool(self.open_blocks())
            and self.connection.transaction_mode not in ("IMMEDIATE", "EXCLUSIVE")
            and not self.held
        )
