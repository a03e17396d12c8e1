"""The outbox, over Celery's in-memory broker. A real one is in test_outages.py."""

import base64
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from io import StringIO
from threading import Event
from uuid import uuid4

import pytest
import time_machine
from celery import Celery, chord, current_app, group
from celery.signals import before_task_publish
from django.core.management import call_command
from django.db import transaction
from django.http import HttpResponse

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import UnsupportedValue
from django_idempotency.models import IdempotencyKey, OutboxMessage
from django_idempotency.outbox import courier, enqueue, sending
from django_idempotency.outbox import relay as relaying
from django_idempotency.outbox.relay import relay
from django_idempotency.recovery import recover
from django_idempotency.tasks import IdempotentTask, relay_outbox
from tests.factories import PaymentFactory
from tests.support.processes import wait_until
from tests.testapp.api import payments

APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django_idempotency", "tests.testapp"]
pytestmark = pytest.mark.django_db(transaction=True, databases="__all__", available_apps=APPS)


class Broker:
    """What has been published, and a way to turn messages away."""

    def __init__(self, app):
        self.app, self.sent, self.is_down, self.hook = app, [], False, len

    def task_class(broker):
        class Task(broker.app.Task):
            def apply_async(self, args=None, *rest, **options):
                broker.hook(args)
                if broker.is_down:
                    raise ConnectionError("The broker is down.")
                return super().apply_async(args, *rest, **options)

        return Task

    def note(self, headers, body, routing_key, **kwargs):
        self.sent.append(headers | {"args": body[0], "kwargs": body[1], "queue": routing_key})


@pytest.fixture
def broker():
    options = {"broker": "memory://", "backend": "cache+memory://", "fixups": []}
    with Celery(uuid4().hex, set_as_current=False, **options) as app:
        app.conf.task_routes = {"receipt": {"queue": "mail"}}
        broker = Broker(app)

        @app.task(name="receipt", base=broker.task_class(), shared=False)
        def receipt(payment_id, note=None): ...

        broker.receipt = receipt
        before_task_publish.connect(broker.note)
        yield broker
        courier.courier()._down_until = 0
        before_task_publish.disconnect(broker.note)


def waiting(alias="default"):
    return OutboxMessage.objects.using(alias).count()


@pytest.mark.parametrize("key", ["k", None])
@pytest.mark.parametrize("atomic", [False, True])
def test_a_message_is_sent_after_the_commit_and_not_on_a_replay(serve, broker, key, atomic, caplog):
    def view(request):
        ids.append(enqueue(broker.receipt, PaymentFactory().amount, note=Decimal("1.50")))
        assert len(broker.sent) == len(ids) - bool(key or atomic)
        return HttpResponse()

    ids, api = [], serve(idempotent(transaction.atomic(view) if atomic else view))
    api.send(key=key), api.send(key=key)
    assert [each["id"] for each in broker.sent] == ids
    assert (len(ids), waiting(), "sent the task" in caplog.text) == (payments(), 0, False)
    first = broker.sent[0]
    assert (first["args"], first["kwargs"]) == ([100], {"note": Decimal("1.50")})
    assert first["queue"] == "mail"


def test_a_rollback_takes_it_away(serve, broker):
    serve(
        idempotent(lambda request: enqueue(broker.receipt, 1) and HttpResponse(status=503))
    ).send()
    with transaction.atomic():
        enqueue(broker.receipt, 2)
        transaction.set_rollback(True)
    assert (relay(), broker.sent) == ((0, 0), [])


def test_a_step_and_a_recovery_handler_send_with_their_own_commits(broker):
    @once(key="k", resumable=True)
    def function():
        current_operation().step("first", enqueue, broker.receipt, 1)
        enqueue(broker.receipt, 2)
        raise ConnectionError

    for _ in range(2):
        with pytest.raises(ConnectionError):
            function()
    recover(IdempotencyKey.objects.halfway(), lambda operation: enqueue(broker.receipt, 3))
    assert [each["args"] for each in broker.sent] == [[1], [3]]


