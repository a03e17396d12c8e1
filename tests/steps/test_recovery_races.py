"""Never both a recovery and a resumed retry, wherever either is killed or interrupted."""

from functools import partial

import pytest

from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import ABANDONED, IN_FLIGHT, RAN, REPLAYED, send
from tests.support.concurrency.marks import commits, staged
from tests.support.concurrency.points import each_kill, each_pause
from tests.support.concurrency.settling import recover_one, strand

pytestmark = [staged, commits]

PAID = ["order", "charge", "invoice"]
retry = partial(send, "checkout")


def settled(key):
    """Close the key if it is still open. Gives a late retry's outcome, the rows, and any refund."""
    books.await_transactions()
    early = retry(key).outcome
    recover_one(key)
    return early, retry(key).outcome, books.parts(key), set(stage.notes(f"{key} refunded"))


def assert_one_or_the_other(late, parts, refunds, where):
    if refunds:
        assert (late, parts[-2:], len(refunds)) == (ABANDONED, ["refund", "cancel"], 1), where
        assert "invoice" not in parts, where
        assert len(set(parts)) == len(parts), where
    else:
        assert (late, parts) == (REPLAYED, PAID), where


def test_after_a_kill_at_any_point_of_an_undo_no_retry_resumes(fork, configure):
    configure()
    survivor, seen = fork(), set()
    for key, where in each_kill(partial(survivor.call, strand), recover_one):
        early, *end = survivor.call(settled, key)
        assert_one_or_the_other(*end, where)
        seen.add(early)
    assert seen == {RAN, IN_FLIGHT, ABANDONED}


@pytest.mark.slow
def test_after_a_kill_at_any_point_of_finishing_there_is_one_invoice(fork, configure):
    configure()
    survivor = fork()
    for key, where in each_kill(partial(survivor.call, strand), recover_one, "finish"):
        survivor.call(books.await_transactions)
        survivor.call(retry, key)
        survivor.call(recover_one, key, "finish")
        assert survivor.call(retry, key).outcome == REPLAYED, where
        assert survivor.call(books.parts, key) == PAID, where


@pytest.mark.parametrize(
    ("prepare", "paused", "intruder"),
    [
        (strand, recover_one, retry),
        pytest.param(strand, retry, recover_one, marks=pytest.mark.slow),
        pytest.param(str, retry, recover_one, marks=pytest.mark.slow),
        (strand, recover_one, recover_one),
    ],
    ids=["a retry intrudes", "on a retry", "on a live first attempt", "on another recovery"],
)
def test_wherever_they_meet_only_one_takes_effect(pair, prepare, paused, intruder):
    endings = set()
    for key, *answers in each_pause(*pair, prepare, paused, intruder):
        where = stage.notes("paused")[-1], answers
        _, *end = pair[1].call(settled, key)
        assert_one_or_the_other(*end, where)
        assert answers.count(1) <= 1, where
        if RAN in [getattr(answer, "outcome", None) for answer in answers]:
            assert not end[2], where
        endings.add(end[0])
    assert endings == ({ABANDONED} if paused is intruder else {ABANDONED, REPLAYED})
