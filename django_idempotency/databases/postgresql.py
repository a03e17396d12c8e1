"""PostgreSQL. The statements that take and save a key are in ``postgresql_functions``.

No advisory locks: thousands in one transaction exhaust the server's lock table, and PgBouncer
strands session-level ones. Nothing here outlasts its transaction.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from django.conf import settings as django_settings
from django.db import DatabaseError, OperationalError, ProgrammingError, transaction
from django.utils import timezone

from django_idempotency import compat
from django_idempotency.databases import postgresql_session as session
from django_idempotency.databases.answers import Row, Settings, Trace
from django_idempotency.databases.postgresql_functions import ROW
from django_idempotency.databases.table import TABLE, Table, new_row
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.identity import Claim, Identity, printable

LOCK_NOT_AVAILABLE, SERIALIZATION_FAILURE = "55P03", "40001"
IN_ERROR = 3  # The driver's status for a transaction in which a statement has failed.

READ = f"SELECT {ROW}::text FROM {TABLE} k WHERE id = %s"
TAKE = "SELECT django_idempotency_take_v1(%s, %s, %s, %s, %s, %s, %s, %s)"
SAVE = "django_idempotency_save_v1(%s, %s, %s, %s, %s, %s, %s, %s, %s)"

# Each batch starts where the last one ended, not among the index entries of deleted rows. Of the
# rows that it locks, it deletes those that come before their results add up to too many bytes.
PURGE = f"""
WITH locked AS (
  SELECT ctid, expires_at, coalesce(pg_column_size(result), 0) AS size FROM {TABLE}
  WHERE expires_at BETWEEN %(start)s AND %(now)s
  ORDER BY expires_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED
), batch AS (
  SELECT array_agg(ctid) AS places, count(*) AS count, max(expires_at) AS last
  FROM (SELECT *, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM locked) AS sized
  WHERE total - size < %(bytes)s
), deleted AS (
  DELETE FROM {TABLE}
  WHERE ctid = ANY ((SELECT places FROM batch)::tid[]) AND expires_at <= %(now)s
)
SELECT count, last FROM batch"""

# For each alias, whether its last claim ran at SERIALIZABLE. It only saves work: a claim is safe
# at every level whatever this says.
_was_serializable: dict[str, bool] = {}
# Finding these is slow, and waits for any locked table that has a policy.
_names_in_catalog: dict[tuple[object, ...], list[str]] = {}


class PostgreSQLTable(Table):
    purge_batch = 5000  # A delete here leaves the indexes to the vacuum, so it is quick.

    def look(self, identity: Identity, now: datetime) -> Row | None:
        if hasattr(self.connection, "schema_name"):
            # django-tenants sets search_path with the first cursor. Some releases do not notice
            # if a rollback undoes that, so let it happen before our transaction.
            self.connection.cursor().close()
        # The take function looks by itself, which saves a round trip. At SERIALIZABLE it cannot,
        # so look before the transaction begins, or a replay would have to lock the row.
        if _was_serializable.get(self.connection.alias) and self.connection.get_autocommit():
            return self.read(identity)
        return None

    def lock(self, identity: Identity, now: datetime, exists: bool) -> tuple[Row | None, Any]:
        # As text, because the driver spends longer setting up to convert a type than converting.
        answer = self._call(TAKE, list(map(str, new_row(identity, now).values())))
        stored, _was_serializable[self.connection.alias], mark = json.loads(answer)
        return _row(stored) if stored else Row(), mark

    def look_again(self, claim: Claim, failure: DatabaseError | None) -> Row | None:
        if _sqlstate(failure) != SERIALIZATION_FAILURE or self.connection.get_autocommit():
            return super().look_again(claim, failure)
        # The row changed after the caller's transaction took its snapshot, and only a new
        # transaction can see that. A request's can be replaced, as its view has not begun.
        if claim.in_request_transaction and len(compat.django.open_blocks(self.connection)) == 1:
            with self._between_transactions(self.settings(())):
                pass
            return super().look_again(claim, failure)
        # At SERIALIZABLE, locking can also fail on a row that finished long ago.
        row = super().look_again(claim, failure)
        if row and row.is_finished(timezone.now()):
            return row
        raise KeyInFlight from failure

    def give_up(self, claim: Claim) -> None:
        # At SERIALIZABLE, a request that lost a race may fail to commit, and get a 500 for its 409.
        if claim.in_request_transaction and not self.connection.needs_rollback:
            self.connection.needs_rollback = self._show("transaction_isolation") == "serializable"

    def is_intact(self, mark: Any) -> bool:
        return bool(self.connection.connection.info.transaction_status != IN_ERROR)

    def save(self, identity: Identity, row: Row, mark: Any) -> bool:
        if not self.is_intact(mark):
            return False
        schema, token = mark
        sql = f"SELECT {schema.replace('%', '%%')}.{SAVE}"
        values = list(map(_text, row))
        outcome = self._call(sql, [token, printable(identity.endpoint), *values])
        if outcome == "no row":  # The work has deleted its own key, by erasing its scope.
            _, mark = self.lock(identity, timezone.now(), exists=False)
            return bool(mark) and self.save(identity, row, mark)
        return bool(outcome == "saved")

    def traces(self) -> set[Trace]:
        if self.connection.needs_rollback or not self.is_intact(None):
            return set()
        return set(map(Trace._make, self._fetch_all(session.TRACES)))

    def settings(self, custom_names: Iterable[str]) -> Settings:
        version = self.connection.alias, *self._fetch(session.CATALOG_VERSION)
        if version not in _names_in_catalog:
            _names_in_catalog[version] = [name for (name,) in self._fetch_all(session.NAMES)]
        names = [*custom_names, *_names_in_catalog[version]]
        return dict(self._fetch_all(session.SETTINGS, [names]))

    def restore(self, settings: Settings) -> None:
        if level := settings.get("transaction_isolation"):  # No SELECT can set this one.
            self._fetch_all(f"SET TRANSACTION ISOLATION LEVEL {level}")
        names = sorted(settings, key="role".__eq__)  # Last, as it may not set the others.
        self._fetch(session.RESTORE, [names, [settings[name] for name in names]])

    def is_connection_wanted(self) -> bool:
        pool = self.connection.pool
        return bool(pool and pool.get_stats()["requests_waiting"])

    @contextmanager
    def connection_lent(self, claim: Claim) -> Iterator[None]:
        # A function's caller goes on to use its connection, and any transaction but the request's
        # has work in it. Those stop waiting instead.
        blocks = self.connection.atomic_blocks
        if claim.identity.kind == "call" or len(blocks) > claim.in_request_transaction:
            raise KeyInFlight
        ours = self.settings(())
        with self._between_transactions(ours):
            self.connection.close()
            yield
        # The next connection may still have another tenant's search_path or role.
        if any(value for _, value in ours.items() ^ self.settings(()).items()):
            raise KeyInFlight

    @contextmanager
    def _between_transactions(self, settings: Settings) -> Iterator[None]:
        """Commit the request's transaction, if there is one, and afterwards begin another."""
        blocks = compat.django.open_blocks(self.connection)
        for block in blocks:
            with suppress(OperationalError):  # At SERIALIZABLE, the commit may lose a race.
                block.__exit__(None, None, None)
        try:
            yield
        finally:
            self.begin(blocks, settings)

    def delete_expired(self, now: datetime) -> Iterator[int]:
        start, limit = "-infinity", self.purge_batch
        while limit:
            with self.upkeep():
                bounds = {"start": start, "now": now, "limit": limit, "bytes": self.purge_bytes}
                count, start = self._fetch(PURGE, bounds)
            yield count
            limit = min(2 * count, self.purge_batch)  # Don't lock many more than can go.

    @contextmanager
    def upkeep(self) -> Iterator[None]:
        is_outermost = self.connection.get_autocommit()
        with transaction.atomic(using=self.connection.alias):
            if is_outermost:
                # At a stricter level, one row that someone got to first would fail the batch.
                self._fetch_all("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            yield

    def read(self, identity: Identity) -> Row | None:
        found = self._fetch(READ, [identity.id.hex])
        return _row(json.loads(found[0])) if found else None

    def is_contention(self, error: DatabaseError) -> bool:
        return _sqlstate(error) in (LOCK_NOT_AVAILABLE, SERIALIZATION_FAILURE)

    def is_read_only(self) -> bool:
        return self._show("transaction_read_only") == "on"

    def _call(self, sql: str, params: list[Any]) -> Any:
        try:
            return self._fetch(sql, params)[0]
        except ProgrammingError as error:  # A function or the table is missing, or not allowed.
            error.add_note(
                "Idempotency keys need 'manage.py migrate', a search_path that has the key table "
                "when the operation begins, and for any role that the work sets, USAGE on that "
                "schema and EXECUTE on its django_idempotency functions."
            )
            raise

    def _show(self, setting: str) -> str:
        return str(self._fetch(f"SHOW {setting}")[0])

    def _fetch_all(self, sql: str, params: object = None) -> list[Any]:
        with self.connection.cursor() as cursor:
            cursor.execute(sql, params)
            return cursor.fetchall() if cursor.description else []


def _sqlstate(error: BaseException | None) -> str | None:
    cause = error and error.__cause__
    return getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None)  # psycopg 3, or 2.


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return f"\\x{value.hex()}"
    return None if value is None else str(value)


def _row(values: list[Any]) -> Row:
    fingerprint, status, result, completed_at, expires_at, steps, created_at = values
    return Row(
        fingerprint and bytes.fromhex(fingerprint),
        status,
        result and bytes.fromhex(result),
        completed_at and _moment(completed_at),
        expires_at and _moment(expires_at),
        steps,
        _moment(created_at),
    )


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)  # In the connection's time zone.
    return moment if django_settings.USE_TZ else moment.replace(tzinfo=None)
