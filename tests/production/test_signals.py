import logging

import pytest
from django.db import connection, transaction
from django.http import HttpResponse

from django_idempotency import idempotent, once, signals
from django_idempotency.exceptions import KeyReused
from django_idempotency.models import IdempotencyKey
from django_idempotency.webhooks import once_per_event
from tests.factories import PaymentFactory
from tests.testapp.api import is_replay, payments
from tests.testapp.fixtures import COMMITS
from tests.testapp.views import pay

OUTCOMES = "completed", "replayed", "refused", "failed"
NAMES = {getattr(signals, f"operation_{name}"): name for name in OUTCOMES}

call = once(key="k{number}")(lambda number, amount=1: PaymentFactory().pk)


@pytest.fixture
def listen():
    receivers = []

    def listen(receiver):
        receivers.append(receiver)
        for signal in NAMES:
            signal.connect(receiver, sender=IdempotencyKey)

    yield listen
    for receiver in receivers:
        for signal in NAMES:
            signal.disconnect(receiver, sender=IdempotencyKey)


@pytest.fixture
def heard(listen):
    heard = []

    def receiver(signal, kind, key, error=None, **kwargs):
        heard.append((NAMES[signal], kind, key, *([error.code] if error else [])))

    listen(receiver)
    return heard


def test_each_outcome_of_a_request_is_signalled_once(serve, committing, heard):
    api = serve(idempotent(pay, required=True))
    api.send(), api.send(), api.send({"amount": 2}), api.send(key=None)
    assert heard == [
        ("completed", "request", "k"),
        ("replayed", "request", "k"),
        ("refused", "request", "k", "idempotency_key_reuse"),
        ("refused", "request", "", "idempotency_key_missing"),
    ]


@COMMITS
def test_calls_and_events_are_signalled_and_a_nested_refusal_only_once(serve, heard):
    api = serve(once_per_event("stripe", body_field="id")(pay))
    api.send({"id": "e"}), api.send({"id": "e"}), call(1), call(1)
    with pytest.raises(KeyReused):
        once(key="outer")(lambda: call(1, 2))()
    assert heard == [
        ("completed", "event", "e"),
        ("replayed", "event", "e"),
        ("completed", "call", "k1"),
        ("replayed", "call", "k1"),
        ("refused", "call", "k1", "idempotency_key_reuse"),
        ("failed", "call", "outer", "idempotency_key_reuse"),
    ]


def test_each_has_the_status_and_an_attempt_that_stored_nothing_is_reported(
    serve, committing, listen, caplog
):
    def view(request):
        return HttpResponse(status=statuses.pop(0) or 1 / 0)

    def receiver(signal, status, error=None, **kwargs):
        heard.append((NAMES[signal], status, type(error).__name__ if error else None))

    caplog.set_level(logging.INFO, "django_idempotency")
    listen(receiver)
    statuses, heard = [503, None, 201], []
    api = serve(idempotent(view), raise_request_exception=False)
    api.send(), api.send(), api.send(), api.send(), api.send({"amount": 2}), call(1)
    assert heard == [
        ("failed", 503, None),
        ("failed", 500, "ZeroDivisionError"),
        ("completed", 201, None),
        ("replayed", 201, None),
        ("refused", 422, "KeyReused"),
        ("completed", None, None),
    ]
    assert "Stored nothing (503) for request 'POST /pay/': key 'k'" in caplog.text


@COMMITS
def test_completion_waits_for_the_outermost_commit(heard):
    with transaction.atomic():
        call(1)
        transaction.set_rollback(True)
    with transaction.atomic():
        call(2)
        assert heard == []
    assert heard == [("completed", "call", "k2")]


@COMMITS
def test_a_receiver_whose_query_fails_changes_no_outcome(serve, listen):
    def receiver(**kwargs):
        with connection.cursor() as cursor:
            cursor.execute("SELECT nothing FROM nowhere")

    listen(receiver)
    api = serve(idempotent(pay))
    assert [api.send().status_code, is_replay(api.send())] == [201, True]
    with transaction.atomic():
        assert call(1) == call(1)
        PaymentFactory()
    assert payments() == 3


@COMMITS
def test_the_log_has_keys_but_no_bodies_and_no_line_breaks_from_clients(serve, caplog):
    caplog.set_level(logging.DEBUG, "django_idempotency")
    api = serve(idempotent(pay, scope=lambda request: "a\nb"))
    for card in ("4242424242", "4242424242", "5555555555"):
        api.send({"card": card}, key="order-1", path="/x%0Ay/")
    lines = [r.getMessage() for r in caplog.records if r.name == "django_idempotency"]
    assert [line.split()[0] for line in lines] == ["Completed", "Replayed", "Refused"]
    assert all("'order-1'" in line for line in lines)
    assert not any(text in line for line in lines for text in ("\n", "4242", "5555"))
