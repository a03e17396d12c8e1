"""MariaDB with innodb_rollback_on_timeout, where a lost race takes the whole transaction."""

from contextlib import suppress
from functools import partial

import pytest
from django.db import DatabaseError, transaction

from django_idempotency.exceptions import KeyInFlight
from tests.factories import PaymentFactory
from tests.support import servers
from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import (
    IN_FLIGHT,
    RAN,
    REPLAYED,
    new_attempt,
    outcomes,
    send,
)
from tests.support.concurrency.marks import staged
from tests.support.concurrency.workers import Crowd

pytestmark = [staged, pytest.mark.slow]


@pytest.fixture(scope="module")
def server():
    with servers.mariadb("--innodb-rollback-on-timeout=ON") as started:
        yield started


@pytest.fixture
def worker(server, fork):
    def make(atomic_requests=False):
        made = fork(server.url)
        made.call(books.use_atomic_requests, atomic_requests)
        return made

    with make() as first:
        first.call(books.migrate)
        first.call(books.clear)
    return make


on_and_off = pytest.mark.parametrize("atomic", [False, True], ids=["autocommit", "atomic"])


@on_and_off
def test_of_twenty_at_once_exactly_one_runs_and_none_fails(worker, atomic):
    answers = Crowd([worker(atomic) for _ in range(4)], [partial(send, "view")] * 20).results()

    assert set(outcomes(answers)) <= {RAN, REPLAYED, IN_FLIGHT}, answers
    assert outcomes(answers).count(RAN) == 1
    assert worker().call(books.parts) == ["payment"]


@on_and_off
@pytest.mark.parametrize("entrance", ["view", "drf", "webhook", "checkout"])
def test_a_duplicate_of_a_running_request_is_refused_as_in_flight(worker, atomic, entrance):
    first, duplicate = worker(atomic).start(send, entrance, cues="hold"), worker(atomic)
    stage.wait("gate")

    refused = duplicate.call(send, entrance)
    stage.release()

    assert refused.outcome == IN_FLIGHT, refused
    assert first.result().outcome == RAN
    assert duplicate.call(send, entrance).outcome == REPLAYED
    assert duplicate.call(books.parts) == books.parts_of_one_run(entrance)


def write_around_a_duplicate(writes_after):
    """The database error that the caller gets, if any."""
    try:
        with transaction.atomic():
            work.write(new_attempt("caller"), "before")
            with suppress(KeyInFlight):
                work.pay_once("K", 10, new_attempt("K"))
            if writes_after:
                work.write(new_attempt("caller"), "after")
    except DatabaseError as error:
        return error
    return None


@pytest.mark.parametrize("writes_after", [True, False])
def test_a_caller_whose_transaction_was_taken_away_is_told_and_commits_no_half(
    worker, writes_after
):
    first, caller = worker(True).start(send, "once", cues="hold"), worker()
    stage.wait("gate")

    error = caller.call(write_around_a_duplicate, writes_after)
    stage.release()

    assert isinstance(error, DatabaseError)
    assert first.result().outcome == RAN
    assert caller.call(books.parts, "caller") == []


def hold_the_busy_payment():
    PaymentFactory(reference="busy")
    with transaction.atomic():
        work.lock_the_busy_payment()
        stage.hold()


@on_and_off
@pytest.mark.parametrize("entrance", ["view", "once"])
def test_work_that_catches_a_lock_timeout_and_goes_on_commits_no_half(worker, atomic, entrance):
    holder = worker().start(hold_the_busy_payment)
    stage.wait("gate")

    half = worker(atomic).call(send, entrance, cues="swallow_nowait write")
    stage.release()
    holder.result()

    assert "ended the operation's transaction" in half.error
    assert holder.call(books.parts) == []
    assert holder.call(send, entrance).outcome == RAN
