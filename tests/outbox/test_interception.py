"""Celery's own ways to send a task, used inside an operation."""

import asyncio
import time
from contextlib import suppress

import pytest
from celery import chord, group
from celery.exceptions import Retry
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult
from django.db import transaction
from django.db.models.signals import post_save
from django.http import HttpResponse

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import OperationError
from django_idempotency.models import OutboxMessage
from django_idempotency.outbox import immediately, interception
from django_idempotency.outbox.relay import relay
from django_idempotency.tasks import IdempotentTask
from tests.factories import PaymentFactory
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment

pytestmark = COMMITS(databases="__all__")

WAYS = {
    "delay": lambda task: task.delay(1),
    "apply_async": lambda task: task.apply_async([1], countdown=5),
    "delay_on_commit": lambda task: task.delay_on_commit(1),
    "apply_async_on_commit": lambda task: task.apply_async_on_commit([1]),
    "send_task": lambda task: task.app.send_task("receipt", [1]),
    "chain": lambda task: (task.si(1) | task.si(2))(),
    "group": lambda task: group([task.si(1), task.si(2)], app=task.app)(),
    "chord": lambda task: chord([task.si(1), task.si(2)], task.si(3), app=task.app)(),
}


def operation(work):
    return once(key="k", name="work")(lambda: work() and None)()


def arguments(broker):
    return [each["args"][0] for each in broker.sent]


@pytest.mark.parametrize("way", WAYS)
def test_with_a_key_the_same_tasks_go_but_in_the_commit(serve, broker, way):
    def view(request):
        result = WAYS[way](broker.receipt)
        seen.append((type(result), len(broker.sent), OutboxMessage.objects.count()))
        return HttpResponse(status=int(request.GET["status"]))

    seen, api = [], serve(idempotent(view))
    api.send(key=None, path="/?status=200")
    plain = arguments(broker)
    broker.sent.clear()
    api.send(path="/?status=503")
    assert broker.sent == []
    api.send(path="/?status=200"), api.send(path="/?status=200")
    kind = seen[0][0]
    assert seen == [(kind, len(plain), 0), (kind, 0, len(plain)), (kind, 0, len(plain))]
    assert (arguments(broker), relay()) == (plain, (0, 0))


def test_a_task_from_post_save_follows_the_outermost_commit(serve, broker, committing):
    def notify(instance, **kwargs):
        broker.receipt.delay(instance.pk)

    def view(request):
        PaymentFactory()
        with suppress(LookupError), transaction.atomic():
            PaymentFactory()
            raise LookupError
        assert broker.sent == []
        return HttpResponse()

    post_save.connect(notify)  # For every model, which must not include the outbox's.
    serve(idempotent(view)).send()
    post_save.disconnect(notify)
    assert arguments(broker) == [Payment.objects.get().pk]


def test_a_task_sent_with_a_rejection_goes_once(serve, broker):
    api = serve(idempotent(lambda request: broker.receipt.delay(1) and HttpResponse(status=400)))
    assert [api.send().status_code, api.send().status_code, len(broker.sent)] == [400, 400, 1]


@pytest.mark.parametrize("status", [200, 400, 503])
@pytest.mark.parametrize("place", ["event loop", "another thread"])
def test_async_code_may_call_delay(serve, broker, place, status):
    async def view(request):
        if place == "event loop":
            broker.receipt.delay(1)
        else:
            await asyncio.to_thread(broker.receipt.delay, 1)
        assert broker.sent == []
        return HttpResponse(status=status)

    assert serve(idempotent(view)).send().status_code == status
    assert (len(broker.sent), relay()) == (status != 503, (0, 0))


def test_a_step_sends_its_tasks_and_those_of_its_hooks_once(broker):
    def first():
        broker.receipt.delay(1)
        transaction.on_commit(lambda: broker.receipt.delay(2))

    @once(key="k", resumable=True)
    def work():
        current_operation().step("first", first)
        current_operation().step("second", lambda: broker.receipt.delay_on_commit(3))
        broker.receipt.delay(4)
        raise LookupError

    for _ in range(2):
        with pytest.raises(LookupError):
            work()
    assert (arguments(broker), relay()) == ([1, 2, 3], (0, 0))


def test_an_alert_goes_although_the_operation_fails(broker):
    def work():
        with immediately():
            broker.receipt.delay("alert")
        broker.receipt.delay("receipt")
        raise LookupError

    with pytest.raises(LookupError):
        operation(work)
    assert arguments(broker) == ["alert"]


@pytest.mark.parametrize("guard", ["base", "once"])
def test_a_retry_goes_although_its_attempt_rolls_back(broker, guard):
    def work():
        broker.receipt.delay("receipt")
        settle.retry()

    @broker.app.task(shared=False, base=IdempotentTask if guard == "base" else None)
    def settle(label):
        work() if guard == "base" else operation(work)

    settle.push_request(id="a", args=["again"], kwargs={}, called_directly=False)
    with pytest.raises(Retry):
        settle.run("first")
    assert [(each["id"], each["args"]) for each in broker.sent] == [("a", ["again"])]


def test_an_eager_task_runs_on_the_spot(broker):
    broker.app.conf.task_always_eager, states = True, []
    operation(lambda: states.append(broker.receipt.delay(1).state))
    assert (states, broker.sent) == (["SUCCESS"], [])
    assert group([broker.receipt.s(1)], app=broker.app)().get() == [None]


def test_a_producer_may_be_given_but_not_for_another_broker(broker):
    def work():
        with broker.app.producer_or_acquire() as producer:
            broker.receipt.apply_async([1], producer=producer)
        with pytest.raises(OperationError, match="not its app's"):
            broker.receipt.apply_async([2], connection=broker.app.connection("memory://other"))
        assert broker.sent == []

    operation(work)
    assert arguments(broker) == [1]


def test_a_look_at_the_state_sends_nothing_and_polling_sends_that_task_only(broker, monkeypatch):
    def work():
        broker.receipt.delay("other")
        result = broker.receipt.delay("polled")
        assert result.state == "PENDING"
        time.sleep(0.02)
        assert (result.ready(), broker.sent) == (False, [])
        AsyncResult(result.id, app=broker.app).ready()
        assert arguments(broker) == ["polled"]

    monkeypatch.setattr(interception, "POLLING", 0.01)
    operation(work)
    assert (arguments(broker), relay()) == (["polled", "other"], (0, 0))


@pytest.mark.parametrize("how", ["get", "poll"])
def test_a_wait_for_a_task_that_cannot_finish_ends(broker, monkeypatch, how):
    def work():
        result = broker.receipt.delay(1)
        while how == "poll" and not result.ready():
            pass
        result.get(interval=0.01)

    monkeypatch.setattr(interception, "POLLING", 0.01)
    monkeypatch.setattr(interception, "LONGEST_WAIT", 0.05)
    with pytest.raises(ResultTimeout, match="has not committed"):
        operation(work)
