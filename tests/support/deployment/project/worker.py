"""Tasks that report to the test through Redis lists, and wait there to be told what to do."""

import json
import os
from functools import partial

from celery import Celery, current_task
from celery.signals import task_postrun
from django.conf import settings
from django.db import OperationalError, transaction
from redis import Redis

from django_idempotency.tasks import IdempotentTask
from tests.support.processes import PATIENCE

app = Celery()
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()

redis = Redis.from_url(settings.CELERY_BROKER_URL, socket_timeout=None)
task = partial(app.task, base=IdempotentTask)


class ProviderDown(Exception):
    pass


def report(event, task_id, **facts):
    redis.rpush(f"{task_id}:{event}", json.dumps(facts))


def pause(event):
    request = current_task.request
    report(event, request.id, pid=os.getpid(), retries=request.retries)
    return json.loads(redis.blpop(f"{request.id}:order", PATIENCE)[1])


def pay():
    from tests.testapp.models import Payment

    payment = Payment.objects.create(reference=current_task.request.id)
    order = pause("written")
    if order == "fail":
        raise ProviderDown
    if order == "pause after the commit":
        transaction.on_commit(partial(pause, "committed"))
    return payment.pk


@task_postrun.connect
def report_end(task_id, state, retval, **kwargs):
    report("ended", task_id, state=state, result=retval if state == "SUCCESS" else repr(retval))


@task(name="pay", max_retries=0)
def pay_with_no_retries():
    return pay()


@task(name="pay-with-retry", bind=True, max_retries=1)
def pay_with_retry(self):
    try:
        return pay()
    except ProviderDown as error:
        raise self.retry(exc=error, countdown=0) from error


@task(name="pay-with-autoretry", autoretry_for=[ProviderDown], max_retries=1, default_retry_delay=0)
def pay_with_autoretry():
    return pay()


@task(name="expire-at-once", idempotency={"retention": 0.001})
def expire_at_once():
    pass


@task(name="record")
def record(*args):
    from tests.testapp.models import Payment

    return Payment.objects.create(reference=f"record {args[-1]}").pk


@task(
    name="pay-through-an-outage",
    autoretry_for=[OperationalError],
    default_retry_delay=0.2,
    max_retries=None,
)
def pay_through_an_outage():
    return pay()


@task(name="pay-and-follow-up", bind=True, max_retries=1)
def pay_and_follow_up(self):
    follow_up.apply_async(
        [self.request.id, self.request.retries], task_id=f"{self.request.id}-next"
    )
    try:
        return pay()
    except ProviderDown as error:
        raise self.retry(exc=error, countdown=0) from error


@task(name="follow-up", bind=True)
def follow_up(self, reference, retries):
    from tests.testapp.models import Payment

    found = Payment.objects.filter(reference=reference).count()
    return [found, retries, self.request.parent_id, self.request.root_id]


@task(name="on-error")
def on_error(request, error, traceback):
    record(request.id)
    report("handled", request.id, error=repr(error))
