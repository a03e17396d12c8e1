"""Payouts to the company's bank account, as Stripe or a Standard Webhooks sender reports them.

Only a 2xx marks an event as done, so a delivery that is turned away here cannot spend its id.
"""

import json

import standardwebhooks
import stripe
from django import forms
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from accounting import ledger
from accounting.models import MAX_AMOUNT
from accounts.models import Company
from django_idempotency.webhooks import once_per_event

PAYOUT_PAID = "payout.paid"


class PayoutForm(forms.Form):
    id = forms.CharField(max_length=100)
    # Negative when the provider draws on the bank account to cover refunds.
    amount = forms.IntegerField(min_value=-MAX_AMOUNT, max_value=MAX_AMOUNT)


def stripe_event_id(request: HttpRequest) -> object:
    event = json.loads(request.body)
    if event["type"] == PAYOUT_PAID:
        # Not the event's own id: two events may report one payout.
        return f"{PAYOUT_PAID}:{event['data']['object']['id']}"
    return event["id"]


@csrf_exempt
@require_POST
@once_per_event("stripe", event_id=stripe_event_id)
def stripe_webhook(request: HttpRequest, company_id: int) -> HttpResponse:
    company = get_object_or_404(Company.objects.exclude(stripe_webhook_secret=""), pk=company_id)
    try:
        stripe.WebhookSignature.verify_header(
            request.body,
            request.headers.get("Stripe-Signature"),
            company.stripe_webhook_secret,
            stripe.Webhook.DEFAULT_TOLERANCE,
        )
    except (stripe.SignatureVerificationError, ValueError, TypeError):
        return _bad_signature()
    event = json.loads(request.body)
    if event["type"] != PAYOUT_PAID:
        return HttpResponse()
    return _book(company, event["data"]["object"])


@csrf_exempt
@require_POST
@once_per_event("bank", header="webhook-id")
def bank_webhook(request: HttpRequest, company_id: int) -> HttpResponse:
    company = get_object_or_404(Company.objects.exclude(bank_webhook_secret=""), pk=company_id)
    webhook = standardwebhooks.Webhook(company.bank_webhook_secret)
    try:
        event = webhook.verify(request.body, dict(request.headers))
    except (standardwebhooks.WebhookVerificationError, ValueError):
        return _bad_signature()
    if not isinstance(event, dict) or event.get("type") != PAYOUT_PAID:
        return HttpResponse()
    return _book(company, event.get("data"))


def _book(company: Company, payout: object) -> HttpResponse:
    form = PayoutForm(payout if isinstance(payout, dict) else {})
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    ledger.book_settlement(company, form.cleaned_data["id"], form.cleaned_data["amount"])
    return HttpResponse()


def _bad_signature() -> HttpResponse:
    # Not the library's message, which may quote part of the secret.
    return JsonResponse({"detail": "This is not a correctly signed event."}, status=400)
