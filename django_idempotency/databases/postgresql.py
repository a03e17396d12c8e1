"""PostgreSQL. The SQL is written by hand because building ORM queries costs more than running them.

No advisory locks: thousands in one transaction exhaust the server's lock table, and PgBouncer
strands session-level ones. Nothing here outlasts its transaction.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from django.db import DatabaseError, transaction

from django_idempotency.databases.rows import Held, ReadOnly, Row
from django_idempotency.databases.table import TABLE, Table, new_row, printable
from django_idempotency.identity import Identity

LOCK_NOT_AVAILABLE = "55P03"
READ_ONLY_TRANSACTION = "25006"
SERIALIZATION_FAILURE = "40001"
SERIALIZABLE = 4  # psycopg.IsolationLevel.SERIALIZABLE

ROW = ", ".join(Row._fields)
FOR_REPLAY = ", ".join(Row._fields[:5])
NEW_COLUMNS = [
    "id",
    "scope_digest",
    "namespace",
    "kind",
    "scope",
    "key",
    "endpoint",
    "steps",
    "created_at",
    "expires_at",
]


def _values(columns: list[str]) -> str:
    return ", ".join(f"%({name})s" for name in columns)


def _insert(columns: list[str]) -> str:
    return f"INSERT INTO {TABLE} ({', '.join(columns)}) SELECT {_values(columns)}"


# A row added in a transaction that is still open cannot be seen, and a second insert would wait
# for that transaction. The timeout turns the wait into an error.
DO_NOT_WAIT = "set_config('lock_timeout', '100ms', true)"

READ = f"SELECT {FOR_REPLAY} FROM {TABLE} WHERE id = %s"

# SKIP LOCKED, as NOWAIT would abort the transaction and log an error.
LOCK = f"SELECT {ROW} FROM {TABLE} WHERE id = %s FOR UPDATE SKIP LOCKED"

# Planning is most of its cost, and VALUES plans fastest, so the timeout rides in an empty value.
# A conflict writes nothing. The SELECT sees the row only if it was there before.
REGISTER = f"""
WITH added AS (
  INSERT INTO {TABLE} ({", ".join(NEW_COLUMNS)})
  VALUES ({_values(NEW_COLUMNS).replace("%(steps)s", f"left({DO_NOT_WAIT}, 0)")})
  ON CONFLICT DO NOTHING
)
SELECT {FOR_REPLAY} FROM {TABLE} WHERE id = %(id)s"""

# An insert in an open transaction. Each part reads the one before it, which orders them: note the
# caller's timeout, insert under ours, and put theirs back.
CALLERS = "callers AS MATERIALIZED (SELECT current_setting('lock_timeout') AS timeout)"
INSERT = f"{_insert(NEW_COLUMNS)} FROM callers WHERE timeout || {DO_NOT_WAIT} IS NOT NULL"
RESTORE = "set_config('lock_timeout', (SELECT timeout FROM callers), true)"

# The SELECT locks the row if it was there already.
REGISTER_AND_LOCK = f"""
WITH {CALLERS},
added AS ({INSERT} ON CONFLICT (id) DO NOTHING RETURNING 1),
restored AS MATERIALIZED (SELECT count(*) > 0 AS is_new, {RESTORE} FROM added)
SELECT is_new OR created_at IS NOT NULL, {ROW} FROM restored LEFT JOIN LATERAL (
  SELECT {ROW} FROM {TABLE} WHERE id = %(id)s AND NOT is_new FOR UPDATE SKIP LOCKED
) AS existing ON true"""

# The same without a SELECT on the table: an update that changes nothing locks the row and gives it.
LOCK_UNTRACKED = f"""
WITH {CALLERS},
taken AS ({INSERT} ON CONFLICT (id) DO UPDATE SET kind = excluded.kind RETURNING {ROW})
SELECT {ROW}, {RESTORE} FROM taken"""

SAVED_COLUMNS = ["endpoint", *Row._fields]
SAVE = f"UPDATE {TABLE} SET {', '.join(f'{name} = %s' for name in SAVED_COLUMNS)} WHERE id = %s"
UPSERT = (
    f"{_insert(list(dict.fromkeys(NEW_COLUMNS + SAVED_COLUMNS)))} ON CONFLICT (id) DO UPDATE "
    f"SET {', '.join(f'{name} = excluded.{name}' for name in SAVED_COLUMNS)}"
)

# Each batch starts where the last one ended, not among the index entries of deleted rows.
# RETURNING would fetch each row again, so the locked rows are counted instead.
PURGE = f"""
WITH batch AS (
  SELECT array_agg(ctid) AS places, count(*) AS size, max(expires_at) AS last FROM (
    SELECT ctid, expires_at FROM {TABLE} WHERE expires_at BETWEEN %(start)s AND %(now)s
    ORDER BY expires_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
  ) AS locked
), deleted AS (
  DELETE FROM {TABLE}
  WHERE ctid = ANY ((SELECT places FROM batch)::tid[]) AND expires_at <= %(now)s
)
SELECT size, last FROM batch"""

# Each alias's default isolation level, asked once in a process. One that has gone out of date can
# fail an attempt but never repeat one: either way of locking is safe at every level.
_default_levels: dict[str, str] = {}


def _as_text(values: dict[str, Any]) -> dict[str, str]:
    """The driver spends longer setting up to convert a type than converting it."""
    return {name: str(value) for name, value in values.items()}


def _sqlstate(error: BaseException | None) -> str | None:
    return getattr(error and error.__cause__, "sqlstate", None)


class PostgreSQLTable(Table):
    purge_batch = 5000  # A delete here leaves the indexes to the vacuum, so it is quick.
    error_blocks_transaction = True

    @cached_property
    def serializable(self) -> bool:
        """SERIALIZABLE tracks reads by index page, so looking a key up inside a transaction would
        set it against unrelated keys. ON CONFLICT finds the row without being tracked.
        """
        if level := self.connection.settings_dict["OPTIONS"].get("isolation_level"):
            return bool(level == SERIALIZABLE)
        return self._default_level() == "serializable"

    def insert(self, identity: Identity) -> Row | None:
        is_locked, *columns = self._fetch(REGISTER_AND_LOCK, _as_text(new_row(identity)))
        return Row._make(columns) if is_locked else None

    def is_contention(self, error: DatabaseError) -> bool:
        return _sqlstate(error) in (LOCK_NOT_AVAILABLE, SERIALIZATION_FAILURE)

    def is_stale(self, error: BaseException | None) -> bool:
        return _sqlstate(error) == SERIALIZATION_FAILURE

    def only_locks(self, sql: object) -> bool:
        return sql == LOCK_UNTRACKED

    def is_read_only(self) -> bool:
        return bool(self._fetch("SHOW transaction_read_only", None)[0] == "on")

    def read(self, identity: Identity) -> Row | None:
        found = self._fetch(READ, [identity.id.hex])
        return Row(*found) if found else None

    def register(self, identity: Identity) -> Row | None:
        if not self.connection.get_autocommit():
            return None if self.serializable else self.read(identity)
        if self.serializable:
            return self.read(identity)
        return Row(*self._fetch(REGISTER, _as_text(new_row(identity))))

    def lock(self, identity: Identity, *, registered: bool) -> Row:
        if self.serializable:
            return self._lock_untracked(identity)
        if not registered:
            if row := self.insert(identity):
                return row
        elif found := self._fetch(LOCK, [identity.id.hex]):
            return Row._make(found)
        raise Held

    def save(self, identity: Identity, row: Row) -> None:
        with self.connection.cursor() as cursor:
            if not self.serializable:
                cursor.execute(SAVE, [printable(identity.endpoint), *row, identity.id.hex])
            if self.serializable or not cursor.rowcount:  # The work may erase its own scope.
                cursor.execute(UPSERT, new_row(identity) | row._asdict())

    def delete_expired(self, now: datetime) -> Iterator[int]:
        count, start = self.purge_batch, "-infinity"
        while count == self.purge_batch:
            bounds = {"start": start, "now": now, "limit": self.purge_batch}
            count, start = self._delete_batch(bounds)
            yield count

    def _lock_untracked(self, identity: Identity) -> Row:
        try:
            return Row._make(self._fetch(LOCK_UNTRACKED, _as_text(new_row(identity)))[:-1])
        except DatabaseError as error:
            if _sqlstate(error) == READ_ONLY_TRANSACTION:
                raise ReadOnly from error
            raise

    def _delete_batch(self, bounds: dict[str, object]) -> tuple[Any, ...]:
        if not self.connection.get_autocommit() or self._default_level() == "read committed":
            return self._fetch(PURGE, bounds)
        # At a stricter level, a row that another purge or a request got to first fails the batch.
        with transaction.atomic(using=self.connection.alias), self.connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            return self._fetch(PURGE, bounds)

    def _default_level(self) -> str:
        connection = self.connection
        if connection.alias not in _default_levels:
            connection.validate_no_broken_transaction()
            # On the driver's cursor, so that a user's count of queries is the same every time.
            with connection.cursor() as wrapper, connection.wrap_database_errors:
                wrapper.cursor.execute("SHOW default_transaction_isolation")
                _default_levels[connection.alias] = wrapper.fetchone()[0]
        return _default_levels[connection.alias]

    def _fetch(self, sql: str, params: object) -> tuple[Any, ...]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchone() or ()
