from typing import Any

from rest_framework import serializers

from accounting import invoices, ledger
from accounting.models import (
    MAX_AMOUNT,
    Invoice,
    JournalEntry,
    Payout,
    Posting,
    SettlementBatch,
)


class InvoiceSerializer(serializers.ModelSerializer[Invoice]):
    total = serializers.IntegerField(read_only=True)

    class Meta:
        model = Invoice
        fields = ["number", "customer", "order", "net_amount", "vat_rate", "vat_amount", "total"]

    def create(self, validated_data: dict[str, Any]) -> Invoice:
        try:
            return invoices.issue_invoice(**validated_data)
        except invoices.OrderAlreadyInvoiced as error:
            raise serializers.ValidationError({"order": [str(error)]}, "unique") from error


class PostingSerializer(serializers.ModelSerializer[Posting]):
    class Meta:
        model = Posting
        fields = ["account", "amount"]


class TransactionSerializer(serializers.ModelSerializer[JournalEntry]):
    postings: serializers.ListSerializer[Posting] = serializers.ListSerializer(
        child=PostingSerializer(), min_length=2, max_length=100
    )

    class Meta:
        model = JournalEntry
        fields = ["id", "description", "postings", "created_at"]

    def create(self, validated_data: dict[str, Any]) -> JournalEntry:
        postings = [(each["account"], each["amount"]) for each in validated_data["postings"]]
        try:
            return ledger.post(validated_data["company"], validated_data["description"], postings)
        except ledger.Unbalanced as error:
            raise serializers.ValidationError({"postings": [str(error)]}, "unbalanced") from error


class PayoutSerializer(serializers.ModelSerializer[Payout]):
    class Meta:
        model = Payout
        fields = ["id", "payee", "amount", "transfer"]


class SettlementSerializer(serializers.ModelSerializer[SettlementBatch]):
    class Meta:
        model = SettlementBatch
        fields = ["reference", "amount"]


class CheckoutSerializer(serializers.Serializer[Any]):
    customer = serializers.CharField(max_length=200)
    net_amount = serializers.IntegerField(min_value=1, max_value=MAX_AMOUNT)
    card = serializers.CharField(max_length=100, help_text="The provider's token for the card.")


class PurchaseSerializer(serializers.Serializer[Any]):
    order = serializers.UUIDField(source="order.id")
    charge = serializers.CharField(source="charge.reference")
    invoice = InvoiceSerializer(allow_null=True, help_text="Null if the card was declined.")


class KeyStatusSerializer(serializers.Serializer[Any]):
    state = serializers.CharField(help_text='Such as "finished", "halfway" or "abandoned".')
    endpoint = serializers.CharField()
    status = serializers.IntegerField(allow_null=True, help_text="Of the stored response.")


class TrialBalanceSerializer(serializers.Serializer[Any]):
    balances = serializers.DictField(child=serializers.IntegerField())
    total = serializers.IntegerField()
