"""Sending Celery tasks to Redis, with the outbox and without. No worker takes them."""

import random
from collections.abc import Callable
from statistics import median
from time import perf_counter
from typing import Any

from celery import Celery
from celery.contrib.django.task import DjangoTask
from django.db import connection, transaction
from redis import Redis

from benchmarks.project.models import Payment
from django_idempotency.outbox import enqueue
from django_idempotency.outbox.relay import relay

app = Celery("benchmark")

COPY = """
INSERT INTO django_idempotency_outbox
SELECT (jsonb_populate_record(m, jsonb_build_object('id', gen_random_uuid()))).*
FROM django_idempotency_outbox m, generate_series(2, %s)"""


@app.task(base=DjangoTask)
def receipt(payment_id: int) -> None:
    pass


WAYS: dict[str, Callable[[int], object]] = {
    "no task": int,
    "delay_on_commit": receipt.delay_on_commit,
    "enqueue": lambda pk: enqueue(receipt, pk),
}


def connect(client: object, url: str) -> None:
    app.conf.update(broker_url=url)


def one_round(client: object, count: int) -> dict[str, float]:
    """The median time of each way, after one transaction that refills the processor's caches."""
    ways = random.sample(list(WAYS), len(WAYS))
    return {way: median([_pay(way) for _ in range(count + 1)][1:]) for way in ways}


def relay_backlog(client: object, count: int) -> float:
    with transaction.atomic(), connection.cursor() as cursor:
        enqueue(receipt, 1)
        connection.run_on_commit.clear()  # As if the process had died just after the commit.
        cursor.execute(COPY, [count])
        cursor.execute("ANALYZE django_idempotency_outbox")
    started = perf_counter()
    relay()
    return perf_counter() - started


def queued(client: object) -> Any:
    with Redis.from_url(app.conf.broker_url) as redis:
        return redis.llen("celery")


def _pay(way: str) -> float:
    started = perf_counter()
    with transaction.atomic():
        WAYS[way](Payment.objects.create(account="a", amount=1, currency="EUR").pk)
    return perf_counter() - started
