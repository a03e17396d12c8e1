"""The API. The DJANGO_IDEMPOTENCY setting makes keys required, and scopes them by company."""

from typing import TypeVar

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.exceptions import APIException, NotFound
from rest_framework.mixins import CreateModelMixin
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView
from rest_framework.viewsets import ReadOnlyModelViewSet

from accounting import checkout, ledger, provider, tasks
from accounting.api import docs, parsers, serializers
from accounting.models import CompanyRecord, Invoice, JournalEntry, Payout, SettlementBatch
from accounts.auth import company_of
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.models import IdempotencyKey
from django_idempotency.recovery import Recovering

R = TypeVar("R", bound=CompanyRecord)


class CompanyViewSet(ReadOnlyModelViewSet[R]):
    def get_queryset(self) -> QuerySet[R]:
        return super().get_queryset().filter(company=company_of(self.request))


class AppendOnlyViewSet(IdempotencyMixin, CreateModelMixin, CompanyViewSet[R]):
    def perform_create(self, serializer: BaseSerializer[R]) -> None:
        serializer.save(company=company_of(self.request))


@docs.creates(serializers.InvoiceSerializer, customer="Initech", net_amount=10000, vat_rate="20.00")
class InvoiceViewSet(AppendOnlyViewSet[Invoice]):
    """Invoices, numbered without gaps. Each posts to receivable, revenue and VAT."""

    queryset = Invoice.objects.order_by("number")
    serializer_class = serializers.InvoiceSerializer
    lookup_field = "number"


@docs.creates(
    serializers.TransactionSerializer,
    description="Rent",
    postings=[{"account": "expenses", "amount": 9000}, {"account": "bank", "amount": -9000}],
)
class TransactionViewSet(AppendOnlyViewSet[JournalEntry]):
    """Journal entries. The amounts of an entry's postings add up to 0."""

    queryset = JournalEntry.objects.prefetch_related("postings").order_by("id")
    serializer_class = serializers.TransactionSerializer
    parser_classes = [parsers.JSONParser]  # The postings are a list, which a form cannot hold.
    idempotency = {"body_field": "idempotencyKey"}


@docs.creates(serializers.PayoutSerializer, payee="Globex", amount=5000)
class PayoutViewSet(AppendOnlyViewSet[Payout]):
    """Payments to suppliers, sent in the background."""

    queryset = Payout.objects.order_by("id")
    serializer_class = serializers.PayoutSerializer

    def perform_create(self, serializer: BaseSerializer[Payout]) -> None:
        payout = serializer.save(company=company_of(self.request))
        tasks.send_payout.delay_on_commit(payout.pk)  # With a key, this goes through the outbox.


class SettlementViewSet(CompanyViewSet[SettlementBatch]):
    """Card takings paid out to the bank, as webhooks have reported them."""

    queryset = SettlementBatch.objects.order_by("id")
    serializer_class = serializers.SettlementSerializer


class PaymentUnconfirmed(APIException):
    status_code = status.HTTP_503_SERVICE_UNAVAILABLE
    default_detail = "The payment provider did not answer. Retry with the same idempotency key."


def recover_checkout(operation: Recovering) -> object:
    """The upkeep calls this for a checkout that stopped halfway, if its client never comes back."""
    if purchase := checkout.settle(operation.results["order"]):
        return _answer(purchase)
    return operation.abandon()


def _answer(purchase: checkout.Purchase) -> Response:
    # A decline is returned and not raised: it is this operation's result, and is replayed.
    return Response(serializers.PurchaseSerializer(purchase).data, purchase.status)


class CheckoutView(IdempotencyMixin, APIView):
    """Places an order, charges the card and issues the invoice. A declined card is a 402."""

    idempotency = {"resumable": True, "recover": recover_checkout}

    @extend_schema(
        request=serializers.CheckoutSerializer,
        responses={
            201: serializers.PurchaseSerializer,
            400: docs.INVALID,
            402: serializers.PurchaseSerializer,
            503: docs.error(PaymentUnconfirmed.default_detail),
        },
        examples=[docs.example(customer="Initech", net_amount=10000, card="visa")],
    )
    def post(self, request: Request) -> Response:
        serializer = serializers.CheckoutSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        try:
            purchase = checkout.check_out(company_of(request), **serializer.validated_data)
        except provider.ProviderUnavailable as error:
            raise PaymentUnconfirmed from error
        return _answer(purchase)


class KeyStatusView(APIView):
    """What became of your company's request with this key. A 404 means that nothing is stored."""

    @extend_schema(responses=serializers.KeyStatusSerializer)
    def get(self, request: Request, key: str) -> Response:
        keys = IdempotencyKey.objects.for_scope(company_of(request))
        for found in keys.filter(kind="request", key=key.replace("\0", "")):
            if found.key == key:  # PostgreSQL refuses a NUL, and MariaDB and MySQL ignore case.
                return Response(serializers.KeyStatusSerializer(found).data)
        raise NotFound


class TrialBalanceView(APIView):
    """The balance of each account. Debits are positive, and the total is always 0."""

    @extend_schema(responses=serializers.TrialBalanceSerializer)
    def get(self, request: Request) -> Response:
        balances = ledger.trial_balance(company_of(request))
        return Response({"balances": balances, "total": sum(balances.values())})
