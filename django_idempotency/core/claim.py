"""The promise: an operation commits its writes together with its result, or leaves nothing."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from inspect import isasyncgenfunction, isgeneratorfunction, unwrap
from typing import Any, NamedTuple, TypeVar

from django.core.exceptions import ImproperlyConfigured

from django_idempotency.core import reports
from django_idempotency.core.hold import Hold
from django_idempotency.core.operation import Operation
from django_idempotency.core.steps import Steps
from django_idempotency.core.waiting import take_or_refuse
from django_idempotency.databases import table_for
from django_idempotency.databases.answers import Finished, Row
from django_idempotency.exceptions import (
    REUSE_ADVICE,
    KeyInFlight,
    KeyReentered,
    KeyReused,
    OperationAbandoned,
    Refusal,
)
from django_idempotency.formats import encryption, fingerprints, journal
from django_idempotency.identity import Claim

T = TypeVar("T")


class Result(NamedTuple):
    """What is kept for the retries."""

    payload: bytes
    status: int | None = None
    # Kept instead, if the database cannot take the payload. With None, that is an error.
    fallback: bytes | None = None


# In place of a result: commit the work's writes, store nothing, and leave the key free.
UNSTORED = Result(b"unstored")


def run(
    claim: Claim, work: Callable[[Hold], tuple[T, Result | None]], replay: Callable[[Result], T]
) -> tuple[T, datetime | None]:
    """Do the work once for this key, replay its result, or raise a ``Refusal``.

    ``work`` gives what the caller gets, and what to keep; keeping ``None`` rolls back. This gives
    what the caller gets, and when the key expires.
    """
    identity, table = claim.identity, table_for(claim.database)
    encryption.ciphers()  # If the encryption keys are unusable, fail now and not after the work.
    if identity.id in table.held:
        raise KeyReentered(
            f"The key {identity.key!r} is held by a caller of {identity.endpoint}. "
            "Give the inner operation a key of its own."
        )
    try:
        # 1. Look, and 2. take. A finished row is only read. Any other is inserted or locked, in a
        # transaction. That lock is the whole claim: with no lease and no timer, a live worker
        # keeps its key however slow it is, and a dead one frees it when its connection closes.
        answer = take_or_refuse(claim, table)

        if isinstance(answer, Finished):
            row = answer.row
            _require_retry_of(row, claim)
            payload = encryption.unseal(row.result or b"", identity.id.bytes)
            value = replay(Result(payload, row.status))
            reports.replayed(identity)
            return value, row.expires_at

        # 3. Run the work in that transaction, and write its result to the row. Leaving the block
        # commits both at once. An exception rolls both back, which frees the key.
        with Hold(claim, table, answer) as hold:
            if hold.row.journal:  # An earlier attempt committed some steps, and this one resumes.
                _require_retry_of(hold.row, claim)
            value, result = _as_operation(work, hold)
            if result is None or hold.wants_rollback():
                hold.roll_back()
                return value, None
            if result is UNSTORED:
                hold.free_key()
                return value, None
            hold.finish(*result)
            table.connection.on_commit(partial(reports.completed, identity))
        return value, hold.row.expires_at
    except Refusal as error:
        reports.refused(identity, error)
        error.add_note(f"In {identity.endpoint!r}, with the key {identity.key!r}.")
        if isinstance(error, KeyInFlight):
            table.give_up(claim)
        raise


def _as_operation(work: Callable[[Hold], T], hold: Hold) -> T:
    """Run the work so that it can use ``current_operation()``."""
    key_id, database = hold.claim.identity.id, lambda: hold.claim.database
    if not hold.claim.resumable:
        with Operation(key_id, database, None):
            return work(hold)
    with Steps(hold) as steps, Operation(key_id, database, steps.take):
        outcome = work(hold)
    hold.require_key()  # The work may have caught KeyInFlight from a step. It must not commit.
    return outcome


def _require_retry_of(row: Row, claim: Claim) -> None:
    """Refuse the claim unless it may have the result, or the steps, that this row holds."""
    key_id = claim.identity.id
    if row.fingerprint == fingerprints.ABANDONED:
        raise OperationAbandoned
    if fingerprints.is_recovering(row.fingerprint):
        raise KeyInFlight
    for name, first in journal.notes(row.steps, key_id).get("conditions", {}).items():
        if claim.conditions.get(name, first) != first:
            raise KeyReused(
                f"This idempotency key was already used with another {name}. {REUSE_ADVICE}"
            )
    if fingerprints.load(row.fingerprint, key_id) != claim.fingerprint:
        raise KeyReused


def refuse_generator(function: Callable[..., Any], name: str) -> None:
    if any(test(unwrap(function)) for test in (isgeneratorfunction, isasyncgenfunction)):
        raise ImproperlyConfigured(
            f"{name} is a generator, so its work would be done after the commit. "
            "Return a finished value, or guard the work for each item."
        )
