import hmac
import json
import time

import pytest
from django.conf import settings
from django.http import HttpResponse
from django.urls import path
from payments import webhooks
from payments.models import Payment

urlpatterns = [path("stripe/", webhooks.stripe_webhook)]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db]

PAYOUT = {"id": "po_1", "object": "payout", "amount": 500}
EVENT = {"id": "evt_1", "object": "event", "type": "payout.paid", "data": {"object": PAYOUT}}


def deliver(client, secret=settings.STRIPE_WEBHOOK_SECRET, **changes):
    body, now = json.dumps(EVENT | changes), int(time.time())
    signature = hmac.digest(secret.encode(), f"{now}.{body}".encode(), "sha256").hex()
    headers = {"Stripe-Signature": f"t={now},v1={signature}"}
    return client.post("/stripe/", body, content_type="application/json", headers=headers)


def test_a_stripe_event_is_booked_once_though_its_body_changes(client):
    assert deliver(client, pending_webhooks=2).status_code == 200
    repeat = deliver(client, pending_webhooks=1)
    assert (repeat.status_code, repeat["Idempotent-Replayed"]) == (200, "true")
    assert list(Payment.objects.values_list("reference", "amount")) == [("po_1", 500)]


def test_a_bad_signature_does_not_spend_the_id(client):
    assert deliver(client, secret="wrong").status_code == 400
    assert not Payment.objects.exists()
    deliver(client)
    assert Payment.objects.count() == 1


@pytest.mark.parametrize(
    ("sender", "header"),
    [
        ("github", "X-GitHub-Delivery"),
        ("shopify", "X-Shopify-Webhook-Id"),
        ("standard_webhooks", "webhook-id"),
        ("bank", None),
    ],
)
def test_each_senders_id_is_found(rf, sender, header):
    handled = []

    @getattr(webhooks, sender)
    def view(request):
        handled.append(request.event)
        return HttpResponse()

    for event in ("a", "a", "b"):
        body, headers = ({}, {header: event}) if header else ({"meta": {"id": event}}, {})
        request = rf.post("/", body, content_type="application/json", headers=headers)
        request.event = event
        assert view(request).status_code == 200
    assert view(rf.post("/", {}, content_type="application/json")).status_code == 400
    assert handled == ["a", "b"]
