"""Issuing an invoice. It knows nothing of retries: each way in has its own guard."""

from decimal import ROUND_HALF_UP, Decimal

from django.db import IntegrityError, transaction

from accounting import ledger
from accounting.models import STANDARD_VAT_RATE, Account, Invoice, InvoiceSequence
from accounting.receipts import send_receipt
from accounts.models import Company
from django_idempotency.outbox import enqueue


class OrderAlreadyInvoiced(Exception):
    pass


def vat_on(net_amount: int, rate: Decimal = STANDARD_VAT_RATE) -> int:
    return int((net_amount * rate / 100).to_integral_value(ROUND_HALF_UP))


def issue_invoice(
    company: Company,
    *,
    customer: str,
    net_amount: int,
    vat_rate: Decimal = STANDARD_VAT_RATE,
    order: str | None = None,
) -> Invoice:
    invoice = Invoice(
        company=company,
        customer=customer,
        order=order or None,
        net_amount=net_amount,
        vat_rate=vat_rate,
        vat_amount=vat_on(net_amount, vat_rate),
    )
    postings = [
        (Account.RECEIVABLE, invoice.total),
        (Account.REVENUE, -invoice.net_amount),
        (Account.VAT, -invoice.vat_amount),
    ]
    try:
        with transaction.atomic():
            invoice.number = _next_number(company)
            invoice.entry = ledger.post(company, f"{invoice} to {customer}", postings)
            invoice.save()
            enqueue(send_receipt, invoice.pk)  # It commits, or rolls back, with the invoice.
    except IntegrityError:
        if order and (first := Invoice.objects.filter(company=company, order=order).first()):
            raise OrderAlreadyInvoiced(f"This order already has invoice {first.number}.") from None
        raise
    return invoice


def _next_number(company: Company) -> int:
    # Locked until the commit, so numbers go out in order, and a rollback hands its number back.
    sequence = InvoiceSequence.objects.select_for_update().get(company=company)
    sequence.last_number += 1
    sequence.save()
    return sequence.last_number
