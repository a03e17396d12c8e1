"""Receipts. The outbox sends this task at least once; its task id makes that exactly once."""

from celery import shared_task

from accounting.models import Invoice, Receipt
from django_idempotency.tasks import IdempotentTask


@shared_task(base=IdempotentTask)
def send_receipt(invoice_id: int) -> None:
    # To mail it, give your mail API current_operation().derive_key("mail") as its own key.
    invoice = Invoice.objects.get(pk=invoice_id)
    Receipt.objects.create(company_id=invoice.company_id, invoice=invoice)
