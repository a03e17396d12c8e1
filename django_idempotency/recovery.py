"""``recover``: the entrance for operations that stopped halfway, and that nobody retries."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from asgiref.sync import iscoroutinefunction
from django.http import HttpResponseBase

from django_idempotency import compat
from django_idempotency.core import reports
from django_idempotency.core.hold import Hold
from django_idempotency.core.operation import Operation
from django_idempotency.core.outcomes import Result
from django_idempotency.core.reports import logger
from django_idempotency.databases import table_for
from django_idempotency.databases.answers import Taken
from django_idempotency.exceptions import KeyInFlight, OperationAbandoned, OperationError
from django_idempotency.formats import fingerprints, journal, results
from django_idempotency.http import responses
from django_idempotency.identity import Claim, Identity, Scope, current_namespace, printable
from django_idempotency.options import EVENT_RETENTION, clean, get_settings
from django_idempotency.steps.taking import RecordedSteps

__all__ = ["recover"]

Handler = Callable[["Recovering"], object]


class Recovering(Operation):
    """The operation as a handler gets it. ``key`` is its ``IdempotencyKey``."""

    def __init__(self, key: Any, steps: RecordedSteps) -> None:
        super().__init__(steps.hold, steps.database, steps.take)
        self.key, self.results = key, _Results(steps)


class _Results(Mapping[str, Any]):
    """Each is loaded when asked for, so one that can no longer be loaded does not stop recovery."""

    def __init__(self, steps: RecordedSteps) -> None:
        self._steps, self._loaded = steps, dict[str, Any]()

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        if name not in self._loaded:
            self._loaded[name] = self._steps.recorded(name)
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __iter__(self) -> Iterator[str]:
        return iter(journal.names(self._steps.hold.row.steps))

    def __len__(self) -> int:
        return len(list(iter(self)))


def recover(
    keys: Iterable[Any], handler: Handler, /, *, retention: timedelta | float | None = None
) -> int:
    """Have ``handler`` finish or undo each of these halfway operations. Gives the number closed.

    What it returns is stored for late retries. ``None`` says that it has undone the operation.
    """
    if not callable(handler) or iscoroutinefunction(handler):
        raise TypeError("The handler of recover() must be a sync function.")
    kept = None if retention is None else clean({"retention": retention}, "recover()")["retention"]
    namespace, closed = printable(current_namespace()), 0
    # Another tenant's steps name rows by ids that would find this tenant's.
    for key in [key for key in keys if key.namespace == namespace]:
        if compat.django.open_blocks(table_for(key._state.db).connection):
            raise OperationError("recover() commits as it goes. Call it outside any transaction.")
        try:
            closed += close(key, handler, kept)
        except KeyInFlight:
            logger.info("Left %r, key %r, to another attempt.", key.endpoint, key.key)
        except Exception:
            logger.exception(
                "Could not recover %r: key %r, scope %r", key.endpoint, key.key, key.scope
            )
    return closed


def close(key: Any, handler: Handler | None, retention: timedelta | None = None) -> bool:
    """Close one operation, if it is halfway and nobody holds it. With no handler, abandon it."""
    table = table_for(key._state.db)
    identity = Identity(
        key.id, key.namespace, key.kind, Scope("", key.scope), key.key, key.endpoint
    )
    kept = retention or _retention_of(key)
    options = get_settings().options.replace(retention=kept, resumable=True)
    claim = Claim(identity, table.connection.alias, options)
    if key.id in table.held or not isinstance(answer := table.take(claim), Taken):
        return False
    with Hold(claim, table, answer) as hold:
        # The key may have been deleted, or used anew, since it was listed. And whoever abandons
        # it has seen only the steps that it had then.
        is_same = hold.row.journal and hold.row.created_at == key.created_at
        if not is_same or (handler is None and hold.row.journal != key.steps):
            hold.roll_back()
            return False
        result = handler and _settle(key, handler, hold)
        if result is None:
            hold.fingerprint = fingerprints.ABANDONED
            hold.finish(Result(b"", None if key.kind == "call" else OperationAbandoned.status))
        else:
            hold.finish(result, on_commit=reports.Report(claim).completed)
    outcome = "Abandoned" if result is None else "Recovered"
    logger.info("%s %s %r: key %r, scope %r", outcome, key.kind, key.endpoint, key.key, key.scope)
    return True


def _settle(key: Any, handler: Handler, hold: Hold) -> Result | None:
    steps = RecordedSteps(hold)
    with steps.obstacles:
        # Commit a mark before the handler can refund anything. From then on no retry resumes the
        # operation, even if the handler dies and everything else that it did rolls back.
        if not fingerprints.is_recovering(hold.fingerprint):
            hold.fingerprint = fingerprints.RECOVERING + (hold.fingerprint or b"")
            steps.commit(hold.row.journal)
        with (operation := Recovering(key, steps)):
            value = handler(operation)
            result = None if value is None else _to_store(value, hold)
    hold.require_key()  # The handler may have caught KeyInFlight from a step.
    hold.fingerprint = (hold.fingerprint or b"").removeprefix(fingerprints.RECOVERING) or None
    return result


def _to_store(value: object, hold: Hold) -> Result:
    if hold.claim.identity.kind == "call":
        return Result(results.dump(value, hold.claim.database))
    options = get_settings().options
    # DRF's Response has no renderer outside its view.
    if not isinstance(value, HttpResponseBase) or not getattr(value, "is_rendered", True):
        raise TypeError(
            "For a view, a handler returns None or a rendered response such as a JsonResponse, "
            f"not a {type(value).__name__}."
        )
    if value.status_code in options.rollback_statuses:
        raise OperationError(f"The handler answered {value.status_code}, which is never stored.")
    return Result(responses.capture(value, options.max_response_bytes), value.status_code)


def _retention_of(key: Any) -> timedelta:
    if noted := journal.notes(key.steps, key.id).get("retention"):
        return timedelta(*noted)
    return EVENT_RETENTION if key.kind == "event" else get_settings().options.retention
