import pytest
from payments.models import Payment
from payments.payouts import backfill, pay_out
from payments.tasks import charge_fee, refund

from django_idempotency.exceptions import KeyReused, ResultUnreadable

pytestmark = pytest.mark.django_db


def test_a_payout_is_made_once():
    assert pay_out(1, 500) == pay_out(amount=500, payout_id=1) == Payment.objects.get()
    with pytest.raises(KeyReused):
        pay_out(1, 600)


def test_a_deleted_result_is_loud():
    pay_out(1, 500).delete()
    with pytest.raises(ResultUnreadable):
        pay_out(1, 500)


def test_a_backfill_that_stopped_can_start_again():
    rows = [{"id": number, "amount": number} for number in range(5)]
    with pytest.raises(KeyError):
        backfill([*rows[:3], {}])
    backfill(rows)
    assert sorted(Payment.objects.values_list("amount", flat=True)) == [0, 1, 2, 3, 4]


def test_a_task_runs_once_for_each_task_id():
    ids = [charge_fee.apply([5], task_id=task_id).get() for task_id in ("a", "a", "b")]
    assert ids[0] == ids[1] != ids[2]


def test_a_direct_call_runs_every_time():
    assert charge_fee(5) != charge_fee(5)


def test_a_task_with_a_key_runs_once_however_it_is_called():
    assert refund.apply([7, 500]).get() == refund.apply([7, 500]).get() == refund(7, 500)
    assert Payment.objects.count() == 1
