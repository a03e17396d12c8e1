"""Background tasks of async code. A key must not change what becomes of their queries."""

import asyncio

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator
from django.core.handlers.asgi import ASGIHandler
from django.db import connections, transaction
from django.http import HttpResponse, StreamingHttpResponse

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import OperationError
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment

pytestmark = COMMITS

PATIENCE = 20
with_and_without_a_key = pytest.mark.parametrize("key", ["k", None])


@pytest.fixture
def warnings(caplog):
    return lambda: [message for message in caplog.messages if "asyncio task" in message]


def run(main):
    """Run in a bare event loop: async_to_sync() would give tasks a thread to fall back on."""
    return asyncio.run(asyncio.wait_for(main, PATIENCE))


async def post(key):
    headers = [(b"idempotency-key", key.encode())] if key else []
    scope = {"type": "http", "method": "POST", "path": "/", "headers": headers}
    server = ApplicationCommunicator(ASGIHandler(), scope)
    await server.send_input({"type": "http.request"})
    response = await server.receive_output(PATIENCE)
    await server.wait(PATIENCE)
    return response["status"]


async def write(reference):
    await Payment.objects.acreate(reference=reference)


def written():
    return sorted(Payment.objects.values_list("reference", flat=True))


async def close_connections():
    await sync_to_async(connections.close_all)()


class Background:
    """A task that writes as soon as it may."""

    def __init__(self, held, work=write):
        self.go, self.work = asyncio.Event(), work
        if not held:
            self.go.set()

    async def start(self):
        self.task = asyncio.create_task(self._run())

    async def finish(self):
        self.go.set()
        await self.task

    async def after(self, main):
        result = await main
        await self.finish()
        return result

    async def _run(self):
        await self.go.wait()
        try:
            await self.work("task")
        finally:
            await close_connections()


async def directly(start):
    await start()


async def in_a_step(start):
    await current_operation().astep("start", start)


async def in_once(start):
    await once(key=lambda start: "start", ignore_args=["start"])(directly)(start)


@with_and_without_a_key
@pytest.mark.parametrize("place", [directly, in_a_step, in_once])
@pytest.mark.parametrize("status", [201, 500])
def test_a_task_can_write_after_the_response(serve, key, place, status):
    background = Background(held=True)

    @idempotent(resumable=True)
    async def view(request):
        await place(background.start)
        return HttpResponse(status=status)

    serve(view)
    assert (run(background.after(post(key))), written()) == (status, ["task"])


@with_and_without_a_key
@pytest.mark.parametrize("status", [201, 500])
def test_a_query_that_comes_as_the_view_returns_is_outside_its_transaction(serve, key, status):
    background = Background(held=False)

    @idempotent
    async def view(request):
        await background.start()
        return HttpResponse(status=status)

    serve(view)
    assert (run(background.after(post(key))), written()) == (status, ["task"])


@with_and_without_a_key
@pytest.mark.parametrize("status", [201, 500])
@pytest.mark.parametrize("place", [directly, in_once])
@pytest.mark.parametrize("writer", [write, once(key="{reference}")(write)], ids=["plain", "once"])
def test_a_write_made_while_the_view_runs_is_kept_or_its_loss_is_logged(
    serve, warnings, key, status, place, writer
):
    has_written, has_responded, tasks = asyncio.Event(), asyncio.Event(), []

    async def write_twice():
        await writer("early")
        has_written.set()
        await has_responded.wait()
        await write("late")
        await close_connections()

    async def start():
        tasks.append(asyncio.create_task(write_twice()))

    @idempotent
    async def view(request):
        await place(start)
        await has_written.wait()
        return HttpResponse(status=status)

    async def main():
        assert await post(key) == status
        has_responded.set()
        await tasks[0]

    serve(view)
    run(main())
    if key and status == 500:
        [warning] = warnings()
        assert "write_twice" in warning
        assert written() == ["late"]
    else:
        assert (written(), warnings()) == (["early", "late"], [])


def test_a_function_warns_once_for_each_task_whose_write_it_rolls_back(warnings):
    @once(key="fails")
    async def fails():
        await write("its own")
        await asyncio.gather(write("task"), Payment.objects.acount())
        raise ConnectionError

    for _ in range(2):
        with pytest.raises(ConnectionError):
            async_to_sync(fails)()
    [warning] = warnings()
    assert "task write wrote" in warning
    assert written() == []


def test_the_warning_also_comes_when_an_operation_further_out_rolls_back(warnings):
    @once(key="inner")
    async def inner():
        await asyncio.create_task(write("task"))

    @once(key="outer")
    async def outer():
        await inner()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        async_to_sync(outer)()
    assert (written(), len(warnings())) == ([], 1)


