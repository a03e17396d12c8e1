"""Watching the key's connection, for what Django's transaction state does not tell."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.db import Error

from django_idempotency.databases.statements import is_write
from django_idempotency.exceptions import KeyInFlight

if TYPE_CHECKING:
    from django_idempotency.core.lock import Lock


class Watch:
    """Sees each statement and each ``set_rollback()``, for as long as the work runs."""

    in_step = False
    has_written = False  # Outside any step.

    def __init__(self, lock: Lock) -> None:
        self.lock = lock
        self.connection = lock.table.connection

    def start(self) -> None:
        self.mark_step(False)
        self.connection.rollback_exc = None  # Django never clears it.
        self.connection.execute_wrappers.insert(0, self)
        # Django has one flag for a rollback that was asked for and for one that an error forced.
        self.outer = vars(self.connection).get("set_rollback")
        self.connection.set_rollback = self.set_rollback

    def stop(self) -> None:
        self.connection.execute_wrappers.remove(self)
        del self.connection.set_rollback
        if self.outer:
            self.connection.set_rollback = self.outer

    def has_effects(self) -> bool:
        """Whether a write or an ``on_commit`` hook has been made outside any step."""
        return self.has_written or len(self.connection.run_on_commit) > self.earlier_hooks

    def mark_step(self, in_step: bool) -> None:
        self.in_step = in_step
        self.earlier_hooks = len(self.connection.run_on_commit)

    def set_rollback(self, rollback: bool) -> None:
        if self.outer:
            self.outer(rollback)
        else:
            type(self.connection).set_rollback(self.connection, rollback)
        self.lock.wants_rollback = rollback

    def __call__(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        if not (self.in_step or self.has_written) and is_write(str(sql)):
            if self.lock.is_lost:
                raise KeyInFlight
            self.has_written = not self.lock.table.only_locks(sql)
        try:
            result = execute(sql, *args)
        except Error as error:
            if self.connection.in_atomic_block and self.lock.table.ends_transaction(error):
                self.connection.needs_rollback, self.connection.rollback_exc = True, error
            raise
        self.lock.wants_rollback = False  # It was for an inner block, which has now ended.
        return result
