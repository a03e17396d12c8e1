import json

import pytest
from rest_framework.test import APIClient

from accounting.models import Invoice, JournalEntry, Order, Payout
from django_idempotency.testing import assert_idempotent
from tests.sample.factories import (
    CheckoutBody,
    InvoiceBody,
    PayoutBody,
    TokenFactory,
    TransactionBody,
)

INVOICES, TRANSACTIONS = "/api/invoices/", "/api/transactions/"
WRITES = [
    (INVOICES, InvoiceBody, Invoice),
    (TRANSACTIONS, TransactionBody, JournalEntry),
    ("/api/payouts/", PayoutBody, Payout),
    ("/api/checkout/", CheckoutBody, Order),
]
every_write = pytest.mark.parametrize(("path", "body", "model"), WRITES)


def post(api, path, key, data):
    return api.post(path, data, format="json", headers={"Idempotency-Key": key} if key else {})


def api_of(token):
    return APIClient(headers={"Authorization": f"Token {token.key}"})


def balances(api):
    return api.get("/api/trial-balance/").json()["balances"]


@every_write
def test_every_write_is_idempotent(api, provider, path, body, model):
    api.default_format = "json"
    assert_idempotent(api, path, data=body(), changed=body(), effect=model.objects.count)


@every_write
def test_every_write_requires_a_key(api, path, body, model):
    response = post(api, path, None, body())
    assert (response.status_code, response.json()["code"]) == (400, "idempotency_key_missing")
    assert not model.objects.exists()


@every_write
def test_every_write_requires_a_user_with_a_company(db, path, body, model):
    assert post(APIClient(), path, "k", body()).status_code == 401
    assert post(api_of(TokenFactory(user__company=None)), path, "k", body()).status_code == 403
    assert not model.objects.exists()


def test_an_invoice_posts_to_receivable_revenue_and_vat(api):
    invoice = post(api, INVOICES, "k", InvoiceBody(net_amount=10000, vat_rate="7.50")).json()
    assert (invoice["number"], invoice["vat_amount"], invoice["total"]) == (1, 750, 10750)
    assert api.get("/api/trial-balance/").json() == {
        "balances": {"receivable": 10750, "revenue": -10000, "vat": -750},
        "total": 0,
    }


@pytest.mark.parametrize(("net", "vat"), [(4, 0), (5, 1), (25, 3), (10**11, 10**10)])
def test_vat_rounds_half_up_to_a_cent(api, net, vat):
    response = post(api, INVOICES, "k", InvoiceBody(net_amount=net, vat_rate=10))
    assert response.json()["vat_amount"] == vat


def test_companies_have_their_own_keys_numbers_and_books(api):
    other, data = api_of(TokenFactory()), InvoiceBody()
    post(api, INVOICES, "k", data)
    post(api, INVOICES, "k2", InvoiceBody())
    response = post(other, INVOICES, "k", data)
    assert (response.status_code, response.json()["number"]) == (201, 1)
    assert "Idempotent-Replayed" not in response
    assert other.get(INVOICES).json()["count"] == other.get(TRANSACTIONS).json()["count"] == 1
    assert api.get(f"{INVOICES}2/").status_code == 200
    assert other.get(f"{INVOICES}2/").status_code == 404
    assert balances(other)["revenue"] == -10000


def test_a_colleagues_retry_is_a_replay(api, company):
    data = InvoiceBody()
    first = post(api, INVOICES, "k", data)
    retry = post(api_of(TokenFactory(user__company=company)), INVOICES, "k", data)
    assert (retry["Idempotent-Replayed"], retry.content) == ("true", first.content)


def test_one_order_under_two_keys_is_a_business_error_that_leaves_no_gap(api):
    data = InvoiceBody(order="PO-1")
    post(api, INVOICES, "first", data)
    refused = post(api, INVOICES, "second", data)
    assert refused.status_code == 400
    assert refused.json() == {"order": ["This order already has invoice 1."]}
    assert JournalEntry.objects.count() == 1
    assert post(api, INVOICES, "second", data | {"order": "PO-2"}).json()["number"] == 2


