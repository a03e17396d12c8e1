"""Answering "did this key go through?", and erasing the answer."""

from datetime import timedelta

import pytest
import time_machine
from django.http import HttpResponse, JsonResponse
from django.utils import timezone

from django_idempotency import current_operation, idempotent, once
from django_idempotency.exceptions import ResponseNotKept
from django_idempotency.models import STATES, IdempotencyKey
from django_idempotency.recovery import abandon, recover
from django_idempotency.webhooks import once_per_event
from tests.factories import PaymentFactory
from tests.steps.test_declared_recovery import check_out, stranded
from tests.testapp.api import RANDOM, payments, problem
from tests.testapp.views import pay

pytestmark = [pytest.mark.database_layer, pytest.mark.django_db]

keys = IdempotencyKey.objects


def test_a_keys_state_is_the_same_in_python_and_in_sql():
    stranded("checkout", "halfway", "halfway event", "recovering", "abandoned")
    keys.filter(key="halfway event").update(fingerprint=None)  # As earlier releases stored one.
    recover(keys.filter(key="recovering"), lambda operation: 1 / 0)
    abandon(keys.get(key="abandoned"))
    for key, retention in (("finished", 600), ("finished event", 600), ("expired", 1), ("free", 1)):
        once(key="{key}", retention=retention)(lambda key: None)(key)
    keys.filter(key="finished event").update(fingerprint=None)
    keys.filter(key="free").update(completed_at=None, fingerprint=None)
    with time_machine.travel(timedelta(seconds=60)):
        for state in STATES:
            expected = {key for key in keys.all() if key.key.split()[0] == state}
            assert {key for key in keys.all() if key.state == state} == expected != set()
            assert set(keys.in_state(state)) == expected
    with pytest.raises(ValueError, match="Choose from: finished"):
        keys.in_state("done")


def test_the_stored_response_has_no_cookies(serve):
    def view(request):
        response = JsonResponse({"id": 1}, status=201, headers={"Location": "/1/"})
        response.set_cookie("basket", "secret")
        return response

    serve(idempotent(view)).send(key=RANDOM)
    response = keys.get().response()
    assert (response.status_code, response.content) == (201, b'{"id": 1}')
    assert dict(response.items()) == {"Content-Type": "application/json", "Location": "/1/"}
    assert not response.cookies


def test_there_is_no_response_if_none_was_kept_or_it_cannot_be_read(serve, settings):
    serve(idempotent(pay)).send(key="unreadable")
    settings.SECRET_KEY = "another"
    serve(idempotent(pay, max_response_bytes=1)).send(key="too large")
    serve(idempotent(check_out, resumable=True)).send(key="halfway")
    once(key="call")(lambda: "result")()
    assert [key.response() for key in keys.all()] == [None] * 4


def test_an_operation_knows_its_key(serve):
    def view(request):
        seen.append(current_operation().key)
        return HttpResponse()

    seen, api = [], serve(idempotent(view))
    api.send(), api.send(key=None)
    stored = keys.get()
    assert seen == [stored, None]
    for name in ("key", "scope", "endpoint", "created_at"):
        assert getattr(seen[0], name) == getattr(stored, name)
    assert seen[0].state == "free"


def test_an_erased_key_stores_nothing_and_stays_used(serve):
    function = once(key="call")(lambda: PaymentFactory().pk)
    request = idempotent(pay)
    event = once_per_event("bank", body_field="id")(pay)
    function(), serve(request).send(), serve(event).send({"id": "1"})
    expiries = dict(keys.values_list("key", "expires_at"))

    assert keys.in_state("finished").order_by("key").erase() == (3, 0)

    for key in keys.all():
        assert (bytes(key.fingerprint), bytes(key.result), key.steps) == (b"erased", b"", "")
        assert (key.state, key.response(), key.expires_at) == ("finished", None, expiries[key.key])
    for body in ({"amount": 1}, {"amount": 2}):
        assert problem(serve(request).send(body)) == (410, "response_not_kept")
    assert serve(event).send({"id": "1"}).status_code == 200
    with pytest.raises(ResponseNotKept):
        function()
    assert payments() == 3


def test_erasure_leaves_a_halfway_operation_to_recovery(serve):
    def refund(operation):
        operation.results["order"].delete()
        return operation.abandon()

    api = serve(idempotent(check_out, resumable=True, scope=lambda request: "ann"))
    api.send()
    assert keys.for_scope("bob").erase() == (0, 0)
    assert keys.for_scope("ann").erase() == (0, 1)
    assert (recover(keys.halfway(), refund), payments()) == (1, 0)
    assert (keys.for_scope("ann").erase(), keys.get().steps) == ((1, 0), "")
    assert problem(api.send()) == (410, "operation_abandoned")
    assert keys.get().expires_at > timezone.now()


def test_the_manager_cannot_erase_everything_by_a_slip():
    assert not hasattr(keys, "erase")
