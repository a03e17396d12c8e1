"""What the claim's statements do to the transaction around them, at each isolation level."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.http import HttpResponse
from django.test import RequestFactory
from django.urls import ResolverMatch

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.models import IdempotencyKey
from tests.factories import PaymentFactory
from tests.support.concurrency import books, stage
from tests.support.concurrency.marks import commits, row_locks, staged
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.models import Payment

pytestmark = [pytest.mark.database_layer, staged, commits]


@once(key="{key}")
def pay(key):
    return PaymentFactory().pk


def hold_every_key():
    with transaction.atomic():
        list(IdempotencyKey.objects.select_for_update())
        stage.hold()


@row_locks
@pytest.mark.usefixtures("atomic")
def test_a_view_that_loses_its_key_between_steps_and_goes_on_reading_is_refused(serve, fork):
    rival, seen = fork(), []

    def lose_the_key():  # The hook runs in the gap in which the row is not locked.
        rival.start(hold_every_key)
        stage.wait("gate")

    @idempotent(resumable=True)
    def view(request):
        with suppress(KeyInFlight):
            current_operation().step("a", transaction.on_commit, lose_the_key)
        seen.append(payments())
        with pytest.raises(KeyInFlight):
            once(key="nested")(lambda: seen.append("nested"))()
        return HttpResponse()

    assert problem(serve(view).send()) == (409, "key_in_flight")
    assert seen == [0]
    assert IdempotencyKey.objects.get().completed_at is None


def change_the_payment_and_read_the_keys():
    with transaction.atomic():
        Payment.objects.update(amount=7)
    with transaction.atomic():
        list(IdempotencyKey.objects.all())


@row_locks
def test_a_finished_key_replays_in_a_transaction_whose_reads_were_overwritten(fork):
    neighbour, paid = fork(), pay("K")

    with transaction.atomic():
        Payment.objects.get()
        neighbour.call(change_the_payment_and_read_the_keys)
        assert pay("K") == paid


def become_serializable():
    books.query("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
    Payment.objects.get()


def run_after_an_overwritten_read(entrance):
    with transaction.atomic():
        become_serializable()
        stage.hold()
        entrance()


def spoil_the_key(fork, entrance):
    """Gives a call after which the open transaction cannot read the row that `entrance` writes."""
    PaymentFactory()
    first = fork().start(run_after_an_overwritten_read, entrance)
    stage.wait("gate")
    with transaction.atomic():
        become_serializable()
        Payment.objects.update(amount=7)

    def spoil():
        become_serializable()
        stage.release()
        first.result()

    return spoil


def call_the_function():
    once(key="K")(lambda: None)()


def call_the_view():
    request = RequestFactory().post("/", headers={"Idempotency-Key": "K"})
    view = idempotent(lambda request: HttpResponse(), scope=lambda request: "all")
    request.resolver_match = ResolverMatch(view, (), {})  # As under Django's handler.
    return view(request)


@pytest.mark.vendors("postgresql")
def test_a_claim_that_fails_to_serialize_is_refused_and_spares_the_callers_transaction(fork):
    spoil = spoil_the_key(fork, call_the_function)

    with transaction.atomic():
        spoil()
        with pytest.raises(KeyInFlight):
            call_the_function()
        assert payments() == 1


@pytest.mark.vendors("postgresql")
def test_a_request_whose_claim_fails_to_serialize_gets_the_replay(fork, configure):
    configure(atomic=True)
    spoil = spoil_the_key(fork, call_the_view)

    with transaction.atomic():
        spoil()
        assert is_replay(call_the_view())


@pytest.mark.vendors("postgresql")
def test_a_read_only_transaction_gets_a_replay_and_cannot_run_a_new_key():
    paid = pay("K")

    with transaction.atomic():
        books.query("SET TRANSACTION READ ONLY")
        assert pay("K") == paid
        with pytest.raises(DatabaseError, match="read-only transaction"):
            pay("L")
        assert not connection.needs_rollback

    assert payments() == 1


def test_a_step_may_follow_a_nested_replay():
    @once(key="outer", resumable=True)
    def outer():
        return pay("K"), current_operation().step("a", int)

    assert (pay("K"), 0) == outer()


def test_a_step_may_follow_a_nested_function_that_failed():
    @once(key="outer", resumable=True)
    def outer():
        with suppress(ZeroDivisionError):
            once(key="inner")(lambda: 1 / 0)()
        return current_operation().step("a", int)

    assert outer() == 0


def hold_the_payment():
    with transaction.atomic():
        Payment.objects.select_for_update().get()
        stage.hold()


@row_locks
@pytest.mark.usefixtures("atomic")
@pytest.mark.parametrize("status", [400, 409])
def test_a_view_may_answer_for_a_row_that_it_could_not_lock(serve, fork, status):
    PaymentFactory()
    fork().start(hold_the_payment)
    stage.wait("gate")

    @idempotent
    def view(request):
        with pytest.raises(DatabaseError):
            Payment.objects.select_for_update(nowait=True).get()
        return HttpResponse("busy", status=status)

    answer = serve(view).send()
    assert (answer.status_code, answer.content) == (status, b"busy")
