"""SIGKILL just before and just after every statement and commit, wherever those turn out to be."""

import signal
from itertools import count, product

import pytest

from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import CALLS, RAN, REPLAYED, RESUMABLE, VIEWS, send
from tests.support.concurrency.marks import commits, staged
from tests.support.concurrency.points import dying_at
from tests.support.concurrency.workers import Died, Worker

pytestmark = [staged, commits]

# The others cannot be in a caller's transaction, or are then no different from "once".
CAN_BE_ATOMIC = ["view", "drf", "form", "webhook", "checkout", "once"]

# With the steps of "checkout", these reach every statement of the claim.
ON_EVERY_DATABASE = [
    ("view", "autocommit", "new"),
    ("view", "autocommit", "expired"),
    ("view", "atomic", "new"),
    ("once", "atomic", "expired"),
]
# These add only a thin layer to an entrance that make test does kill.
THIN = ["form", "async once", "async steps"]


def cases():
    """On the main database, make test adds the other entrances."""
    entrances = [(name, "autocommit") for name in VIEWS + CALLS]
    entrances += [(name, "atomic") for name in CAN_BE_ATOMIC]
    for (entrance, mode), state in product(entrances, ["new", "expired"]):
        case = entrance, mode, state
        if case in ON_EVERY_DATABASE:
            yield pytest.param(*case, marks=pytest.mark.database_layer)
        elif (mode, state) == ("autocommit", "new") and entrance not in THIN:
            yield case
        else:
            yield pytest.param(*case, marks=pytest.mark.slow)


def recover(entrance, key):
    books.await_transactions()
    left = books.effects(key)
    return left, send(entrance, key), send(entrance, key), books.effects(key)


@pytest.mark.parametrize(("entrance", "mode", "state"), list(cases()))
def test_the_first_retry_after_a_kill_at_any_point_succeeds_with_one_effect(
    configure, fork, entrance, mode, state
):
    configure(atomic=mode == "atomic")
    send(entrance, "warm-up")  # So that no victim spends its short life on imports.
    survivor, whole, seen = fork(), books.parts_of_one_run(entrance), set()

    for point in count():
        key = f"K{point}"
        if state == "expired":
            survivor.call(books.leave_expired, entrance, key)
        with Worker() as victim:
            try:
                unharmed = victim.call(dying_at, point, send, entrance, key)
                break
            except Died:
                assert victim.process.exitcode == -signal.SIGKILL
        left, retry, repeat, effects = survivor.call(recover, entrance, key)

        where = f"killed {stage.notes('killed')[-1]}"
        assert retry.outcome == (REPLAYED if len(left) == len(whole) else RAN), (where, retry)
        assert [part for part, _ in effects] == whole, where
        assert effects[: len(left)] == left, where
        assert repeat.outcome == REPLAYED, where
        if entrance != "webhook":
            assert retry.ticket == repeat.ticket == effects[-1][1], where
        if entrance in RESUMABLE:
            assert len(set(stage.notes(f"{key} charged"))) == 1, where
        seen.add(len(left))

    assert unharmed.outcome == RAN
    # The sweep did cross every commit.
    assert seen == set(range(len(whole) + 1))
    assert {"before COMMIT", "after COMMIT"} <= set(stage.notes("killed"))
