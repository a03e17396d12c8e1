import json
from datetime import timedelta

import pytest
import time_machine
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from rest_framework.decorators import api_view
from rest_framework.views import APIView

from django_idempotency import idempotent
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.webhooks import once_per_event
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.views import pay

by_field = once_per_event("stripe", body_field="id")
by_callable = once_per_event("stripe", event_id=lambda request: json.loads(request.body)["id"])


class Hook(IdempotencyMixin, APIView):
    idempotency = {"required": True}

    @by_field
    def post(self, request):
        return pay(request)


@pytest.mark.parametrize(
    "view", [by_field(pay), by_callable(pay), api_view(["POST"])(by_field(pay)), Hook.as_view()]
)
def test_a_redelivery_gets_a_bare_200_whatever_its_body(serve, db, view):
    api = serve(view)
    assert api.send({"id": "evt_1", "attempt": 1}, key=None).status_code == 201
    again = api.send({"id": "evt_1", "attempt": 2}, key=None)
    assert (again.status_code, again.content, is_replay(again)) == (200, b"", True)
    api.send({"id": "evt_2"}, key=None)
    assert payments() == 2


@pytest.mark.parametrize("status", [302, 400, 403, 500])
def test_a_delivery_that_is_turned_down_does_not_spend_the_id(serve, mode, status):
    @once_per_event("github", header="X-GitHub-Delivery")
    def view(request):
        response = pay(request)
        return response if "Signature" in request.headers else HttpResponse(status=status)

    api, delivery = serve(view), {"X-GitHub-Delivery": "1"}
    assert (api.send(headers=delivery).status_code, payments()) == (status, 0)
    assert (api.send(headers={**delivery, "Signature": "good"}).status_code, payments()) == (201, 1)


def test_endpoints_senders_and_kinds_do_not_share_events(serve, db):
    def deliver(view, path="/a/"):
        return is_replay(serve(view).send({"id": "k"}, path=path))

    assert not deliver(by_field(pay))
    assert not deliver(by_field(pay), "/b/")
    assert not deliver(once_per_event("shopify", body_field="id")(pay))
    assert not deliver(idempotent(pay, scope=lambda request: "/a/"))
    shared = once_per_event("stripe", body_field="id", scope=lambda request: "all")(pay)
    assert [deliver(shared), deliver(shared, "/b/")] == [False, True]


@pytest.mark.parametrize("guard", [by_field, by_callable])
@pytest.mark.parametrize("body", [{}, {"id": None}, [], "not json", "[" * 100_000])
@pytest.mark.single
def test_a_delivery_without_an_id_is_refused(serve, db, guard, body):
    assert problem(serve(guard(pay)).send(body)) == (400, "key_missing")
    assert payments() == 0


@pytest.mark.parametrize("guard", [by_field, by_callable])
def test_a_numeric_id_is_the_same_as_its_text(serve, db, guard):
    api = serve(guard(pay))
    api.send({"id": 820982911946154508})
    assert is_replay(api.send({"id": "820982911946154508"}))
    assert not is_replay(api.send({"id": 820982911946154509}))


def test_events_are_kept_35_days_whatever_the_settings_for_clients(serve, db, settings):
    settings.DJANGO_IDEMPOTENCY = {"RETENTION": 60, "SCOPE": lambda request: None}
    api = serve(by_field(pay))
    api.send({"id": "1"})
    with time_machine.travel(timedelta(days=34)):
        assert is_replay(api.send({"id": "1"}))
    with time_machine.travel(timedelta(days=36)):
        assert not is_replay(api.send({"id": "1"}))


@pytest.mark.single
@pytest.mark.parametrize(
    "options", [{}, {"header": "A", "body_field": "b"}, {"header": "A", "required": False}]
)
def test_wrong_options_raise_on_loading(options):
    with pytest.raises(ImproperlyConfigured):
        once_per_event("stripe", **options)