@pytest.mark.parametrize("way", ["keyed", "unkeyed", "function", "transaction"])
def test_it_goes_to_the_database_of_the_work(serve, broker, way):
    def work(request=None):
        enqueue(broker.receipt, 1)
        return request and HttpResponse()

    broker.is_down = True
    if way == "function":
        once(key="k", database="other")(lambda: work())()
    elif way == "transaction":
        transaction.atomic(using="other")(work)()
    else:
        serve(idempotent(work, database=lambda request: "other")).send(key={"keyed": "k"}.get(way))
    assert (waiting(), waiting("other")) == (0, 1)
    broker.is_down = False
    assert (relay(), len(broker.sent)) == ((1, 0), 1)


def test_a_failure_is_logged_and_left_to_the_relay(serve, broker, caplog):
    broker.is_down, ids = True, []
    api = serve(
        idempotent(lambda request: ids.append(enqueue(broker.receipt, 1)) or HttpResponse())
    )
    assert api.send().status_code == 200
    assert "Could not send receipt" in caplog.text
    assert OutboxMessage.objects.get().last_error == "ConnectionError: The broker is down."
    broker.is_down = False
    call_command("idempotency_relay", stdout=(output := StringIO()))
    assert output.getvalue() == "Sent 1 message(s). 0 still waiting.\n"
    assert ([each["id"] for each in broker.sent], relay_outbox()) == (ids, 0)


def test_a_frozen_broker_holds_the_caller_for_one_wait_only(broker, monkeypatch):
    monkeypatch.setattr(sending, "PATIENCE", 0.05)
    thawed, tried = Event(), []
    broker.hook = lambda args: (tried.append(args), thawed.wait(60))
    with transaction.atomic():
        ids = {enqueue(broker.receipt, number) for number in range(3)}
    assert (tried, waiting()) == ([[0]], 3)
    thawed.set()
    assert relay() == (3, 0)
    assert {each["id"] for each in broker.sent} == ids


def test_a_broker_that_fails_slowly_is_tried_for_one_message_only(broker, monkeypatch):
    monkeypatch.setattr(courier, "SLOW", 0)
    broker.is_down, tried = True, []
    broker.hook = tried.append
    with transaction.atomic():
        for number in range(3):
            enqueue(broker.receipt, number)
    assert (tried, waiting()) == ([[0]], 3)


def test_a_send_that_hangs_does_not_block_the_others(broker, monkeypatch):
    broker.is_down, ended = True, Event()
    enqueue(broker.receipt, "hangs"), enqueue(broker.receipt, "fine")
    broker.is_down, broker.hook = False, lambda args: args == ["hangs"] and ended.wait(60)
    monkeypatch.setattr(relaying, "PATIENCE", 1)
    monkeypatch.setattr(courier, "STUCK", 0.01)
    assert (relay(), broker.sent[0]["args"]) == ((1, 1), ["fine"])
    ended.set()
    wait_until(lambda: len(broker.sent) == 2, "the stuck send")


def test_the_relay_backs_off_and_one_message_does_not_block_the_others(broker):
    def refuse_the_first(args):
        tried.append(args)
        assert args != [0]

    broker.is_down, tried = True, []
    for number in range(3):
        enqueue(broker.receipt, number)
    broker.is_down, broker.hook = False, refuse_the_first
    with time_machine.travel(timedelta(seconds=1), tick=False) as clock:
        assert relay() == (2, 1)
        due_at = []
        for second in range(1, 30):
            clock.shift(1)
            tried.clear()
            assert relay() == (0, 1)
            due_at += [second] * len(tried)
        assert due_at == [4, 12, 28]
        OutboxMessage.objects.update(attempts=100_000)
        clock.shift(timedelta(days=400))
        relay()
        broker.hook = len
        clock.shift(300)
        assert relay() == (1, 0)


