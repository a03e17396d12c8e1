"""Callers who have no user: guests, and those who are known only by a token."""

import secrets
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from random import Random

import pytest
import time_machine
from django.db import connection
from django.http import HttpResponse
from django.utils import timezone

from django_idempotency import idempotent
from django_idempotency.http.scopes import is_random
from tests.factories import PaymentFactory
from tests.testapp.api import RANDOM, is_replay, payments, problem
from tests.testapp.fixtures import COMMITS
from tests.testapp.views import pay

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize(
    "key",
    [
        RANDOM,
        f"order-17:{RANDOM.upper()}",
        RANDOM.replace("-", ""),
        "01ARZ3NDEKTSV4RRFFQ69G5FAV",
        "pay_Zk3vQ8mX1c_Tb7RwLq2N-g",
        "q83vEjRWeJCrze8SNFZ4kA==",
    ],
)
def test_a_random_key_replays_from_anywhere(serve, key):
    api = serve(idempotent(pay))
    api.send(key=key)
    assert is_replay(api.send(key=key, REMOTE_ADDR="127.0.0.2"))


def test_hardly_any_random_key_is_taken_for_a_weak_one():
    generator = Random(1)
    values = [generator.randbytes(16) for _ in range(2000)]
    assert all(is_random(value.hex()) for value in values)
    assert sum(not is_random(b64encode(value).decode()) for value in values) <= 6


@pytest.mark.parametrize(
    "key",
    [
        "1",
        "abc",
        "order-17-payment-2026-12-29",
        "Order-2026-Customer-00017",
        "createInvoiceForCustomer17",
        "addItemToCart_productId_17",
        "SignUpForm_2026-12-29T10:20",
        "0" * 30 + "17",
        "20261229101500123456789012345678",
        RANDOM[:18],
    ],
)
def test_any_other_key_replays_only_to_the_same_address(serve, key):
    api = serve(idempotent(pay))
    api.send(key=key)
    for stranger in ({}, {"Cookie": f"sessionid={secrets.token_hex()}"}):
        refusal = api.send(key=key, REMOTE_ADDR="127.0.0.2", headers=stranger)
        assert problem(refusal) == (422, "key_reuse")
        assert "use a random key, such as a UUID" in refusal.json()["detail"]
    assert (is_replay(api.send(key=key)), payments()) == (True, 1)


@pytest.mark.parametrize(
    ("name", "first", "same", "other"),
    [
        ("X-Forwarded-For", "127.0.0.5, 127.0.0.8", "127.0.0.5,127.0.0.9", "127.0.0.6, 127.0.0.8"),
        ("X-Forwarded-For", "127.0.0.5:4001", "127.0.0.5:4002", "127.0.0.6:4001"),
        ("Forwarded", 'for="[::1]:4001";proto=https', 'For="[::1]:4002"', "for=127.0.0.6"),
    ],
)
def test_the_address_is_the_first_forwarded_one(serve, name, first, same, other):
    api = serve(idempotent(pay))
    api.send(headers={name: first})
    assert is_replay(api.send(headers={name: same}, REMOTE_ADDR="127.0.0.2"))
    assert api.send(headers={name: other}).status_code == 422


@pytest.mark.parametrize("header", [{"Cookie": "sessionid=ann"}, {"Authorization": "Token ann"}])
def test_a_session_or_a_credential_may_change_its_address(serve, header):
    api = serve(idempotent(pay))
    api.send(headers=header)
    assert is_replay(api.send(headers=header, REMOTE_ADDR="127.0.0.2"))


def with_token(api, token, key=RANDOM):
    return api.send(key=key, headers={"Authorization": f"Bearer {token}"})


@pytest.mark.database_layer
def test_a_retry_with_a_refreshed_token_does_not_run_again(serve):
    api = serve(idempotent(pay))
    with_token(api, "old")
    assert problem(with_token(api, "new")) == (422, "key_reuse")
    assert (is_replay(with_token(api, "old")), payments()) == (True, 1)
    assert with_token(api, "new", RANDOM.upper()).status_code == 201
    with time_machine.travel(timezone.now() + timedelta(days=8)):
        assert with_token(api, "newer").status_code == 201


def test_two_tokens_may_use_the_same_short_key(serve):
    api = serve(idempotent(pay))
    assert [with_token(api, token, "order-1").status_code for token in "ab"] == [201, 201]


def test_a_retry_runs_after_the_401_that_made_it_refresh_its_token(serve):
    def view(request):
        PaymentFactory()  # As a log of failed attempts.
        return HttpResponse(status=201 if "new" in request.headers["Authorization"] else 401)

    api = serve(idempotent(view))
    assert [with_token(api, token).status_code for token in ("old", "new")] == [401, 201]


@COMMITS
@pytest.mark.database_layer
@pytest.mark.vendors("postgresql", "mysql")
def test_a_token_that_is_refreshed_while_the_first_attempt_runs_does_not_run_it_again(serve):
    def retry():
        try:
            return with_token(api, "new")
        finally:
            connection.close()

    def view(request):
        if "old" in request.headers["Authorization"]:
            with ThreadPoolExecutor() as thread:
                retries.append(thread.submit(retry).result())
        return pay(request)

    api, retries = serve(idempotent(view)), []
    assert with_token(api, "old").status_code == 201
    assert (problem(retries[0]), payments()) == ((409, "key_in_flight"), 1)
