"""What a step refuses: anything that the work has outside a step, and a commit would spoil."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from django.db import connections, transaction

from django_idempotency import compat
from django_idempotency.core.hold import Hold
from django_idempotency.core.reports import warn_once
from django_idempotency.core.watcher import Watcher
from django_idempotency.databases import statements
from django_idempotency.exceptions import OperationError

WRITE = (
    "follows a write or an on_commit hook made outside a step, which a retry would repeat. Move "
    "that into a step, or after the last one"
)
LOCK = (
    "would end a lock taken outside a step, such as by select_for_update(). Lock, check and write "
    "in one step, or after the last one"
)
CURSOR = "would close the cursor of a QuerySet.iterator(). Read the rows into a list first"
NESTED = (
    "cannot commit inside another transaction. Remove the atomic() block or guarded function "
    "around it; a step is atomic already"
)
ONLY_LOCKED = (
    "The step %r took a lock and wrote nothing. Its commit ends that lock, so the lock does "
    "not protect later code. Lock, check and write in one step, or after the last one."
)


def refuse(name: object, problem: str) -> NoReturn:
    raise OperationError(f"The step {name!r} {problem}.")


def require_no_rollback(name: str, database: str) -> None:
    if transaction.get_rollback(database):
        refuse(
            name,
            "cannot commit: its transaction is marked for rollback. Catch database errors "
            "outside an atomic() block of their own",
        )


class Locks:
    """While it is entered, this notes the locks that the watched code takes."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher
        # Whether there is one from inside the code's own atomic(), and one from outside any.
        self.has_inner_lock = self.has_outer_lock = False

    def __enter__(self) -> None:
        self.watcher.listeners.append(self._see)
        self._stop = compat.django.watch_select_for_update(self.watcher.connection, self._note)

    def __exit__(self, *exception: object) -> None:
        self._stop()

    def _see(self, run: Callable[[], Any], sql: str, *args: object) -> Any:
        if statements.is_lock(sql):
            self._note()
        return run()

    def _note(self) -> None:
        if self.watcher.own_block():
            self.has_inner_lock = True
        else:
            self.has_outer_lock = True


class Obstacles(Locks):
    def __init__(self, hold: Hold, has_earlier_lock: bool) -> None:
        super().__init__(hold.watcher)
        self.hold, self.has_outer_lock = hold, has_earlier_lock
        # With no key, a lock taken in the work's own atomic() ends with that block. Under
        # ATOMIC_REQUESTS it lasts until the request ends, so the work may be relying on it.
        self._locks_last = hold.claim.in_request_transaction
        self._held_before = hold.table.held_by_transaction()
        self._first_advisory = {each for each in self._held_before if each.kind == "advisory"}

    def forget(self) -> None:
        self.has_inner_lock = self.has_outer_lock = False
        if not self.hold.is_lost:
            self.hold.count_writes_from_now()
            self._held_before = self.hold.table.held_by_transaction()

    def require_none(self, name: str, may_commit: bool) -> None:
        hold, connection = self.hold, self.hold.connection
        if connections[hold.claim.database] is not connection:
            refuse(name, "is outside its operation's thread. In async code, use await astep()")
        hold.require_key()
        if not may_commit:
            refuse(name, NESTED)
        require_no_rollback(name, hold.claim.database)
        if hold.has_written():
            refuse(name, WRITE)
        # The database may know of more, such as a lock that a decorator took before the view.
        held = hold.table.held_by_transaction()
        if len(connection.atomic_blocks) > len(compat.django.open_blocks(connection)):
            held -= self._held_before  # A TestCase never commits, so earlier requests' remain.
        kinds = {each.kind for each in held}
        if self.has_outer_lock or (self._locks_last and (self.has_inner_lock or "lock" in kinds)):
            refuse(name, LOCK)
        if "cursor" in kinds:
            refuse(name, CURSOR)

    @contextmanager
    def around_step(self, name: str) -> Iterator[None]:
        # An advisory lock may be the session's, which a commit leaves alone, or the transaction's.
        # PostgreSQL does not say which, so see whether it is still there afterwards.
        try:
            yield
        except BaseException:
            self.hold.queued.clear()
            raise
        finally:
            self.has_inner_lock = False  # What the step did is now committed or rolled back.
        advisory, self._first_advisory = self._first_advisory, set()
        if self._locks_last and advisory - self._held_before:
            refuse(name, "has committed, and so ended an advisory lock taken before the view began")

    def warn_if_only_locked(self, name: str) -> None:
        if self._locks_last and self.has_inner_lock and not self.watcher.writes:
            warn_once(ONLY_LOCKED, name)