def test_writes_that_wait_for_the_callers_commit_are_no_cause_for_a_warning(warnings):
    @once(key="gathers")
    async def gathers():
        await asyncio.gather(write("a"), write("b"))

    with transaction.atomic():
        async_to_sync(gathers)()
    assert (written(), warnings()) == (["a", "b"], [])


def test_a_step_is_refused_after_a_tasks_write():
    @once(key="steps", resumable=True)
    async def steps():
        await asyncio.create_task(write("task"))
        await current_operation().astep("step", write, "step")

    with pytest.raises(OperationError, match="outside a step"):
        async_to_sync(steps)()


def test_a_tasks_database_error_is_not_stored_as_a_success():
    @once(key="breaks")
    async def breaks():
        payment = await Payment.objects.acreate()
        await asyncio.gather(Payment.objects.acreate(pk=payment.pk), return_exceptions=True)

    with pytest.raises(transaction.TransactionManagementError):
        async_to_sync(breaks)()
    assert written() == []


def test_tasks_can_take_steps(warnings):
    @once(key="steps", resumable=True)
    async def steps():
        for name in "ab":
            await asyncio.create_task(current_operation().astep(name, write, name))

    async_to_sync(steps)()
    assert (written(), warnings()) == (["a", "b"], [])


@with_and_without_a_key
def test_a_task_can_call_once_and_gets_its_errors(serve, key):
    async def work(reference):
        await once(key="{reference}")(write)(reference)
        await Payment.objects.aget(reference="missing")

    background = Background(held=True, work=work)

    @idempotent
    async def view(request):
        await background.start()
        return HttpResponse()

    serve(view)
    with pytest.raises(Payment.DoesNotExist):
        run(background.after(post(key)))
    assert written() == ["task"]


@with_and_without_a_key
def test_a_task_started_under_the_views_own_async_to_sync_is_as_without_a_key(serve, key):
    """asgiref finds a thread for it by walking up through the executors, ours among them."""
    go, tasks = asyncio.Event(), []

    async def later():
        await go.wait()
        await write("task")

    async def start():
        tasks.append(asyncio.create_task(later()))

    @once(key="outer")
    async def outer():
        await sync_to_async(lambda: async_to_sync(start)())()
        go.set()
        await tasks[0]

    @idempotent
    async def view(request):
        await outer()
        return HttpResponse(status=201)

    serve(view)
    assert (run(post(key)), written()) == (201, ["task"])


@pytest.mark.parametrize("held", [True, False])
def test_a_task_of_a_function_outlives_its_rollback(held):
    background = Background(held)

    @once(key="fails")
    async def fails():
        await write("function")
        await background.start()
        raise ConnectionError

    async def main():
        with pytest.raises(ConnectionError):
            await fails()

    run(background.after(main()))
    assert written() == ["task"]


def test_a_task_of_one_function_stays_out_of_the_transaction_of_the_next():
    asked = asyncio.Event()

    async def work(reference):
        asked.set()
        await write(reference)

    background = Background(held=True, work=work)

    @once(key="second")
    async def second():
        background.go.set()
        await asked.wait()
        await write("second")
        raise ConnectionError

    async def main():
        await in_once(background.start)
        with pytest.raises(ConnectionError):
            await second()

    run(background.after(main()))
    assert written() == ["task"]


@with_and_without_a_key
def test_a_streamed_response_can_wait_for_a_task(serve, key):
    async def chunks(task):
        await task
        yield b"done"

    @idempotent
    async def view(request):
        return StreamingHttpResponse(chunks(asyncio.create_task(write("task"))))

    serve(view)
    assert (run(post(key)), written()) == (200, ["task"])


def test_a_semaphore_taken_outside_a_function_can_be_shared_with_siblings():
    limit = asyncio.Semaphore(1)

    async def limited(function, reference):
        async with limit:
            await function(reference)

    async def main():
        guarded = once(key="{reference}")(write)
        await asyncio.gather(limited(guarded, "a"), limited(write, "b"), limited(guarded, "c"))
        await close_connections()

    run(main())
    assert written() == ["a", "b", "c"]


def test_a_request_can_end_while_its_task_is_inside_a_function(serve):
    """Before 3.12, asgiref freezes the event loop here. That is why setup.cfg asks for 3.12."""

    @once(key="{reference}")
    async def work(reference):
        await write(reference)
        # The thread ends with the request, so nothing later could close its connection.
        await sync_to_async(transaction.on_commit)(connections.close_all)

    background = Background(held=True, work=work)

    async def view(request):
        await background.start()
        loop, response = asyncio.get_running_loop(), HttpResponse()
        # The request's last sync call. The task's claim gets the request's thread right after it.
        response.close = lambda: loop.call_soon_threadsafe(background.go.set)
        return response

    serve(view)
    assert (run(background.after(post(None))), written()) == (200, ["task"])
