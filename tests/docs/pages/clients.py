from types import SimpleNamespace

import pytest
import requests
from client import pay
from django.http import HttpResponse
from django.urls import path
from django.views.decorators.csrf import csrf_exempt
from payments.models import Payment
from payments.views import PaymentView

mishaps = []


@csrf_exempt
def gateway(request):
    """The payment is made, but while there are mishaps its response is replaced by one."""
    response = PaymentView.as_view()(request)
    return mishaps.pop(0) if mishaps else response


urlpatterns = [path("", gateway)]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.usefixtures("admin_user")]

AUTH = ("admin", "password")


def test_the_client_retries_until_it_has_the_one_payment(live_server):
    mishaps[:] = [HttpResponse(status=502), HttpResponse(status=409, headers={"Retry-After": 1})]
    assert pay(live_server.url, AUTH, 17, 500)["id"] == Payment.objects.get().pk
    assert not mishaps


def test_the_client_outwaits_a_key_that_is_in_flight_for_minutes(live_server, monkeypatch):
    slept = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=slept.append))
    mishaps[:] = [HttpResponse(status=409, headers={"Retry-After": 1}) for _ in range(9)]
    assert pay(live_server.url, AUTH, 17, 500)["id"] == Payment.objects.get().pk
    assert 200 < sum(slept) < 280


def test_the_client_stops_at_key_reuse(live_server):
    pay(live_server.url, AUTH, 17, 500)
    with pytest.raises(requests.HTTPError, match="422"):
        pay(live_server.url, AUTH, 17, 600)


def test_the_client_stops_at_a_conflict_of_the_apis_own(live_server):
    mishaps[:] = [HttpResponse(status=409)]
    with pytest.raises(requests.HTTPError, match="409"):
        pay(live_server.url, AUTH, 17, 500)
