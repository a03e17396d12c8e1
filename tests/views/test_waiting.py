"""The ``wait`` option: a duplicate stays for the first attempt's outcome."""

import pytest
from django.db import connection, transaction

from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import (
    FAILED,
    IN_FLIGHT,
    RAN,
    REPLAYED,
    REUSED,
    new_attempt,
    send,
)
from tests.support.concurrency.marks import commits, row_locks, staged
from tests.support.concurrency.points import at_every_point

pytestmark = [staged, commits, pytest.mark.usefixtures("atomic")]


def send_watched(entrance, amount):
    def visit(side, statement):
        if side == "before":
            stage.mark("asked")
        if side == "after" and statement.startswith("ROLLBACK"):
            stage.mark("turned away")

    with at_every_point(visit):
        return send(entrance, amount=amount)


@pytest.fixture
def overlap(fork):
    """The answers of a first attempt, and of a duplicate that was seen to be waiting for it.

    SQLite's queue cannot be seen, so there the duplicate is only known to have set out.
    """

    def run(entrance, cues="", amount=10):
        first = fork().start(send, entrance, cues=f"hold {cues}")
        stage.wait("gate")
        duplicate = fork().start(send_watched, entrance, amount)
        stage.wait("asked" if connection.vendor == "sqlite" else "turned away")
        stage.release()
        return first.result(), duplicate.result()

    return run


@pytest.mark.parametrize("entrance", ["patient", "form"])
def test_a_duplicate_that_waits_gets_the_first_result(overlap, entrance):
    first, duplicate = overlap(entrance)

    assert duplicate == first._replace(outcome=REPLAYED)
    assert books.effects() == [("payment", first.ticket)]


def test_a_duplicate_that_waits_runs_if_the_first_fails(overlap):
    first, duplicate = overlap("patient", cues="fail")

    assert (first.outcome, duplicate.outcome) == (FAILED, RAN)
    assert books.effects() == [("payment", duplicate.ticket)]


def test_another_payload_that_waits_is_refused_as_reuse(overlap):
    first, duplicate = overlap("patient", amount=11)

    assert duplicate.outcome == REUSED
    assert books.effects() == [("payment", first.ticket)]


@pytest.mark.vendors("postgresql")
def test_with_no_wait_a_duplicate_gets_the_replay_if_the_first_ends_in_its_lock_wait(fork):
    first, duplicate = fork(), fork()
    blocked = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"

    # On a busy machine the 100 ms may pass first, so try a few times.
    for key in map(str, range(20)):
        first.start(finish_when_a_duplicate_is_blocked, key, blocked)
        stage.wait(f"{key} is held")
        second = duplicate.call(send, "once", key)
        stage.mark(f"{key} is answered")
        ticket = first.result()
        assert books.effects(key) == [("payment", ticket)]
        if second.outcome != IN_FLIGHT:
            break

    # A caller's transaction that keeps its snapshot cannot see the result.
    is_blind = connection.settings_dict["ATOMIC_REQUESTS"] and books.keeps_a_snapshot()
    assert second[:2] == ((IN_FLIGHT, None) if is_blind else (REPLAYED, ticket))


def finish_when_a_duplicate_is_blocked(key, blocked):
    with transaction.atomic():
        ticket = work.pay_once(key, 10, new_attempt(key))
        stage.mark(f"{key} is held")
        stage.wait_until(lambda: books.query(blocked) or stage.count(f"{key} is answered"), "it")
    return ticket


@row_locks
def test_a_duplicate_tries_again_and_is_refused_when_its_wait_is_over(fork, settings):
    first = fork().start(send, "view", cues="hold")
    stage.wait("gate")

    def rollbacks(wait):
        settings.DJANGO_IDEMPOTENCY = {"WAIT": wait}
        before = stage.count("turned away")
        assert fork().call(send_watched, "view", 10).outcome == IN_FLIGHT
        return stage.count("turned away") - before

    of_one_try = rollbacks(wait=0)
    # One try can use up a short wait: on a busy machine, or in MySQL's lock wait of a second.
    assert any(rollbacks(wait) > of_one_try for wait in (0.3, 1.5, 10))

    stage.release()
    ticket = first.result().ticket
    assert books.effects() == [("payment", ticket)]
