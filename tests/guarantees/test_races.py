"""Duplicates and neighbours that arrive together, in several processes."""

from collections import Counter
from contextlib import nullcontext
from functools import partial

import pytest
from django.db import connection, transaction

from django_idempotency import once
from django_idempotency.exceptions import KeyInFlight
from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import (
    FAILED,
    IN_FLIGHT,
    RAN,
    REPLAYED,
    REUSED,
    new_attempt,
    outcomes,
    send,
)
from tests.support.concurrency.marks import commits, row_locks, staged

pytestmark = [staged, commits, pytest.mark.usefixtures("atomic")]


def send_until_answered(entrance, key="K", cues=""):
    answers = []

    def is_answered():
        answers.append(send(entrance, key, cues))
        stage.mark("tried")
        return answers[-1].outcome != IN_FLIGHT

    stage.wait_until(is_answered, "an answer")
    return answers[-1]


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


@pytest.mark.parametrize(
    ("entrance", "expired"), [("view", False), ("once", False), ("view", True), ("checkout", False)]
)
def test_twenty_slow_operations_with_twenty_keys_run_side_by_side(crowd, entrance, expired):
    keys = [f"K{number}" for number in range(20)]
    for key in keys if expired else []:
        books.leave_expired(entrance, key)
    earlier_writes, parts = stage.count("started"), books.parts_of_one_run(entrance)
    # A stalled PostgreSQL may refuse a new key while another insert extends the table.
    client = send_until_answered if connection.vendor == "postgresql" else send

    running = crowd([partial(client, entrance, key, "hold") for key in keys])
    stage.wait("gate", 1 if connection.vendor == "sqlite" else 20)  # On SQLite they queue.
    stage.release()

    answers = running.results()
    assert outcomes(answers) == [RAN] * 20, answers
    assert [books.parts(key) for key in keys] == [parts] * 20
    # None was refused once its work had begun.
    assert stage.count("started") - earlier_writes == 20 * len(parts)


@once(key="reminder {key}")
def remind(key):
    """Replays the payment, and then writes."""
    paid = work.pay_once(key, 10, new_attempt(key))
    work.pay(new_attempt(key, "hold"), "reminder")
    return paid


@row_locks
def test_operations_that_each_replay_another_run_side_by_side(fork):
    tickets = {key: send("once", key).ticket for key in "ABCD"}
    workers = []
    for key in tickets:
        workers.append(fork().start(remind, key))
        stage.wait("gate", len(workers))

    stage.release()

    assert [worker.result() for worker in workers] == list(tickets.values())
    assert [books.parts(key) for key in tickets] == [["payment", "reminder"]] * 4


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


@once(key="order {order}")
def place(order, key):
    """Its own ticket, and that of a payment which it shares with other orders."""
    attempt = new_attempt(order)
    work.write(attempt, "order")
    return attempt.ticket, work.pay_once(key, 10, new_attempt(key, "hold"))


def place_and_repeat(order, key, atomic):
    results = []

    def is_answered_twice():
        try:
            with transaction.atomic() if atomic else nullcontext():
                result = place(order, key)
        except KeyInFlight:
            stage.mark("refused")
            return False
        results.append(result)
        return len(results) == 2

    stage.wait_until(is_answered_twice, "two answers")
    return results


def test_nested_guarded_functions_in_threads_each_get_their_own_result(crowd, atomic):
    orders = [(f"O{number}", key) for number, key in enumerate("ABCD" * 3)]
    calls = [partial(place_and_repeat, order, key, atomic) for order, key in orders]

    running = crowd(calls, processes=1)
    if connection.vendor != "sqlite":  # There they queue.
        stage.wait("gate", 4)
        stage.wait("refused", stage.count("refused") + 8)
    stage.release()

    for (order, key), (first, repeat) in zip(orders, running.results(), strict=True):
        ((_, ordered),), ((_, paid),) = books.effects(order), books.effects(key)
        assert first == repeat == (ordered, paid)
