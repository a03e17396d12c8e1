"""The client guide's retry loops: with fetch, with httpx, and that one adapted to requests."""

import base64
import json
import subprocess
from functools import partial
from types import SimpleNamespace

import httpx
import httpx_client
import pytest
import requests
from django.http import HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from payments.models import Payment
from payments.views import PaymentView

from django_idempotency.exceptions import KeyInFlight

mishaps = []


@csrf_exempt
def gateway(request):
    """The payment is made, but while there are mishaps its response is replaced by one."""
    response = PaymentView.as_view()(request)
    return mishaps.pop(0) if mishaps else response


urlpatterns = [path("", gateway)]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.usefixtures("admin_user")]

AUTH = {"Authorization": f"Basic {base64.b64encode(b'admin:password').decode()}"}
# It notes the example's pauses, and skips them. Node's own timers run as usual.
SCRIPT = """
import { postOnce } from "./client.mjs";
const slept = [], realSetTimeout = setTimeout;
globalThis.setTimeout = (wake, delay, ...rest) => {
  if (!new Error().stack.split("\\n")[2].includes("client.mjs")) {
    return realSetTimeout(wake, delay, ...rest);
  }
  slept.push(delay / 1000);
  wake();
};
const answer = await postOnce(...JSON.parse(process.argv[1])).catch((e) => ({ text: e.message }));
console.log(JSON.stringify({ status: null, ...answer, slept }));
"""


def with_fetch(url, data, monkeypatch):
    arguments = json.dumps([url, "order-17", data, AUTH])
    output = subprocess.check_output(["node", "--input-type=module", "-e", SCRIPT, arguments])
    return SimpleNamespace(**json.loads(output))


def with_httpx(url, data, monkeypatch):
    with httpx.Client(headers=AUTH) as client:
        return in_python(client, url, data, monkeypatch)


def with_requests(url, data, monkeypatch):
    monkeypatch.setattr(httpx, "TransportError", requests.RequestException)
    with requests.Session() as session:
        session.headers.update(AUTH)
        session.post = partial(session.post, timeout=10)
        return in_python(session, url, data, monkeypatch)


def in_python(client, url, data, monkeypatch):
    slept = []
    monkeypatch.setattr(httpx_client, "time", SimpleNamespace(sleep=slept.append))
    try:
        response = httpx_client.post_once(client, url, "order-17", data)
    except TimeoutError as error:
        return SimpleNamespace(status=None, text=str(error), slept=slept)
    return SimpleNamespace(status=response.status_code, text=response.text, slept=slept)


@pytest.fixture(params=[with_fetch, with_httpx, with_requests])
def pay(request, live_server, monkeypatch):
    mishaps.clear()
    return lambda amount: request.param(
        live_server.url, {"reference": "order-17", "amount": amount}, monkeypatch
    )


def in_flight():
    return JsonResponse({"code": KeyInFlight.code}, status=KeyInFlight.status)


def test_it_retries_until_it_has_the_one_payment(pay):
    cut_off = HttpResponse("{", status=201, headers={"Content-Length": 99, "Connection": "close"})
    mishaps[:] = [cut_off, in_flight(), *(HttpResponse(status=n) for n in (408, 425, 429, 502))]
    answer = pay(500)
    assert (answer.status, json.loads(answer.text)["id"]) == (201, Payment.objects.get().pk)
    assert not mishaps


def test_it_gives_up_after_about_four_minutes(pay):
    mishaps[:] = [in_flight() for _ in range(11)]
    answer = pay(500)
    assert "same key" in answer.text
    assert 200 < sum(answer.slept) < 280


def test_it_stops_at_key_reuse_and_at_a_conflict_of_the_apis_own(pay):
    mishaps[:] = [HttpResponse(status=409)]
    answers = [pay(500), pay(600)]
    assert [(each.status, sum(each.slept)) for each in answers] == [(409, 0), (422, 0)]
