"""MariaDB and MySQL."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, transaction

from django_idempotency.databases.answers import Row
from django_idempotency.databases.table import TABLE, Table
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.identity import Claim, Identity

RECORD_CHANGED, LOCK_WAIT_TIMEOUT, DEADLOCK = 1020, 1205, 1213


class MySQLTable(Table):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        if not connection.features.supports_transactions:
            raise ImproperlyConfigured("Idempotency keys need transactions: use InnoDB.")

    def look(self, identity: Identity, now: datetime) -> Row | None:
        row = self.read(identity)
        if row or self.connection.mysql_is_mariadb or not self.connection.get_autocommit():
            return row
        # On MySQL a duplicate waits a whole second for a row that is not committed. Commit it
        # now, so that the duplicate finds it locked and is refused at once.
        self.insert(identity, now)
        return Row()

    def insert(self, identity: Identity, now: datetime) -> None:
        # Not INSERT IGNORE, whose shared locks deadlock. And no FOR UPDATE before the insert,
        # because locking a row that is not there also blocks the keys next to it.
        sql, params = self.insert_statement(identity, now)
        sql += " ON DUPLICATE KEY UPDATE id = id"
        with self.connection.cursor() as cursor:
            if self.connection.mysql_is_mariadb:
                cursor.execute(f"SET STATEMENT innodb_lock_wait_timeout = 0 FOR {sql}", params)
                return
            # MySQL has no timeout for one statement, and none under a second.
            cursor.execute(
                "SET @idempotency_timeout = @@innodb_lock_wait_timeout, "
                "innodb_lock_wait_timeout = 1"
            )
            try:
                cursor.execute(sql, params)
            finally:
                cursor.execute("SET innodb_lock_wait_timeout = @idempotency_timeout")

    def look_again(self, claim: Claim, failure: DatabaseError | None) -> Row | None:
        if self._has_lost_callers_transaction():
            raise KeyInFlight from failure
        return super().look_again(claim, failure)

    def give_up(self, claim: Claim) -> None:
        # A request has no writes to lose. Any other caller must not take this for a mere refusal.
        if self._has_lost_callers_transaction() and not claim.in_request_transaction:
            raise transaction.TransactionManagementError(
                "The key is in flight, and the database has rolled back the caller's transaction."
            )

    def _has_lost_callers_transaction(self) -> bool:
        """InnoDB may answer a lost race by rolling back everything, our savepoint included."""
        return bool(self.connection.in_atomic_block and self.connection.needs_rollback)

    def delete_expired(self, now: datetime) -> Iterator[int]:
        expired = self.keys().filter(expires_at__lte=now).order_by("expires_at")
        unlocked = expired.select_for_update(skip_locked=True).values_list("id", flat=True)
        while True:
            with transaction.atomic(using=self.connection.alias):
                count = self._delete(list(unlocked[: self.purge_batch]))
            if not count:
                return
            yield count

    def _delete(self, ids: list[Any]) -> int:
        if not ids:
            return 0
        field = self.keys().model._meta.pk
        # Left to itself the optimiser may scan, and a DELETE waits for each locked row it passes.
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"DELETE k FROM {TABLE} k FORCE INDEX (PRIMARY) "
                f"WHERE id IN ({', '.join(['%s'] * len(ids))})",
                [field.get_db_prep_value(each, self.connection) for each in ids],
            )
            return int(cursor.rowcount)

    def is_contention(self, error: DatabaseError) -> bool:
        return bool(error.args) and error.args[0] in (RECORD_CHANGED, LOCK_WAIT_TIMEOUT, DEADLOCK)

    def is_read_only(self) -> bool:
        with self.connection.cursor() as cursor:
            cursor.execute("SELECT @@read_only")
            return cursor.fetchone()[0] not in (0, "OFF")
