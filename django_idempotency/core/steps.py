"""Steps: parts of an operation that commit by themselves, so that a retry can skip them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from django.db import connections, transaction

from django_idempotency.core.effects import Effects
from django_idempotency.core.hold import Hold
from django_idempotency.core.reports import warn_once
from django_idempotency.databases import statements
from django_idempotency.databases.answers import Settings
from django_idempotency.exceptions import KeyInFlight, OperationError
from django_idempotency.formats import journal, results

T = TypeVar("T")

# Each step writes the whole journal again, so the cost grows with the square of their number.
MAX_STEPS = 500
TOO_MANY = (
    f"is past the limit of {MAX_STEPS} steps. The earlier ones have committed. For a list of "
    "items, guard each with @once instead"
)
ONLY_LOCKED = (
    "The step %r took a lock and wrote nothing. Its commit ends that lock, so the lock does "
    "not protect later code. Lock, check and write in one step, or after the last one."
)

# What a step's commit would spoil, if the work has it outside a step.
OBSTACLES = {
    "write": "follows a write or an on_commit hook made outside a step, which a retry would "
    "repeat. Move that into a step, or after the last one",
    "lock": "would end a lock taken outside a step, such as by select_for_update(). Lock, check "
    "and write in one step, or after the last one",
    "cursor": "would close the cursor of a QuerySet.iterator(). Read the rows into a list first",
}


def refuse(name: object, problem: str) -> NoReturn:
    raise OperationError(f"The step {name!r} {problem}.")


def run_atomically(
    name: str, call: Callable[[], Any], database: str, record: Callable[[bytes], T]
) -> tuple[Any, T]:
    """The step's value, and its record. A step that fails leaves nothing, even if it is caught."""
    with transaction.atomic(using=database):
        value = call()
        _require_no_rollback(name, database)
        return value, record(results.dump(value, database))


class Steps(Effects):
    """The steps of an operation that has a key. Their results go in the journal in its row."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold)
        # A database cannot list its custom settings, so their names are noted as they are set.
        self._setting_names: set[str] = set()
        self._first_settings = self._settings()

    def take(self, name: str, call: Callable[[], Any]) -> Any:
        hold, database = self.hold, self.hold.claim.database
        self._check(name)
        finished = journal.names(hold.row.journal)
        if name in finished:
            return self.recorded(name)
        if len(finished) == MAX_STEPS:  # A longer journal is older than the limit, and may finish.
            refuse(name, TOO_MANY)
        # With no key, a step's locks and SET LOCAL outlast it only under ATOMIC_REQUESTS.
        outlast = hold.claim.in_request_transaction
        earlier, locks = {} if outlast else self._settings(), self.advisory_locks
        try:
            value, steps = run_atomically(name, call, database, partial(self._journal_with, name))
            if outlast and self._seen == {"lock"}:
                warn_once(ONLY_LOCKED, name)
            latest = self._settings()
            carried = partial(self._carried, latest if outlast else earlier, latest)
            hold.commit_step(steps, self._first_settings, carried)
        finally:
            self.forget()  # What the step did is committed, or else rolled back.
        if outlast and locks - self.advisory_locks:
            refuse(name, "has committed, and so ended an advisory lock taken before the view began")
        return value

    def recorded(self, name: str) -> Any:
        """What a finished step gave."""
        steps, claim = self.hold.row.journal, self.hold.claim
        # A later step may have deleted an instance that this one gave.
        may_be_deleted = name != journal.names(steps)[-1]
        return results.load(
            journal.find(steps, claim.identity.id, name), claim.database, may_be_deleted
        )

    def commit(self) -> None:
        """Commit the row as it is, before any work."""
        self.hold.commit_step(
            self.hold.row.journal, self._first_settings, self._first_settings.copy
        )
        self.forget()

    def _settings(self) -> Settings:
        return self.hold.table.settings(self._setting_names)

    def _carried(self, wanted: Settings, latest: Settings) -> Settings:
        """After a commit: the settings as they now are, but as ``wanted`` where it undid one."""
        if wanted == latest:
            return wanted
        lasting = self._settings()
        return lasting | {n: v for n, v in wanted.items() if lasting.get(n) != latest.get(n)}

    def _journal_with(self, name: str, payload: bytes) -> str:
        steps = journal.add(self.hold.journal(), self.hold.claim.identity.id, name, payload)
        self.hold.require_room(steps)
        return steps

    def _check(self, name: str) -> None:
        if connections[self.hold.claim.database] is not self.connection:
            refuse(name, "is outside its operation's thread. In async code, use await astep()")
        self.hold.require_key()
        if not self.hold.blocks_to_commit():
            refuse(
                name,
                "cannot commit inside another transaction. Remove the atomic() block or guarded "
                "function around it; a step is atomic already",
            )
        if kinds := self.kinds():
            refuse(name, OBSTACLES[max(kinds)])
        _require_no_rollback(name, self.hold.claim.database)

    def _see(self, execute: Callable[..., Any], sql: object, params: object, *args: Any) -> Any:
        text = str(sql)
        if self.hold.is_lost and (statements.is_write(text) or statements.is_claim(text)):
            raise KeyInFlight  # The work caught this from a step. Stop it at its next write.
        self._setting_names.update(statements.setting_names(text, params))
        return super()._see(execute, sql, params, *args)


def _require_no_rollback(name: str, database: str) -> None:
    if transaction.get_rollback(database):
        refuse(
            name,
            "cannot commit: its transaction is marked for rollback. Catch database errors "
            "outside an atomic() block of their own",
        )
