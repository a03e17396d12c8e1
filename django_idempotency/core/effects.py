"""Noticing what work has done in its transaction. A step must know this before it commits."""

from collections.abc import Callable
from typing import Any, Self

from django_idempotency import compat
from django_idempotency.core.hold import Hold
from django_idempotency.databases import statements


class Effects:
    """While it is entered, this sees each statement that Django runs on the connection.

    It also asks the database, which may know of more: a ``COPY``, or a write in a function.
    """

    def __init__(self, hold: Hold) -> None:
        self.hold, self.connection = hold, hold.connection
        self._depth = len(self.connection.atomic_blocks)
        self.forget()

    def __enter__(self) -> Self:
        # First in the list, because Django's execute_wrapper() removes whichever is last.
        self.connection.execute_wrappers.insert(0, self._see)
        self._stop_watching = compat.django.watch_select_for_update(self.connection, self._see_lock)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_watching()
        self.connection.execute_wrappers.remove(self._see)

    def forget(self) -> None:
        """Count from now on. A lock or a cursor from before, such as a permission's, still counts.

        In a ``TestCase`` they do not: nothing commits there, so those of earlier requests remain.
        """
        earlier = self.hold.table.traces()
        is_test = len(self.connection.atomic_blocks) > len(
            compat.django.open_blocks(self.connection)
        )
        self._earlier = {trace for trace in earlier if is_test or trace.kind == "write"}
        # These may be the session's, which outlast a commit. Only the commit shows which they are.
        self.advisory_locks = {trace for trace in earlier if trace.kind == "advisory"}
        self._earlier_hooks = len(self.connection.run_on_commit)
        self._seen: set[str] = set()

    def kinds(self) -> set[str]:
        """Which of "write", "lock" and "cursor" there are. An ``on_commit`` hook is a write."""
        kinds = {trace.kind for trace in self.hold.table.traces() - self._earlier} - {"advisory"}
        if not self.hold.claim.in_request_transaction:
            kinds.discard("lock")  # Only _see_lock() can tell whether it would have ended by now.
        if len(self.connection.run_on_commit) > self._earlier_hooks:
            kinds.add("write")
        return kinds | self._seen

    def _see(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        if statements.is_write(str(sql)):
            self._seen.add("write")
        elif statements.is_lock(str(sql)):
            self._see_lock()
        return execute(sql, *args)

    def _see_lock(self) -> None:
        # With no key and no ATOMIC_REQUESTS, a lock in the work's own block ends with that block.
        is_in_own_block = len(self.connection.atomic_blocks) > self._depth
        if self.hold.claim.in_request_transaction or not is_in_own_block:
            self._seen.add("lock")
