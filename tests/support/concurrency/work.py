"""The work behind every entrance, and the guarded functions.

Each attempt has a ticket, a number of its own that it writes into its rows and gives as its
result. So the rows tell which attempts committed, and an answer tells whose result it is.
"""

from contextlib import suppress
from typing import NamedTuple

from asgiref.sync import sync_to_async
from celery import Celery
from django.db import Error, connection, transaction
from kombu.transport import memory

from django_idempotency import current_operation, once
from django_idempotency.tasks import IdempotentTask
from tests.support.concurrency import stage
from tests.support.concurrency.workers import die
from tests.testapp.models import Payment

celery = Celery("proof", set_as_current=False, broker="memory://", fixups=[])
celery.conf.broker_transport = f"{__name__}:NotingTransport"


class Attempt(NamedTuple):
    key: str
    ticket: int
    # What to do after the write, as names from CUES or as setting=value for the session.
    cues: str = ""


class Failure(Exception):
    """The work fails on cue."""


def pay(attempt, part="payment"):
    write(attempt, part)
    stage.mark("ran", attempt.key)
    for cue in attempt.cues.split():
        if "=" in cue:
            _set(*cue.split("="))
        else:
            CUES[cue](attempt)
    return attempt.ticket


def check_out(attempt):
    """Two steps, of which the second calls another API, and then a write of the view's own."""
    operation = current_operation()
    operation.step("order", _order, attempt)
    operation.step("charge", _charge, attempt, operation.derive_key("charge"))
    return pay(attempt, "invoice")


def write(attempt, part):
    stage.mark("started")
    Payment.objects.create(reference=f"{attempt.key} {part}", amount=attempt.ticket)


def _order(attempt):
    write(attempt, "order")
    stage.mark(f"{attempt.key} ordered")


def _charge(attempt, provider_key):
    stage.mark(f"{attempt.key} charged", provider_key)
    write(attempt, "charge")


@celery.task(name="receipt", shared=False)
def receipt(key): ...


class NotingTransport(memory.Transport):
    class Channel(memory.Channel):
        def _put(self, queue, message, **kwargs):
            [key], _, _ = self.message_to_python(message).decode()
            stage.mark(f"{key} sent", message["headers"]["id"])


def _enqueue(attempt):
    from django_idempotency.outbox import enqueue  # The last release has none.

    enqueue(receipt, attempt.key)


def _fail(attempt):
    raise Failure


def _swallow(attempt):
    with suppress(Error):
        Payment.objects.exists()


def _swallow_a_write(attempt):
    with suppress(Error):
        write(attempt, "extra")


def _swallow_a_block(attempt):
    with suppress(Error), transaction.atomic():
        write(attempt, "extra")


def _hold_in_a_block(attempt):
    with suppress(Error), transaction.atomic():
        stage.hold()
        Payment.objects.exists()


def _queue(attempt):
    """Stay in a query for as long as someone else locks the payment called "busy"."""
    with suppress(Error):
        lock_the_busy_payment()
    stage.hold()


def _swallow_nowait(attempt):
    with suppress(Error):
        lock_the_busy_payment(nowait=True)


def lock_the_busy_payment(**options):
    busy = Payment.objects.get(reference="busy")
    Payment.objects.select_for_update(**options).get(id=busy.id)


def _set(name, value):
    """A timeout comes late, so that a slow machine cannot trip it before the worker is stopped."""
    with connection.cursor() as cursor:
        cursor.execute(f"SET {name} = {value}")


CUES = {
    "enqueue": _enqueue,
    "queue": _queue,
    "hold": lambda attempt: stage.hold(),
    "hold_in_a_block": _hold_in_a_block,
    "fail": _fail,
    "die": lambda attempt: die(),
    "write": lambda attempt: write(attempt, "extra"),
    "swallow": _swallow,
    "swallow_nowait": _swallow_nowait,
    "swallow_a_write": _swallow_a_write,
    "swallow_a_block": _swallow_a_block,
}


@once(key="{key}", ignore_args=["attempt"])
def pay_once(key, amount, attempt):
    return pay(attempt)


@once(key="{key}", ignore_args=["attempt"])
async def apay_once(key, amount, attempt):
    return await sync_to_async(pay)(attempt)


@once(key="{key}", ignore_args=["attempt"], resumable=True)
async def acheck_out_once(key, amount, attempt):
    operation = current_operation()
    await operation.astep("order", _order, attempt)
    await operation.astep("charge", _charge, attempt, operation.derive_key("charge"))
    return await sync_to_async(pay)(attempt, "invoice")


@celery.task(base=IdempotentTask, idempotency={"ignore_args": ["attempt"]}, shared=False)
def pay_task(amount, attempt):
    return pay(Attempt(*attempt))
