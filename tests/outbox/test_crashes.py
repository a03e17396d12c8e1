"""No message is lost, and none is sent for a rollback, wherever a process dies or is paused."""

from contextlib import suppress
from functools import partial

import pytest
from django.db import OperationalError, connection, transaction

from django_idempotency.models import OutboxMessage
from django_idempotency.outbox import enqueue
from django_idempotency.outbox.relay import relay
from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import send
from tests.support.concurrency.marks import purges, staged
from tests.support.concurrency.points import each_kill, each_pause

pytestmark = [staged, purges]


def pay(key, entrance="view", cues="enqueue"):
    return send(entrance, key, cues)


def leave_message(key):
    with transaction.atomic():
        enqueue(work.receipt, key)
        connection.run_on_commit.clear()  # As if the process had died just after the commit.


def run_the_relay(key=None):
    return relay().sent


def after_the_relay(key):
    books.await_transactions()
    stage.wait_until(lambda: relay().waiting == 0, "an empty outbox")  # A lock may linger.
    return len(books.effects(key)), len(set(stage.notes(f"{key} sent")))


@pytest.mark.parametrize("entrance", ["view", "once"])
def test_after_a_kill_at_any_point_a_receipt_is_sent_only_if_it_was_paid(fork, atomic, entrance):
    pay("warm-up", entrance)
    survivor, seen = fork(), set()
    for key, where in each_kill(str, pay, entrance):
        seen.add(survivor.call(after_the_relay, key))
        survivor.call(pay, key, entrance)
        assert survivor.call(after_the_relay, key) == (1, 1), where
    assert seen == {(0, 0), (1, 1)}


@pytest.mark.slow
def test_a_relay_that_is_killed_at_any_point_loses_nothing(fork, configure):
    configure()
    survivor = fork()
    for key, where in each_kill(partial(survivor.call, leave_message), run_the_relay):
        assert survivor.call(after_the_relay, key) == (0, 1), where


def relay_if_possible(key):
    with suppress(OperationalError):  # SQLite's write lock is taken.
        relay()
    return stage.count(f"{key} sent"), books.effects(key)


@pytest.mark.slow
def test_wherever_the_relay_arrives_it_sends_only_what_has_committed(pair):
    relayed = set()
    for key, _, (sent, effects) in each_pause(*pair, str, pay, relay_if_possible):
        assert bool(sent) == bool(effects), stage.notes("paused")[-1]
        assert pair[1].call(after_the_relay, key) == (1, 1)
        relayed.add(bool(sent))
    assert relayed == {False, True}


@pytest.mark.database_layer
def test_relays_side_by_side_send_each_message_once(crowd, configure):
    configure()
    for _ in range(300):
        leave_message("K")

    counts = crowd([run_the_relay] * 4).results()

    assert sum(counts) == stage.count("K sent") == len(set(stage.notes("K sent"))) == 300
    assert not OutboxMessage.objects.exists()
