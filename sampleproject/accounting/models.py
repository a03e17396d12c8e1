"""The books. Every amount is a whole number of cents."""

from decimal import Decimal
from typing import Any
from uuid import uuid4

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models.signals import post_save
from django.dispatch import receiver

from accounts.models import Company

MAX_AMOUNT = 10**11
AMOUNT = [MinValueValidator(1), MaxValueValidator(MAX_AMOUNT)]
PERCENTAGE = [MinValueValidator(Decimal(0)), MaxValueValidator(Decimal(100))]
STANDARD_VAT_RATE = Decimal(20)


class Account(models.TextChoices):
    BANK = "bank"
    CLEARING = "clearing", "Held by the payment provider"
    RECEIVABLE = "receivable"
    PAYABLE = "payable"
    VAT = "vat", "VAT"
    REVENUE = "revenue"
    EXPENSES = "expenses"


class CompanyRecord(models.Model):
    company = models.ForeignKey(Company, models.PROTECT, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True


class JournalEntry(CompanyRecord):
    description = models.CharField(max_length=300)

    class Meta:
        verbose_name_plural = "journal entries"

    def __str__(self) -> str:
        return self.description


class Posting(models.Model):
    entry = models.ForeignKey(JournalEntry, models.PROTECT, related_name="postings")
    account = models.CharField(max_length=20, choices=Account)
    amount = models.BigIntegerField(
        validators=[MinValueValidator(-MAX_AMOUNT), MaxValueValidator(MAX_AMOUNT)],
        help_text="Positive for a debit, negative for a credit.",
    )

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.account} {self.amount:+}"


class InvoiceSequence(models.Model):
    """A row, because a database sequence is not rolled back and so leaves gaps."""

    company = models.OneToOneField(Company, models.CASCADE, primary_key=True, related_name="+")
    last_number = models.PositiveIntegerField(default=0)

    def __str__(self) -> str:
        return str(self.last_number)


@receiver(post_save, sender=Company)
def start_invoice_sequence(instance: Company, created: bool, **kwargs: Any) -> None:
    if created:
        InvoiceSequence.objects.create(company=instance)


class Invoice(CompanyRecord):
    number = models.PositiveIntegerField(editable=False)
    customer = models.CharField(max_length=200)
    # Null and not empty, as nulls are what a unique constraint lets repeat.
    order = models.CharField(  # noqa: DJ001
        max_length=100, null=True, blank=True, help_text="An order is invoiced only once."
    )
    net_amount = models.BigIntegerField(validators=AMOUNT)
    vat_rate = models.DecimalField(
        "VAT rate", max_digits=5, decimal_places=2, default=STANDARD_VAT_RATE, validators=PERCENTAGE
    )
    vat_amount = models.BigIntegerField("VAT amount", editable=False)
    entry = models.OneToOneField(JournalEntry, models.PROTECT, editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["company", "number"], name="one_invoice_per_number"),
            # A key tells a retry from a new request. It cannot tell that two different requests
            # are about one order: that is a rule of the business, and so a constraint.
            models.UniqueConstraint(fields=["company", "order"], name="one_invoice_per_order"),
        ]

    def __str__(self) -> str:
        return f"Invoice {self.number}"

    @property
    def total(self) -> int:
        return self.net_amount + self.vat_amount


class Receipt(CompanyRecord):
    """That an invoice's receipt has gone to its customer. The sample has no mail server."""

    # Not one-to-one, so that the demo and the tests would see a second one.
    invoice = models.ForeignKey(Invoice, models.PROTECT, related_name="receipts")

    def __str__(self) -> str:
        return f"Receipt for {self.invoice}"


class Order(CompanyRecord):
    """An order placed at the checkout."""

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    customer = models.CharField(max_length=200)
    net_amount = models.BigIntegerField(validators=AMOUNT)
    is_cancelled = models.BooleanField(default=False)
    key = models.CharField("idempotency key", max_length=255, blank=True, default="")

    def __str__(self) -> str:
        return str(self.id)


class Charge(CompanyRecord):
    """What the provider answered when an order's card was charged."""

    order = models.OneToOneField(Order, models.PROTECT)
    reference = models.CharField(max_length=100)
    amount = models.BigIntegerField()
    succeeded = models.BooleanField()

    def __str__(self) -> str:
        return self.reference


class Payout(CompanyRecord):
    """Money sent to a supplier through the provider."""

    payee = models.CharField(max_length=200)
    amount = models.BigIntegerField(validators=AMOUNT)
    transfer = models.CharField(
        max_length=100, editable=False, help_text="The provider's id. Empty until it is sent."
    )
    entry = models.OneToOneField(JournalEntry, models.PROTECT, null=True, editable=False)

    def __str__(self) -> str:
        return f"Payout to {self.payee}"


class SettlementBatch(CompanyRecord):
    """Card takings that have been paid out to the company's bank account."""

    reference = models.CharField(max_length=100)
    amount = models.BigIntegerField()
    entry = models.OneToOneField(JournalEntry, models.PROTECT, editable=False)

    class Meta:
        verbose_name_plural = "settlement batches"

    def __str__(self) -> str:
        return self.reference
