"""Steps: parts of an operation that commit by themselves, so that a retry can skip them.

Only an operation with ``resumable=True`` reaches this package. Its committed steps and their
results are its *journal*, which is kept in the key's row.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from django_idempotency.core.hold import Hold
from django_idempotency.core.operation import Operation
from django_idempotency.steps.taking import RecordedSteps, Steps


def operation_of(hold: Hold, has_earlier_lock: bool = False) -> AbstractContextManager[None]:
    """Inside this block, ``current_operation()`` is the operation that has this key.

    ``has_earlier_lock`` says that a lock was taken before the view, as by a permission class.
    """
    if hold.claim.options.resumable:
        return _resumable(hold, has_earlier_lock)
    return Operation(hold, lambda: hold.claim.database)


def operation_without_key(database: Callable[[], str], resumable: bool) -> Operation:
    return Operation(None, database, Steps(database).take if resumable else None)


@contextmanager
def _resumable(hold: Hold, has_earlier_lock: bool) -> Iterator[None]:
    steps = RecordedSteps(hold, has_earlier_lock)
    with steps.obstacles, Operation(hold, steps.database, steps.take):
        yield
    hold.require_key()  # The work may have caught KeyInFlight from a step. It must not commit.
