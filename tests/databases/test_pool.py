"""Duplicates that wait, in a process that has few pooled connections."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection

from django_idempotency import once
from django_idempotency.exceptions import KeyInFlight
from tests.support.concurrency import books, stage, work
from tests.support.concurrency.entrances import (
    FAILED,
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


def test_waiting_duplicates_leave_connections_for_others_and_get_the_replay(fork, pool_of):
    pool_of(3)
    first = fork().start(send, "patient", cues="hold")
    stage.wait("gate")

    stranger, answers = fork().call(wait_beside_a_stranger, 10, send, "patient")

    assert stranger.outcome == RAN, stranger.error
    assert answers == [first.result()._replace(outcome=REPLAYED)] * 10


def test_a_duplicate_that_has_changed_connection_never_runs_the_view(fork, pool_of, settings):
    settings.DJANGO_IDEMPOTENCY = {"WAIT": 2}
    pool_of(1)
    first = fork().start(send, "view", cues="hold fail")
    stage.wait("gate")

    stranger, answers = fork().call(wait_beside_a_stranger, 1, send, "view")

    assert outcomes([first.result(), stranger, *answers]) == [FAILED, RAN, IN_FLIGHT]
    assert books.parts() == []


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


def as_tenant(schema, function, *args):
    if connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"]:
        books.query(f"SET application_name = {schema}")  # PgBouncer keeps no search_path for us.
    else:
        books.query(f"SET search_path = {schema}, public")
    return function(*args)


def wait_while_another_tenant_has_the_connection():
    with ThreadPoolExecutor(2) as threads:
        waiting = threads.submit(as_a_request, as_tenant, "a", send, "patient")
        stage.wait("connected")
        threads.submit(as_a_request, as_tenant, "b", int).result()
        stage.release()
        return waiting.result()


def test_a_duplicate_does_not_look_under_another_tenants_search_path(fork, pool_of, atomic):
    pool_of(1)
    first = fork().start(send, "patient", cues="hold")
    stage.wait("gate")

    answer = fork().call(wait_while_another_tenant_has_the_connection)

    # In a request's transaction its own path is put back. Otherwise it can only be refused.
    assert answer.outcome == (REPLAYED if atomic else IN_FLIGHT), answer.error
    assert first.result().outcome == RAN