def test_two_companies_may_use_one_order_reference(api):
    clients = api, api_of(TokenFactory())
    responses = [post(each, INVOICES, "k", InvoiceBody(order="PO-1")) for each in clients]
    assert [response.status_code for response in responses] == [201, 201]


@pytest.mark.parametrize("no_order", [{}, {"order": None}, {"order": ""}])
def test_two_identical_invoices_with_no_order_are_both_issued(api, no_order):
    data = InvoiceBody(**no_order)
    assert [post(api, INVOICES, key, data).json()["number"] for key in "ab"] == [1, 2]


def test_a_transactions_key_may_be_in_the_header_or_the_body(api):
    data = TransactionBody()
    first = post(api, TRANSACTIONS, None, data | {"idempotencyKey": "k"})
    retry = post(api, TRANSACTIONS, "k", data)
    assert (first.status_code, retry["Idempotent-Replayed"]) == (201, "true")
    assert first.json()["postings"] == data["postings"]
    assert balances(api) == {"bank": -9000, "expenses": 9000}


def test_an_unbalanced_transaction_is_refused_and_can_be_corrected(api):
    data = TransactionBody()
    data["postings"][0]["amount"] += 1
    refused = post(api, TRANSACTIONS, "k", data)
    assert refused.json() == {"postings": ["The amounts must add up to 0, not 1."]}
    assert balances(api) == {}
    assert post(api, TRANSACTIONS, "k", TransactionBody()).status_code == 201


@pytest.mark.parametrize("method", ["put", "patch", "delete"])
def test_an_invoice_cannot_be_changed(api, method):
    post(api, INVOICES, "k", InvoiceBody())
    assert getattr(api, method)(f"{INVOICES}1/").status_code == 405


BAD_VALUES = ["[]", '{"a": 1}', "true", '"\\u0000"', '"\\ud800"', "NaN", json.dumps("x" * 1000)]
BAD_NUMBERS = ["null", '""', "1e999999999", '"1e999999999"', '"NaN"', "9" * 30, "9" * 5000, "0.001"]
BAD_BODIES = [b"", b"{", b"null", b"[]", b'"text"', b"\xff\xfe", b"[" * 100_000, b"a=&" * 2000]
MEDIA_TYPES = [
    f"{name}{charset}"
    for name in ["application/json", "application/x-www-form-urlencoded", "multipart/form-data"]
    for charset in ["", "; charset=hex", "; charset=utf-16"]
]


def spoiled(value):
    """The value as JSON, with each of its parts in turn replaced by something bad."""
    for bad in BAD_VALUES + ([] if isinstance(value, str) else BAD_NUMBERS):
        yield bad
    if isinstance(value, dict | list):
        for name in value if isinstance(value, dict) else range(len(value)):
            text = value.copy()
            text[name] = "<part>"
            for bad in spoiled(value[name]):
                yield json.dumps(text).replace('"<part>"', bad)


@every_write
def test_bad_input_is_a_4xx_and_writes_nothing(api, provider, path, body, model):
    data = body(order="PO-1", vat_rate=20) if model is Invoice else body()
    attempts = [("application/json", text.encode()) for text in spoiled(data)]
    attempts += [(media_type, content) for media_type in MEDIA_TYPES for content in BAD_BODIES]
    for media_type, content in attempts:
        response = api.generic(
            "POST", path, content, CONTENT_TYPE=media_type, headers={"Idempotency-Key": "k"}
        )
        assert response.status_code in (400, 415), (media_type, content[:200])
    assert not model.objects.exists()


@pytest.mark.parametrize("tail", ["x/", "%00/", "9" * 30 + "/", "?page=0", "?page=" + "9" * 30])
def test_a_bad_address_is_a_404(api, tail):
    assert api.get(INVOICES + tail).status_code == api.get(TRANSACTIONS + tail).status_code == 404
