from datetime import timedelta
from uuid import UUID

import pytest
import time_machine
from asgiref.sync import async_to_sync
from django.db import IntegrityError, connection, transaction
from django.http import HttpResponse, JsonResponse
from rest_framework.response import Response
from rest_framework.views import APIView

from django_idempotency import current_operation, idempotent, once
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.exceptions import (
    KeyInFlight,
    OperationError,
    ResultUnreadable,
    UnsupportedValue,
)
from django_idempotency.models import IdempotencyKey
from tests.factories import PaymentFactory
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment


class Provider:
    """Is down for the first call."""

    def __init__(self):
        self.keys = []

    def charge(self, key):
        self.keys.append(key)
        if len(self.keys) == 1:
            PaymentFactory(reference="half a charge")
            raise ConnectionError
        return "charge-1"


def check_out(provider):
    operation = current_operation()
    order = operation.step("order", PaymentFactory, reference="order")
    charge = operation.step("charge", provider.charge, key=operation.derive_key("charge"))
    PaymentFactory(reference="receipt")
    return {"order": order.pk, "charge": charge}


def function_view(provider):
    return idempotent(lambda request: JsonResponse(check_out(provider)), resumable=True)


def drf_view(provider):
    class View(IdempotencyMixin, APIView):
        idempotency = {"resumable": True}

        def post(self, request):
            return Response(check_out(provider))

    return View.as_view()


def references():
    return list(Payment.objects.order_by("pk").values_list("reference", flat=True))


def resumable(function):
    return once(key="k", resumable=True)(function)


@pytest.mark.parametrize("make_view", [function_view, drf_view])
def test_a_retry_resumes_after_the_steps_that_committed(serve, mode, make_view):
    api = serve(make_view(provider := Provider()))
    with pytest.raises(ConnectionError):
        api.send()
    assert references() == ["order"]
    assert IdempotencyKey.objects.get().finished_steps == ["order"]
    with time_machine.travel(timedelta(days=400)):
        assert problem(api.send({"amount": 2})) == (422, "key_reuse")
        done = api.send()
        assert done.json() == {"order": Payment.objects.earliest("pk").pk, "charge": "charge-1"}
        assert is_replay(api.send())
    assert references() == ["order", "receipt"]
    assert provider.keys == [provider.keys[0]] * 2
    assert IdempotencyKey.objects.get().finished_steps == ["order", "charge"]


def test_an_expired_key_does_not_inherit_the_old_steps(serve, db):
    @idempotent(resumable=True)
    def view(request):
        current_operation().step(request.GET["step"], PaymentFactory, reference="step")
        return HttpResponse()

    api = serve(view)
    api.send(path="/?step=a")
    for days, name in [(8, "a"), (16, "b")]:
        with time_machine.travel(timedelta(days=days)):
            assert api.send(path=f"/?step={name}").status_code == 200
        assert IdempotencyKey.objects.get().finished_steps == [name]
    assert references() == ["step"] * 3


def test_a_step_that_fails_leaves_nothing_even_if_the_view_goes_on(serve, mode):
    @idempotent(resumable=True)
    def view(request):
        try:
            check_out(Provider())
        except ConnectionError:
            return HttpResponse(status=402)

    api = serve(view)
    assert api.send().status_code == 402
    assert is_replay(api.send())
    assert references() == ["order"]
    assert IdempotencyKey.objects.get().expires_at is not None


def test_a_step_fires_its_on_commit_hooks_when_it_commits(serve, committing):
    seen = []

    @idempotent(resumable=True)
    def view(request):
        current_operation().step("a", transaction.on_commit, lambda: seen.append("hook"))
        seen.append("after")
        return HttpResponse(status=500)

    serve(view).send()
    assert seen == ["hook", "after"]


@pytest.mark.parametrize("committing", ["atomic_requests"], indirect=True)
@COMMITS
def test_the_siblings_of_a_resumable_handler_stay_atomic(serve, committing):
    class View(IdempotencyMixin, APIView):
        @idempotent(resumable=True)
        def post(self, request):
            return Response(check_out(Provider()))

        def put(self, request):
            PaymentFactory(reference="sibling")
            raise ConnectionError

    api = serve(View.as_view(), raise_request_exception=False)
    assert api.send().status_code == api.send(method="PUT", key=None).status_code == 500
    assert references() == ["order"]


@pytest.mark.parametrize("swallow", [False, True])
def test_an_attempt_that_was_overtaken_between_steps_can_commit_nothing(serve, committing, swallow):
    def overtake():  # The hook runs in the gap in which the row is not locked.
        IdempotencyKey.objects.update(steps='{"a": "AW51bGw=", "b": "AW51bGw="}')

    @idempotent(resumable=True)
    def view(request):
        try:
            current_operation().step("a", transaction.on_commit, overtake)
        except KeyInFlight:
            if not swallow:
                raise
            with pytest.raises(KeyInFlight):
                PaymentFactory()
        return HttpResponse()

    refused = serve(view).send()
    assert (problem(refused), refused["Retry-After"]) == ((409, "key_in_flight"), "1")
    assert (payments(), IdempotencyKey.objects.get().completed_at) == (0, None)


@COMMITS
def test_async_code_takes_sync_and_async_steps():
    provider = Provider()

    async def order():
        return await Payment.objects.acreate(reference="order")

    @resumable
    async def check_out():
        operation = current_operation()
        return await operation.astep("a", order), await operation.astep("b", provider.charge, "k")

    with pytest.raises(ConnectionError):
        async_to_sync(check_out)()
    assert async_to_sync(check_out)() == (Payment.objects.get(), "charge-1")


