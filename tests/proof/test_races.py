"""Duplicates and neighbours that arrive together, in several processes."""

from collections import Counter
from functools import partial

import pytest
from django.db import connection

from tests.proof import books, stage
from tests.proof.entrances import FAILED, IN_FLIGHT, RAN, REPLAYED, REUSED, outcomes, send
from tests.proof.marks import commits, row_locks

pytestmark = [commits, pytest.mark.usefixtures("atomic")]


def the_one_that_ran(answers):
    assert set(outcomes(answers)) <= {RAN, REPLAYED, IN_FLIGHT}, answers
    ran = [answer for answer in answers if answer.outcome == RAN]
    assert len(ran) == 1, answers
    assert {answer.ticket for answer in answers} <= {ran[0].ticket, None}
    return ran[0]


@pytest.mark.parametrize("entrance", ["view", "drf", "webhook", "once"])
def test_of_twenty_at_once_with_one_key_exactly_one_runs(crowd, entrance):
    answers = crowd([partial(send, entrance)] * 20).results()

    assert books.effects() == [("payment", the_one_that_ran(answers).ticket)]
    assert stage.count("ran") == 1


def test_an_expired_key_from_ten_clients_runs_exactly_once_more(crowd):
    books.leave_expired("view")

    answers = crowd([partial(send, "view")] * 10).results()

    assert books.effects() == [("payment", the_one_that_ran(answers).ticket)]
    assert stage.count("ran") == 2


def test_of_racers_with_different_payloads_one_runs_and_none_gets_its_answer(crowd):
    answers = crowd([partial(send, "view", amount=amount) for amount in range(10)]).results()

    (winner,) = (answer for answer in answers if answer.outcome not in (IN_FLIGHT, REUSED))
    assert books.effects() == [("payment", winner.ticket)]


@pytest.mark.parametrize("entrance", ["view", "once"])
def test_twenty_slow_operations_with_twenty_keys_run_side_by_side(crowd, entrance):
    keys = [f"K{number}" for number in range(20)]

    running = crowd([partial(send, entrance, key, "hold") for key in keys])
    stage.wait("gate", 1 if connection.vendor == "sqlite" else 20)  # On SQLite they queue.
    stage.release()

    answers = running.results()
    assert outcomes(answers) == [RAN] * 20, answers
    assert [books.parts(key) for key in keys] == [["payment"]] * 20


def replay_ten_times():
    return [send("view") for _ in range(10)]


def test_two_hundred_replays_from_twenty_clients_all_replay(crowd):
    first = send("view")

    batches = crowd([replay_ten_times] * 20).results()

    assert Counter(answer for batch in batches for answer in batch) == {
        first._replace(outcome=REPLAYED): 200
    }
    assert stage.count("ran") == 1


@row_locks
@pytest.mark.parametrize("entrance", ["view", "once"])
def test_retries_of_a_slow_operation_are_refused_whatever_their_payload(fork, crowd, entrance):
    slow = fork().start(send, entrance, cues="hold")
    stage.wait("gate")

    # They all answer while the first is held, so none has waited for it.
    retries = crowd([partial(send, entrance, amount=amount) for amount in (10, 11) * 4]).results()
    stage.release()

    assert outcomes(retries) == [IN_FLIGHT] * 8, retries
    first = slow.result()
    assert books.effects() == [("payment", first.ticket)]
    assert send(entrance) == first._replace(outcome=REPLAYED)
    assert stage.count("ran") == 1


@pytest.mark.vendors("sqlite")
def test_on_sqlite_a_retry_is_refused_at_the_busy_timeout(fork, configure, atomic):
    slow = fork().start(send, "view", cues="hold")
    stage.wait("gate")
    configure(atomic, timeout=0.05, transaction_mode=None)

    retries = [fork().call(send, "view", amount=amount) for amount in (10, 11)]
    stage.release()

    assert outcomes(retries) == [IN_FLIGHT] * 2, retries
    first = slow.result()
    assert books.effects() == [("payment", first.ticket)]


def send_until_answered(entrance):
    answers = []

    def is_answered():
        answers.append(send(entrance))
        stage.mark("tried")
        return answers[-1].outcome != IN_FLIGHT

    stage.wait_until(is_answered, "an answer")
    return answers[-1]


def test_when_the_first_racer_fails_exactly_one_of_the_others_runs(fork, crowd):
    first = fork().start(send, "view", cues="hold fail")
    stage.wait("gate")
    others = crowd([partial(send_until_answered, "view")] * 8)
    if connection.vendor != "sqlite":
        stage.wait("tried", 8)

    stage.release()

    assert first.result().outcome == FAILED
    winner = the_one_that_ran(others.results())
    assert books.effects() == [("payment", winner.ticket)]


def test_an_event_delivered_twice_at_once_is_not_lost_when_the_first_delivery_fails(fork):
    first = fork().start(send, "webhook", cues="hold fail")
    stage.wait("gate")
    second = fork().start(send, "webhook")
    if connection.vendor != "sqlite":  # There it queues, and is itself the delivery that runs.
        assert second.result().outcome == IN_FLIGHT

    stage.release()

    assert first.result().outcome == FAILED
    if connection.vendor != "sqlite":
        second.start(send, "webhook")
    delivered = second.result()
    assert delivered.outcome == RAN
    assert books.effects() == [("payment", delivered.ticket)]


def test_duplicates_that_race_through_the_steps_take_each_step_once(crowd):
    answers = crowd([partial(send_until_answered, "checkout")] * 12).results()

    winner = the_one_that_ran(answers)
    assert books.parts() == ["order", "charge", "invoice"]
    assert books.effects()[-1] == ("invoice", winner.ticket)
    assert [stage.count(event) for event in ("K ordered", "K charged", "ran")] == [1, 1, 1]


def test_guarded_functions_in_threads_each_get_their_own_result(crowd):
    results = crowd([partial(send_and_repeat, key) for key in "ABCD" * 3], processes=1).results()

    for key in "ABCD":
        ((_, ticket),) = books.effects(key)
        assert {answer.ticket for each, answer in results if each == key} == {ticket}


def send_and_repeat(key):
    stage.wait_until(lambda: send("once", key).outcome != IN_FLIGHT, "an answer")
    return key, send("once", key)
