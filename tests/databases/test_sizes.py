"""Results that are larger than the database can take."""

import os

import pytest
from django.db import connection
from django.http import HttpResponse

from django_idempotency import current_operation, idempotent, once
from django_idempotency.databases import table
from django_idempotency.exceptions import UnsupportedValue
from tests.factories import PaymentFactory
from tests.support.concurrency.books import query
from tests.support.drivers import driver
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.fixtures import COMMITS

pytestmark = [pytest.mark.database_layer, COMMITS]


@pytest.fixture
def limit(monkeypatch):
    if connection.vendor == "mysql":
        return query("SELECT @@max_allowed_packet")[0][0]
    monkeypatch.setattr(table, "MAX_VALUE_BYTES", 2**20)
    return 2**20


def answering(body):
    def view(request):
        PaymentFactory()
        return HttpResponse(body, status=201)

    return idempotent(view, max_response_bytes=2**30)


def test_a_response_that_does_not_fit_commits_and_is_not_kept(serve, limit):
    body = bytes(limit)
    api = serve(answering(body))

    assert api.send().content == body
    assert problem(api.send()) == (410, "response_not_kept")
    assert payments() == 1


@pytest.mark.vendors("mysql")
def test_nine_megabytes_are_kept_if_the_driver_can_send_them(serve, limit):
    body = os.urandom(9_000_000)
    api = serve(answering(body))

    assert api.send().content == body
    if driver() == "pymysql" and limit < 2 * len(body):
        assert problem(api.send()) == (410, "response_not_kept")
    else:
        retry = api.send()
        assert (is_replay(retry), retry.content) == (True, body)
    assert payments() == 1


def test_a_function_or_a_step_whose_result_does_not_fit_is_told_and_leaves_nothing(limit):
    def pay():
        PaymentFactory()
        return "x" * limit

    @once(key="steps", resumable=True)
    def pay_in_a_step():
        with pytest.raises(UnsupportedValue, match="too large to store"):
            current_operation().step("a", pay)

    with pytest.raises(UnsupportedValue, match="too large to store"):
        once(key="k")(pay)()
    pay_in_a_step()
    assert payments() == 0