def test_a_countdown_counts_from_enqueue_and_the_signature_is_left_as_it_was(broker):
    signature, broker.is_down = broker.receipt.s(1).set(countdown=60, expires=600), True
    with time_machine.travel(datetime(2030, 1, 1, tzinfo=UTC), tick=False) as clock:
        ids = {enqueue(signature), enqueue(signature)}
        clock.shift(45)
        broker.is_down = False
        relay()
    assert {each["id"] for each in broker.sent} == ids
    assert (len(ids), signature.options) == (2, {"countdown": 60, "expires": 600})
    times = broker.sent[0]["eta"], broker.sent[0]["expires"]
    assert times == ("2030-01-01T00:01:00+00:00", "2030-01-01T00:10:00+00:00")


@pytest.mark.parametrize(
    "make",
    [
        lambda task: task.si(1).set(task_id="mine"),
        lambda task: task.si(1) | task.si(2),
        lambda task: group(task.si(number) for number in range(2)),
        lambda task: chord([task.si(1), task.si(2)], task.si(3)),
        lambda task: task.chunks(([number] for number in range(3)), 2),
        lambda task: task.map(number for number in range(2)),
    ],
    ids=["own id", "chain", "group", "chord", "chunks", "map"],
)
def test_a_message_that_is_sent_twice_takes_effect_once(broker, make, request):
    @broker.app.task(base=IdempotentTask, shared=False)
    def pay(amount):
        return PaymentFactory(amount=amount).pk

    broker.app.conf.task_always_eager = True
    request.addfinalizer(current_app._get_current_object().set_current)
    broker.app.set_current()
    with transaction.atomic():
        assert enqueue(make(pay))
        message = OutboxMessage.objects.get()
    once_through = payments()
    message.save()  # As if the process had died before it could delete the row.
    assert (relay(), payments()) == ((1, 0), once_through)
    assert once_through == {"own id": 1, "chord": 3, "chunks": 3}.get(request.node.callspec.id, 2)


def test_arguments_are_encrypted_and_a_lost_key_loses_no_message(broker, settings):
    keys = {"ENCRYPTION_KEYS": [base64.b64encode(bytes(32))]}
    settings.DJANGO_IDEMPOTENCY, broker.is_down = keys, True
    enqueue(broker.receipt, "secret")
    assert b"secret" not in bytes(OutboxMessage.objects.get().payload)
    settings.DJANGO_IDEMPOTENCY, broker.is_down = {}, False
    assert relay() == (0, 1)
    settings.DJANGO_IDEMPOTENCY = keys
    with time_machine.travel(timedelta(minutes=5)):
        assert (relay(), broker.sent[0]["args"]) == ((1, 0), ["secret"])


def test_a_task_that_has_been_removed_is_kept_and_not_sent(broker):
    broker.is_down = True
    enqueue(broker.receipt, 1)
    broker.app.tasks.unregister("receipt")
    assert relay() == (0, 1)
    assert "with the task receipt" in OutboxMessage.objects.get().last_error


def test_a_signature_may_name_another_services_task(broker):
    enqueue(broker.app.signature("elsewhere.notify", queue="theirs"), 1)
    assert [(each["task"], each["queue"]) for each in broker.sent] == [
        ("elsewhere.notify", "theirs")
    ]


def test_wrong_arguments_and_anything_but_a_task_are_refused_at_once(broker):
    for task in (print, "receipt", {"task": "receipt"}, None):
        with pytest.raises(UnsupportedValue, match="takes a Celery task"):
            enqueue(task, 1)
    for args in ([], [1, 2, 3], [PaymentFactory()], [{1}]):
        with pytest.raises(UnsupportedValue, match="arguments of receipt"):
            enqueue(broker.receipt, *args)
    assert (waiting(), broker.sent) == (0, [])
