from celery import shared_task

from django_idempotency import once
from django_idempotency.tasks import IdempotentTask
from tests.steps.shop import orders


def recovered(by):
    return {"resumable": True, "recover_after": 0, "recover": lambda op: orders.settle(op, by)}


@shared_task(base=IdempotentTask, idempotency=recovered("task"))
def renew():
    orders.place()
    raise ConnectionError


@once(key="import", **recovered("function"))
def import_orders():
    orders.place()
    raise ConnectionError
