"""Noticing what work has done in its transaction. Only steps and forms need to know."""

from collections.abc import Callable
from typing import Any, Self

from django_idempotency.databases.statements import is_write


class Effects:
    """While it is entered, this sees each statement that Django runs on the connection."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.forget()

    def __enter__(self) -> Self:
        # First in the list, because Django's execute_wrapper() removes whichever is last.
        self.connection.execute_wrappers.insert(0, self._see)
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.execute_wrappers.remove(self._see)

    def forget(self) -> None:
        self._has_written = False
        self._earlier_hooks = len(self.connection.run_on_commit)

    def exist(self) -> bool:
        """Whether there has been a write or a new ``on_commit`` hook."""
        return self._has_written or len(self.connection.run_on_commit) > self._earlier_hooks

    def _see(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        self._has_written = self._has_written or is_write(str(sql))
        return execute(sql, *args)
