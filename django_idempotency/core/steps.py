"""Steps: parts of an operation that commit by themselves, so that a retry can skip them."""

from collections.abc import Callable
from typing import Any, NoReturn

from django.db import connections, transaction

from django_idempotency.core.effects import Effects
from django_idempotency.core.hold import Hold
from django_idempotency.databases.statements import is_claim, is_write
from django_idempotency.exceptions import KeyInFlight, OperationError
from django_idempotency.formats import journal, results


def refuse(name: object, problem: str) -> NoReturn:
    raise OperationError(f"The step {name!r} {problem}.")


def run_atomically(name: str, call: Callable[[], Any], database: str) -> tuple[Any, bytes]:
    """The step's value, and its stored form. A step that fails leaves nothing, even if caught."""
    with transaction.atomic(using=database):
        value = call()
        _require_no_rollback(name, database)
        return value, results.dump(value, database)


class Steps(Effects):
    """The steps of an operation that has a key. Their results go in the journal in its row."""

    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.connection)
        self.hold = hold

    def take(self, name: str, call: Callable[[], Any]) -> Any:
        hold, key_id, database = self.hold, self.hold.claim.identity.id, self.hold.claim.database
        self._check(name)
        if (recorded := journal.find(hold.row.journal, key_id, name)) is not None:
            return results.load(recorded, database)
        try:
            value, payload = run_atomically(name, call, database)
            hold.commit_step(journal.add(hold.row.journal, key_id, name, payload))
        finally:
            self.forget()  # What the step did is committed, or else rolled back.
        return value

    def _check(self, name: str) -> None:
        if connections[self.hold.claim.database] is not self.connection:
            refuse(name, "is outside its operation's thread. In async code, use await astep()")
        self.hold.require_key()
        if self.exist():
            refuse(
                name,
                "follows a write or an on_commit hook made outside a step, which a retry would "
                "repeat. Move that into a step, or after the last one",
            )
        if not self.hold.blocks_to_commit():
            refuse(
                name,
                "cannot commit inside another transaction. Remove the atomic() block or guarded "
                "function around it; a step is atomic already",
            )
        _require_no_rollback(name, self.hold.claim.database)

    def _see(self, execute: Callable[..., Any], sql: object, *args: Any) -> Any:
        if self.hold.is_lost and (is_write(str(sql)) or is_claim(str(sql))):
            raise KeyInFlight  # The work caught this from a step. Stop it at its next write.
        return super()._see(execute, sql, *args)


def _require_no_rollback(name: str, database: str) -> None:
    if transaction.get_rollback(database):
        refuse(
            name,
            "cannot commit: its transaction is marked for rollback. Catch database errors "
            "outside an atomic() block of their own",
        )
