"""A recovery handler for the checkout, and ways to leave one halfway."""

from functools import partial

from django.http import JsonResponse

from django_idempotency.models import IdempotencyKey
from django_idempotency.recovery import recover
from tests.support.concurrency import stage, work
from tests.support.concurrency.entrances import FAILED, send


def strand(key):
    assert send("checkout", key, cues="fail").outcome == FAILED


def recover_one(key, how="undo"):
    return recover(IdempotencyKey.objects.halfway().filter(key=key), partial(settle, how))


def settle(how, operation):
    attempt = work.Attempt(operation.key.key, 7)
    if how == "finish":
        work.write(attempt, "invoice")
        return JsonResponse({"ticket": attempt.ticket}, status=201)
    stage.mark(f"{attempt.key} refunded", operation.derive_key("refund"))
    if how == "crash":
        raise work.Failure
    operation.step("refund", work.write, attempt, "refund")
    work.write(attempt, "cancel")
    return operation.abandon()
