from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.tasks import default_task_backend
from payments.jobs import charge_fee
from payments.models import Payment

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_task_that_is_sent_twice_takes_effect_once():
    assert charge_fee.call(1) == charge_fee.call(1) == Payment.objects.get().pk


def test_a_duplicate_in_flight_comes_back_and_does_the_work_if_the_first_fails():
    def duplicate():
        charge_fee.call(1)
        connection.close()
        return default_task_backend.results

    with transaction.atomic(), ThreadPoolExecutor() as worker:
        charge_fee.call(1)
        [again] = worker.submit(duplicate).result()
        transaction.set_rollback(True)
    assert again.task.run_after
    assert again.task.call(*again.args) == Payment.objects.get().pk
