"""Watching an operation's statements, for what Django's transaction state does not tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.db import Error

from django_idempotency.databases.statements import is_write
from django_idempotency.exceptions import KeyInFlight

if TYPE_CHECKING:
    from django_idempotency.core.lock import Lock


class Watch:
    """An execute wrapper on the key's connection, for as long as the work runs."""

    in_step = False
    has_written = False  # Outside any step.

    def __init__(self, lock: Lock) -> None:
        self.lock = lock
        self.connection = lock.table.connection

    def start(self) -> None:
        self.connection.rollback_exc = None
        self.connection.execute_wrappers.insert(0, self)

    def stop(self) -> None:
        self.connection.execute_wrappers.remove(self)

    def __call__(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        if not self.in_step and is_write(str(sql)):
            if self.lock.is_lost:
                raise KeyInFlight
            self.has_written = True
        # rollback_exc tells a rollback that an error forced from one that was asked for. Django
        # sets it for some errors only, and never clears it.
        try:
            result = execute(sql, *args)
        except Error as error:
            self.connection.rollback_exc = error
            if self.connection.in_atomic_block and self.lock.table.ends_transaction(error):
                self.connection.needs_rollback = True
            raise
        self.connection.rollback_exc = None
        return result
