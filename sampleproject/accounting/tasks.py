"""Payouts. The broker delivers a task at least once; its key makes that once."""

from celery import shared_task

from accounting import ledger, provider
from accounting.models import Account, Payout
from django_idempotency import FOREVER, current_operation
from django_idempotency.tasks import IdempotentTask


@shared_task(
    base=IdempotentTask,
    # Keyed by payout and not by task id, so that queueing a payout twice is harmless too.
    idempotency={"key": "payout:{payout_id}", "retention": FOREVER},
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
