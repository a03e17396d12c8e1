"""Races made to order: an intruder comes at each point of an operation that is paused there."""

from functools import partial

import pytest

from django_idempotency.core.purge import purge
from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import IN_FLIGHT, RAN, REPLAYED, outcomes, send
from tests.support.concurrency.marks import commits, purges, row_locks, staged
from tests.support.concurrency.points import each_pause

pytestmark = [staged, commits]


@pytest.fixture
def at_every_pause(pair):
    """For each point: its key, the paused attempt's answer, and what the intruder gave."""

    def sweep(entrance, intrude, expired=False):
        prepare = partial(books.leave_expired, entrance) if expired else str
        return each_pause(*pair, prepare, partial(send, entrance), partial(intrude, entrance))

    return sweep


@pytest.mark.parametrize("expired", [False, True], ids=["new", "expired"])
def test_wherever_a_duplicate_arrives_exactly_one_of_the_two_runs(at_every_pause, expired):
    for key, *answers in at_every_pause("view", send, expired):
        where = stage.notes("paused")[-1], answers
        assert sorted(outcomes(answers)) in ([IN_FLIGHT, RAN], [RAN, REPLAYED]), where
        winner = answers[outcomes(answers).index(RAN)]
        assert books.effects(key) == [("payment", winner.ticket)], where


def test_wherever_a_duplicate_arrives_each_step_is_taken_once(at_every_pause):
    took_over = 0

    for key, *answers in at_every_pause("checkout", send):
        where = stage.notes("paused")[-1], answers
        assert sorted(outcomes(answers)) in ([IN_FLIGHT, RAN], [RAN, REPLAYED]), where
        assert books.parts(key) == ["order", "charge", "invoice"], where
        assert stage.count(f"{key} ordered") == stage.count(f"{key} charged") == 1, where
        (_, began), _, (_, finished) = books.effects(key)
        took_over += began != finished

    assert took_over >= 2  # The duplicate did get in after each step.


def run_the_purge(entrance, key):
    return purge().deleted


@purges
@row_locks
def test_wherever_the_purge_arrives_an_expired_key_runs_once_and_is_kept(at_every_pause, fork):
    deleted, checker = set(), fork()

    for key, answer, purged in at_every_pause("view", run_the_purge, expired=True):
        where = stage.notes("paused")[-1], answer
        if answer.outcome == IN_FLIGHT:  # Its snapshot is older than the purge.
            assert books.keeps_a_snapshot(), where
            answer = checker.call(send, "view", key)
        assert answer.outcome == RAN, where
        assert checker.call(send, "view", key) == answer._replace(outcome=REPLAYED), where
        assert books.effects(key) == [("payment", answer.ticket)], where
        deleted.add(purged)

    assert deleted == {0, 1}  # It took the row before the lock, and passed over it afterwards.
