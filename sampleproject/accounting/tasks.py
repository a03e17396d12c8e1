"""Payouts and recovery. The broker delivers a task at least once; its key makes that once."""

from datetime import timedelta
from typing import Any

from celery import shared_task
from django.http import JsonResponse

from accounting import checkout, ledger, provider
from accounting.api.serializers import PurchaseSerializer
from accounting.models import Account, Payout
from django_idempotency import FOREVER, current_operation
from django_idempotency.models import IdempotencyKey
from django_idempotency.recovery import recover
from django_idempotency.tasks import IdempotentTask


@shared_task(
    base=IdempotentTask,
    # Keyed by payout and not by task id, so that queueing a payout twice is harmless too.
    idempotency={"key": "payout:{payout_id}", "retention": FOREVER},
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=[provider.ProviderUnavailable],
    retry_backoff=True,
)
def send_payout(payout_id: int) -> str:
    payout = Payout.objects.get(pk=payout_id)
    payout.transfer = provider.transfer(
        payee=payout.payee, amount=payout.amount, key=current_operation().derive_key("transfer")
    )
    payout.entry = ledger.post(
        payout.company,
        str(payout),
        [(Account.PAYABLE, payout.amount), (Account.CLEARING, -payout.amount)],
    )
    payout.save()
    return payout.transfer


@shared_task
def send_pending_payouts() -> None:
    """Picks up a payout whose task has used up its retries in a long outage of the provider."""
    for payout_id in Payout.objects.filter(entry=None).values_list("pk", flat=True):
        send_payout.delay(payout_id)


@shared_task
def recover_checkouts(minutes: float = 15) -> int:
    """Finish or cancel each checkout that stopped halfway, and whose client has not come back."""
    keys = IdempotencyKey.objects.halfway(older_than=timedelta(minutes=minutes))
    return recover(keys.filter(endpoint="POST /api/checkout/"), _settle)


def _settle(operation: Any) -> object:
    if purchase := checkout.settle(operation.results["order"]):
        return JsonResponse(PurchaseSerializer(purchase).data, status=purchase.status)
    return operation.abandon()
