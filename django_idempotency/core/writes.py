"""Whether work has written anything that a rollback would take away."""

from collections.abc import Callable
from typing import Any, Self

from django_idempotency.core.hold import Hold
from django_idempotency.databases import statements
from django_idempotency.databases.answers import Row


class Writes:
    """While it is entered, this sees each statement that Django runs on the connection.

    It runs for every request that has a key, so it asks the database nothing. It therefore misses
    a write that is made by ``SELECT some_function()``.
    """

    def __init__(self, hold: Hold) -> None:
        self.hold, self.connection = hold, hold.connection
        # For each write: the key's row as the last step left it, and the open savepoints.
        self._writes: list[tuple[Row, list[str | None]]] = []
        self._earlier_hooks = len(self.connection.run_on_commit)

    def __enter__(self) -> Self:
        # First in the list, because Django's execute_wrapper() removes whichever is last.
        self.connection.execute_wrappers.insert(0, self._see)
        return self

    def __exit__(self, *exception: object) -> None:
        self.connection.execute_wrappers.remove(self._see)

    def count(self) -> int:
        """The writes that no step has committed. An ``on_commit`` hook counts as one."""
        hooks = len(self.connection.run_on_commit) - self._earlier_hooks
        return max(hooks, 0) + sum(row is self.hold.row for row, _ in self._writes)

    def _see(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        result, text = execute(sql, *args), str(sql)
        if savepoint := statements.savepoint_rolled_back(text):
            self._writes = [write for write in self._writes if savepoint not in write[1]]
        elif statements.wrote(text, args[-1]["cursor"]) and self.connection.in_atomic_block:
            self._writes.append((self.hold.row, self.connection.savepoint_ids.copy()))
        return result
