"""Requests and events in format 3, pinned by the rows in golden-3.json. Never regenerate them."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import time_machine
from django.contrib import messages
from django.core import serializers
from django.http import HttpResponse
from django.middleware.csrf import rotate_token
from django.urls import path

from django_idempotency import idempotent
from django_idempotency.webhooks import once_per_event
from tests.factories import PaymentFactory
from tests.testapp.api import RANDOM, is_replay, payments

pytestmark = pytest.mark.django_db

GOLDEN = Path(__file__).with_name("golden-3.json")


def answer(request):
    PaymentFactory()
    response = HttpResponse(request.body, status=int(request.GET.get("status", 201)))
    if "login" in request.GET:
        response.set_cookie("flavour", "mint", httponly=True)
        request.session["basket"] = [7]
        messages.info(request, "Welcome.")
        rotate_token(request)
    return response


@pytest.fixture
def api(serve, settings):
    settings.SECRET_KEY = "golden"
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.signed_cookies"
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.csrf.CsrfViewMiddleware"]
    hook = once_per_event("bank", header="X-Id", verify=bool)(answer)
    with time_machine.travel(datetime(2030, 1, 1, tzinfo=UTC), tick=False):
        yield serve([path("", idempotent(answer)), path("hook/", hook)])


def send_all(api):
    return [
        api.send("guest", key="guest", path="/", headers={"Content-Range": "bytes 0-4/9"}),
        api.send("wrong", key="pin", path="/?status=429"),
        api.send("wrong again", key="pin", path="/?status=429"),
        api.send("event", path="/hook/?account=a", headers={"X-Id": "1"}),
        api.send("login", key=RANDOM, path="/?login"),
    ]


def test_stored_requests_replay_whole_and_are_still_compared(api):
    for row in serializers.deserialize("json", GOLDEN.read_text()):
        row.save()
    refused = [
        api.send("guest", key="guest", path="/"),
        api.send(
            "guest", key="guest", path="/", HTTP_CONTENT_RANGE="bytes 0-4/9", REMOTE_ADDR="::1"
        ),
        api.send("other", path="/hook/?account=b", headers={"X-Id": "1"}),
    ]
    assert [each.status_code for each in refused] == [422] * 3
    replays = send_all(api)
    assert [(each.status_code, each.text) for each in replays if is_replay(each)] == [
        (201, "guest"),
        (429, "wrong"),
        (429, "wrong again"),
        (201, "event"),
        (201, "login"),
    ]
    assert set(api.cookies) == {"flavour", "sessionid", "messages", "csrftoken"}
    assert (api.session["basket"], payments()) == ([7], 0)
