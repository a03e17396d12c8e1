"""MariaDB and MySQL."""

from datetime import datetime
from typing import Any
from uuid import UUID

from django.core.exceptions import ImproperlyConfigured
from django.db import DatabaseError, Error

from django_idempotency.databases.table import TABLE, Table
from django_idempotency.identity import Identity
from django_idempotency.models import IdempotencyKey

RECORD_CHANGED = 1020
LOCK_WAIT_TIMEOUT = 1205
DEADLOCK = 1213

DO_NOT_WAIT = "SET STATEMENT innodb_lock_wait_timeout = 0 FOR"  # MariaDB only.


class MySQLTable(Table):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        if not connection.features.supports_transactions:
            raise ImproperlyConfigured("Idempotency keys need transactions: use InnoDB.")

    def insert(self, identity: Identity) -> None:
        # Not INSERT IGNORE, whose shared locks deadlock; and no lock before the insert, as its
        # gap lock would stop unrelated keys.
        sql, params = self.insert_statement(identity)
        sql += " ON DUPLICATE KEY UPDATE id = id"
        with self.connection.cursor() as cursor:
            if self.connection.mysql_is_mariadb:
                cursor.execute(f"{DO_NOT_WAIT} {sql}", params)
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

    def is_contention(self, error: DatabaseError) -> bool:
        return bool(error.args) and error.args[0] in (RECORD_CHANGED, LOCK_WAIT_TIMEOUT, DEADLOCK)

    def ends_transaction(self, error: Error) -> bool:
        return bool(error.args) and error.args[0] in (RECORD_CHANGED, DEADLOCK)

    def only_locks(self, sql: object) -> bool:
        return str(sql).startswith(f"{DO_NOT_WAIT} INSERT INTO {TABLE} ")

    def delete_locked(self, ids: list[UUID], now: datetime) -> int:
        # Left to itself the optimiser may scan, and a DELETE waits for each locked row it passes.
        field: Any = IdempotencyKey._meta.pk
        with self.connection.cursor() as cursor:
            cursor.execute(
                f"DELETE k FROM {TABLE} k FORCE INDEX (PRIMARY) "
                "WHERE id IN %s AND expires_at <= %s",
                [
                    tuple(field.get_db_prep_value(each, self.connection) for each in ids),
                    self.connection.ops.adapt_datetimefield_value(now),
                ],
            )
            return int(cursor.rowcount)

    def is_read_only(self) -> bool:
        with self.connection.cursor() as cursor:
            cursor.execute("SELECT @@read_only")
            return cursor.fetchone()[0] not in (0, "OFF")