def test_without_a_key_steps_run_each_time_with_fresh_derived_keys(serve, mode):
    provider = Provider()
    provider.keys.append("up")
    api = serve(function_view(provider))
    assert api.send(key=None).status_code == api.send(key=None).status_code == 200
    assert len(set(provider.keys)) == 3
    assert (payments(), IdempotencyKey.objects.count()) == (4, 0)


def test_a_derived_key_differs_by_namespace_scope_key_and_name(db, settings):
    @once(key="{key}", scope="{scope}")
    def derive(scope, key):
        return [current_operation().derive_key(name) for name in ("charge", "refund")]

    keys = derive("a", "k") + derive("b", "k") + derive("a", "l")
    settings.DJANGO_IDEMPOTENCY = {"NAMESPACE": "staging"}
    keys += derive("a", "k")
    assert len({UUID(key) for key in keys}) == 8


def test_the_current_operation_is_the_innermost(db):
    inner = once(key="inner")(lambda: current_operation().derive_key("x"))

    @once(key="outer")
    def outer():
        return current_operation().derive_key("x"), inner(), current_operation().derive_key("x")

    before, within, after = outer()
    assert before == after != within
    with pytest.raises(OperationError, match="No operation is running"):
        current_operation()


def write_first(operation):
    PaymentFactory()
    operation.step("a", PaymentFactory)


def raw_write_first(operation):
    with connection.cursor() as cursor:
        cursor.execute("/* note */ delete from testapp_payment")
    operation.step("a", PaymentFactory)


def hook_first(operation):
    transaction.on_commit(print)
    operation.step("a", PaymentFactory)


def inside_atomic(operation):
    with transaction.atomic():
        operation.step("a", PaymentFactory)


def swallowing_an_error(operation):
    def step():
        payment = PaymentFactory()
        with pytest.raises(IntegrityError):
            PaymentFactory(pk=payment.pk)

    operation.step("a", step)


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (write_first, "made outside a step"),
        (raw_write_first, "made outside a step"),
        (hook_first, "made outside a step"),
        (inside_atomic, "inside another transaction"),
        (swallowing_an_error, "marked for rollback"),
        (lambda op: [op.step("a", int), op.step("a", PaymentFactory)], "already taken"),
        (lambda op: op.step("a", op.step, "b", PaymentFactory), "inside another step"),
        (lambda op: op.step("a", coroutine), "astep"),
        (lambda op: op.step(PaymentFactory, int), "needs a name"),
    ],
)
def test_a_misplaced_step_raises_and_commits_nothing(db, misuse, message):
    with pytest.raises(OperationError, match=message):
        resumable(lambda: misuse(current_operation()))()
    assert payments() == 0


def test_reading_before_a_step_is_allowed(db):
    @resumable
    def read_first():
        with transaction.atomic():
            list(Payment.objects.select_for_update())
        return current_operation().step("a", PaymentFactory)

    assert read_first() == Payment.objects.get()


@COMMITS
def test_a_step_in_a_callers_transaction_raises():
    with transaction.atomic(), pytest.raises(OperationError, match="inside another transaction"):
        resumable(lambda: current_operation().step("a", PaymentFactory))()
    assert payments() == 0


@pytest.mark.parametrize("key", ["k", None])
def test_a_step_needs_resumable_with_or_without_a_key(serve, db, key):
    with pytest.raises(OperationError, match="resumable=True"):
        serve(idempotent(lambda request: check_out(Provider()))).send(key=key)
    assert payments() == 0


def test_a_step_with_an_unsupported_result_is_rolled_back_even_if_the_work_goes_on(db):
    @resumable
    def go_on():
        with pytest.raises(UnsupportedValue):
            current_operation().step("a", lambda: {PaymentFactory()})

    go_on()
    assert payments() == 0


def emptying_a_basket(finish):
    @resumable
    def check_out():
        basket = current_operation().step("basket", PaymentFactory)
        number = basket.pk
        current_operation().step("empty", basket.delete)
        return finish(number, basket)

    return check_out


def test_a_retry_gets_past_an_instance_that_a_later_step_deleted(db):
    numbers = []
    with pytest.raises(ZeroDivisionError):
        emptying_a_basket(lambda number, basket: numbers.append(number) or 1 / 0)()
    with pytest.raises(ResultUnreadable, match="has been deleted, so a retry has only its pk"):
        emptying_a_basket(lambda number, basket: basket.amount)()

    assert [emptying_a_basket(lambda number, basket: number)()] == numbers
    assert (payments(), IdempotencyKey.objects.get().expires_at is None) == (0, False)


def test_a_retry_does_not_go_on_with_an_instance_that_something_else_deleted(db):
    @resumable
    def check_out():
        current_operation().step("order", PaymentFactory)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        check_out()
    Payment.objects.all().delete()
    with pytest.raises(ResultUnreadable):
        check_out()


def taking(count):
    def take_steps():
        for number in range(count):
            current_operation().step(str(number), PaymentFactory)

    return resumable(take_steps)


def test_a_step_past_the_limit_is_refused_before_it_runs(db, monkeypatch):
    monkeypatch.setattr("django_idempotency.steps.taking.MAX_STEPS", 3)
    for _ in range(2):
        with pytest.raises(OperationError, match=r"past the limit .* guard each with @once"):
            taking(5)()
        assert payments() == 3

    monkeypatch.setattr(
        "django_idempotency.steps.taking.MAX_STEPS", 2
    )  # As for a row from a release that had no limit.
    taking(5)()
    assert payments() == 5
