import pytest
from payments.models import Payment
from payments.payouts import backfill, pay_out

from django_idempotency import once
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


def test_a_new_default_changes_what_an_old_key_means():
    guard = once(key="{payout_id}", name="pay")
    assert guard(lambda payout_id, amount=10: amount)(1, 10) == 10
    assert guard(lambda payout_id, amount=20: amount)(1, 20) == 10
