"""What the client and the project are told while another process holds the key."""

import pytest
from django.db import connection
from django.test import Client

from django_idempotency.drf import exception_handler_response
from django_idempotency.signals import operation_refused
from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import FAILED, IN_FLIGHT, RAN, REPLAYED, send
from tests.support.concurrency.marks import commits, staged

pytestmark = [staged, commits]


@pytest.fixture
def hold(fork, configure, atomic):
    """Leaves a first attempt running until the test ends."""

    def start(entrance):
        fork().start(send, entrance, cues="hold")
        stage.wait("gate")
        if connection.vendor == "sqlite":  # Or the duplicate would queue for the write lock.
            configure(atomic, timeout=0, transaction_mode=None)

    return start


@pytest.fixture
def refusals():
    heard = []

    def receiver(kind, key, error, **kwargs):
        heard.append((kind, key, error.code))

    operation_refused.connect(receiver)
    yield heard
    operation_refused.disconnect(receiver)


@pytest.mark.parametrize("entrance", ["view", "drf"])
def test_a_409_from_drfs_exception_handler_says_when_to_retry(hold, settings, entrance):
    settings.DJANGO_IDEMPOTENCY = {"ERROR_RESPONSE": exception_handler_response}
    hold(entrance)

    refused = Client().post(f"/{entrance}/", headers={"Idempotency-Key": "K"})

    assert (refused.status_code, refused["Retry-After"]) == (409, "1")
    assert refused.data["detail"].code == "idempotency_key_in_flight"


@pytest.mark.parametrize(("entrance", "kind"), [("view", "request"), ("once", "call")])
def test_a_key_in_flight_is_signalled_once(hold, refusals, entrance, kind):
    hold(entrance)

    assert send(entrance).outcome == IN_FLIGHT

    assert refusals == [(kind, "K", "idempotency_key_in_flight")]


@pytest.mark.vendors("sqlite")
def test_on_sqlite_with_atomic_requests_the_busy_timeout_is_a_500_and_nothing_runs(fork, configure):
    configure(atomic=True)
    slow = fork().start(send, "view", cues="hold")
    stage.wait("gate")
    configure(atomic=True, timeout=0.05)

    retry = send("view")
    stage.release()

    assert retry.outcome == FAILED
    assert "OperationalError: database is locked" in retry.error
    first = slow.result()
    assert (first.outcome, stage.count("started")) == (RAN, 1)
    assert send("view") == first._replace(outcome=REPLAYED)
    assert books.effects() == [("payment", first.ticket)]
