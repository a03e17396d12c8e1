"""The django-tasks backport, which Django 5.2 projects use."""

import pytest
from django.db import transaction
from django_tasks import default_task_backend, task
from django_tasks.backends.base import BaseTaskBackend

from django_idempotency import once
from django_idempotency.exceptions import OperationError
from django_idempotency.outbox import enqueue
from tests.testapp.fixtures import COMMITS


class Publishing(BaseTaskBackend):
    published = ()

    def enqueue(self, task, args, kwargs):
        self.published += (list(args),)


@task
def receipt(payment_id): ...


@COMMITS
def test_it_goes_through_the_outbox_and_may_not_be_early(settings):
    settings.TASKS = {"default": {"BACKEND": f"{__name__}.Publishing"}}
    with pytest.raises(OperationError, match=r"outbox\.enqueue\("):
        once(key="k")(lambda: receipt.enqueue(1))()
    with transaction.atomic():
        enqueue(receipt, 2)
        assert default_task_backend.published == ()
    assert default_task_backend.published == ([2],)
