import pytest
from celery import Celery
from payments.models import Payment
from payments.tasks import pay

app = Celery()
app.config_from_object("django.conf:settings", namespace="CELERY")
app.conf.task_always_eager = True
app.autodiscover_tasks(force=True)


@pytest.mark.django_db(transaction=True)
def test_the_receipt_follows_the_commit():
    pay(500)
    assert Payment.objects.get().reference == "receipt sent"


@pytest.mark.django_db
def test_the_upkeep_sends_what_was_left():
    pay(500)  # In a test's transaction, no hook runs.
    assert app.tasks["django_idempotency.tasks.upkeep"].apply().get()["sent"] == 1
    assert Payment.objects.get().reference == "receipt sent"
