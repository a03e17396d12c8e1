"""The ``wait`` option: a duplicate stays for the first attempt's outcome."""

import pytest
from django.db import connection

from tests.proof import books, stage
from tests.proof.entrances import FAILED, IN_FLIGHT, RAN, REPLAYED, REUSED, send
from tests.proof.marks import commits, row_locks
from tests.proof.points import at_every_point

pytestmark = [commits, pytest.mark.usefixtures("atomic")]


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
