import pytest
from payments.models import Payment
from payments.tasks import charge_fee, refund

pytestmark = pytest.mark.django_db


def test_a_task_runs_once_for_each_task_id():
    ids = [charge_fee.apply([5], task_id=task_id).get() for task_id in ("a", "a", "b")]
    assert ids[0] == ids[1] != ids[2]


def test_a_direct_call_runs_every_time():
    assert charge_fee(5) != charge_fee(5)


def test_a_task_with_a_key_runs_once_however_it_is_called():
    assert refund.apply([7, 500]).get() == refund.apply([7, 500]).get() == refund(7, 500)
    assert Payment.objects.count() == 1
