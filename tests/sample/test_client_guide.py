"""A client that follows each row of the table in docs/clients.rst ends with one effect."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine
from rest_framework.exceptions import ValidationError
from rest_framework.response import Response

from accounting import checkout
from accounting.api.views import InvoiceViewSet
from accounting.models import Invoice
from demo.client import Client
from django_idempotency.tasks import upkeep
from tests.sample.factories import CheckoutBody, InvoiceBody

GUIDE = (Path(__file__).parents[2] / "docs" / "clients.rst").read_text()
ROWS = re.findall(r"\* - (.*)\n +- (.*)", GUIDE)[1:]
INVOICE, CART = InvoiceBody(), CheckoutBody()


def advice(status, body, headers):
    """What the first row that fits says to do."""
    for answer, action in ROWS:
        codes = re.findall(r"``(idempotency_\w+)``", answer)
        if (
            (str(status) in answer.partition(", even")[0] or f"{status // 100}xx" in answer)
            and (not codes or body.get("code") in codes)
            and ("Idempotency-Expires" not in answer or "Idempotency-Expires" in headers)
        ):
            return action
    raise AssertionError(f"No row fits {status} {body}.")


@pytest.fixture
def send(api):
    def send(body, key="k", **headers):
        url = "/api/checkout/" if "card" in body else "/api/invoices/"
        headers |= {"Idempotency-Key": key} if key is not None else {}
        response = api.post(url, body, format="json", headers=headers)
        return advice(response.status_code, response.json(), response.headers)

    yield send
    assert Invoice.objects.count() == 1


def test_a_success_and_key_reuse(send):
    assert "It is done" in send(INVOICE) == send(INVOICE)
    assert "another request" in send(INVOICE | {"net_amount": 1})


def test_a_server_error(send, provider, settings):
    settings.PROVIDER_URL = f"{provider.url}/out-of-order"
    assert "**same** key" in send(CART)
    settings.PROVIDER_URL = provider.url
    assert "It is done" in send(CART)


@pytest.mark.vendors("postgresql", "mysql")
def test_in_flight(server, breakpoints, token):
    def post():
        return Client(server.port, token.key).post("/api/invoices/", "k", INVOICE)

    trap, first = breakpoints.arm("Invoice"), post()
    with trap.caught():
        early = post().answer()
    assert "is running" in advice(early.status, early.json(), early.headers)
    assert first.answer().body == post().answer().body


def test_a_response_that_was_not_kept(send, settings):
    settings.DJANGO_IDEMPOTENCY = settings.DJANGO_IDEMPOTENCY | {"MAX_RESPONSE_BYTES": 1}
    send(INVOICE)
    assert "Look up the result" in send(INVOICE)


def test_a_missing_or_invalid_key(send):
    assert "Send a valid key" in send(INVOICE, key=None) == send(INVOICE, key="")
    send(INVOICE)


def test_a_declined_card(send, provider):
    assert "**new** key" in send(CART | {"card": "declined"})
    assert "It is done" in send(CART, key="new")


def test_a_403_that_the_view_returned(send, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(InvoiceViewSet, "create", lambda *args: Response({}, 403))
        assert "**new** key" in send(INVOICE)
    assert "It is done" in send(INVOICE, key="new")


def test_wrong_credentials(send):
    send(INVOICE)
    assert "Fix the credentials" in send(INVOICE, Authorization="Token wrong")
    assert "It is done" in send(INVOICE)


def test_an_invalid_request(send):
    assert "keep the key" in send(INVOICE | {"net_amount": -1})
    assert "It is done" in send(INVOICE)


def test_a_request_rejected_after_a_step_is_called_off_by_recovery(send, provider, monkeypatch):
    def reject(order, card, key):
        raise ValidationError({"card": "Not a card."})

    with monkeypatch.context() as patch:
        patch.setattr(checkout, "_charge", reject)
        assert "keep the key" in send(CART | {"card": "?"})
    assert "another request" in send(CART)
    with time_machine.travel(timedelta(minutes=16)):
        upkeep()
    assert "Start again" in send(CART | {"card": "?"}) == send(CART)
    assert "It is done" in send(CART, key="new")
