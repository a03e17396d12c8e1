"""At SERIALIZABLE the claim locks by writing. No caller may be the worse for it, at any level."""

from contextlib import suppress

import pytest
from django.db import DatabaseError, connection, transaction
from django.http import HttpResponse

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import KeyInFlight
from django_idempotency.models import IdempotencyKey
from tests.factories import PaymentFactory
from tests.proof import books, stage
from tests.proof.marks import commits, row_locks
from tests.testapp.api import payments, problem
from tests.testapp.models import Payment

pytestmark = commits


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
