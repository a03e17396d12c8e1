"""Duplicates that wait, in a process that has few pooled connections."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from django_idempotency import once
from django_idempotency.exceptions import KeyInFlight
from tests.support.concurrency import stage, work
from tests.support.concurrency.entrances import (
    IN_FLIGHT,
    RAN,
    REPLAYED,
    new_attempt,
    outcomes,
    send,
)
from tests.support.concurrency.marks import commits, staged

pytestmark = [staged, commits, pytest.mark.drivers("psycopg")]


@pytest.fixture
def pool_of(configure, atomic):
    return lambda size: configure(atomic, pool={"min_size": size, "max_size": size, "timeout": 20})


def as_a_request(function, *args):
    try:
        connection.ensure_connection()
        stage.mark("connected")
        return function(*args)
    finally:
        connection.close()


def wait_beside_a_stranger(duplicates, *duplicate):
    """The first attempt is held until every duplicate has begun, and a stranger is answered."""
    with ThreadPoolExecutor(duplicates + 1) as threads:
        try:
            waiting = [threads.submit(as_a_request, *duplicate) for _ in range(duplicates)]
            stage.wait("connected", duplicates)
            stranger = threads.submit(as_a_request, send, "view", "another").result()
        finally:
            stage.release()
        return stranger, [each.result() for each in waiting]


def test_waiting_duplicates_give_way_to_others_who_queue_for_a_connection(fork, pool_of):
    pool_of(3)
    first = fork().start(send, "patient", cues="hold")
    stage.wait("gate")

    stranger, answers = fork().call(wait_beside_a_stranger, 10, send, "patient")

    assert (stranger.outcome, first.result().outcome) == (RAN, RAN), stranger.error
    assert outcomes(answers).count(IN_FLIGHT) >= 7
    assert set(outcomes(answers)) <= {IN_FLIGHT, REPLAYED}


@once(key="K", wait=stage.PATIENCE)
def pay():
    return work.pay(new_attempt("K", "hold"))


def is_refused_on_its_own_connection():
    before = connection.connection
    with pytest.raises(KeyInFlight):
        pay()
    return connection.connection is before


def call_pay():
    return pay()


def test_a_function_stops_waiting_and_keeps_its_callers_connection(fork, pool_of):
    pool_of(1)
    fork().start(call_pay)
    stage.wait("gate")

    stranger, answers = fork().call(wait_beside_a_stranger, 1, is_refused_on_its_own_connection)

    assert (stranger.outcome, answers) == (RAN, [True])
