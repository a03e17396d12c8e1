"""Celery's own ways to send a task, used inside an operation."""

import asyncio
import time
from contextlib import suppress
from contextvars import copy_context
from threading import Thread, Timer

import pytest
from asgiref.sync import sync_to_async
from celery import chord, group
from celery.exceptions import Retry
from celery.exceptions import TimeoutError as ResultTimeout
from celery.result import AsyncResult
from django.core.exceptions import PermissionDenied
from django.db import connection, transaction
from django.db.models.signals import post_save
from django.http import Http404, HttpResponse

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
        time.sleep(0.02)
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


@pytest.mark.parametrize("error", [PermissionDenied, Http404])
def test_an_async_view_that_raises_a_rejection_keeps_its_task_with_its_rows(serve, broker, error):
    async def view(request):
        broker.receipt.delay((await sync_to_async(PaymentFactory)()).pk)
        raise error

    assert serve(idempotent(view)).send().status_code in (403, 404)
    assert arguments(broker) == [Payment.objects.get().pk]


def test_an_async_step_that_fails_takes_its_task_with_it(serve, broker):
    async def failing():
        broker.receipt.delay(1)
        raise LookupError

    async def view(request):
        with suppress(LookupError):
            await current_operation().astep("failing", failing)
        return HttpResponse()

    assert serve(idempotent(resumable=True)(view)).send().status_code == 200
    assert broker.sent == []


def test_a_request_with_no_key_inside_an_operation_does_not_let_a_task_out(broker, rf):
    seen, view = [], idempotent(lambda request: broker.receipt.delay(1) and HttpResponse())
    operation(lambda: seen.append((view(rf.post("/")).status_code, len(broker.sent))))
    assert (seen, arguments(broker)) == ([(200, 0)], [1])


def test_a_few_looks_at_the_state_are_not_a_wait(broker, monkeypatch):
    def work():
        result = broker.receipt.delay(1)
        assert result.state == "PENDING"
        time.sleep(0.3)
        assert (result.status, result.ready(), result.info) == ("PENDING", False, None)
        assert broker.sent == []

    monkeypatch.setattr(interception, "POLLING", 0.25)
    operation(work)


def test_a_wait_does_not_send_the_tasks_that_only_mention_its_id(broker):
    def work():
        broker.receipt.delay(1)  # Its parent_id and root_id are "job".
        (broker.receipt.si(2) | broker.receipt.si(3)).delay()
        broker.receipt.delay("job")
        assert AsyncResult("job", app=broker.app).get(disable_sync_subtasks=False) == "done"
        assert broker.sent == []

    @broker.app.task(shared=False)
    def job():
        operation(work)

    broker.app.backend.mark_as_done("job", "done")
    job.apply(task_id="job", throw=True)
    assert arguments(broker) == [1, 2, "job"]


def test_an_option_may_have_any_name(broker):
    broker.receipt.apply_async([1], app="shop")
    assert broker.sent[0]["app"] == "shop"


def test_a_wait_for_a_chain_lasts_as_long_as_its_timeout(broker, monkeypatch):
    def work():
        result = (broker.receipt.si(1) | broker.receipt.si(2))()
        Timer(0.5, broker.app.backend.mark_as_done, [result.id, "done"]).start()
        assert result.get(30, interval=0.01) == "done"

    monkeypatch.setattr(interception, "POLLING", 0.01)
    monkeypatch.setattr(interception, "LONGEST_WAIT", 0.05)
    operation(work)


def test_a_result_that_has_come_can_be_read_at_any_time(broker, monkeypatch):
    def work():
        result = broker.receipt.delay(1)
        while not result.ready():
            if broker.sent:
                broker.app.backend.mark_as_done(result.id, "done")
        monkeypatch.setattr(time, "monotonic", lambda: later)
        assert result.result == "done"

    monkeypatch.setattr(interception, "POLLING", 0.01)
    later = time.monotonic() + 3600
    operation(work)


def test_a_task_that_another_thread_sends_while_a_step_commits_is_kept(broker):
    def commit():
        del connection.commit
        thread = Thread(target=copy_context().run, args=[broker.receipt.delay, 1])
        thread.start(), thread.join()
        connection.commit()

    @once(key="k", resumable=True)
    def work():
        connection.commit = commit
        current_operation().step("first", int)

    work()
    assert arguments(broker) == [1]
