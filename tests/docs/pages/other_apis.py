import json
from datetime import timedelta
from threading import Thread
from wsgiref.simple_server import make_server

import pytest
import requests
import time_machine
from django.urls import path
from payments import provider
from payments.checkout import checkout
from payments.models import Payment

from django_idempotency.tasks import upkeep

urlpatterns = [path("checkout/", checkout)]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(transaction=True)]


@pytest.fixture
def provider_keys(settings):
    """The keys that a provider is sent. Its first answer is lost in a gateway."""
    keys = []

    def answer(environ, start_response):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        keys.append(environ["HTTP_IDEMPOTENCY_KEY"])
        later = "402 Payment Required" if environ["PATH_INFO"] == "/declining" else "200 OK"
        start_response(later if keys[1:] else "504 Gateway Timeout", [])
        return [json.dumps({"id": f"charge {keys[-1]}"}).encode()]

    with make_server("127.0.0.1", 0, answer) as server:
        settings.PROVIDER_URL = f"http://127.0.0.1:{server.server_port}/"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield keys
        server.shutdown()


def test_a_checkout_resumes_with_the_same_payment_and_the_same_provider_key(post, provider_keys):
    with pytest.raises(requests.HTTPError):
        post("/checkout/")
    payment = Payment.objects.get()
    assert post("/checkout/", amount=1).status_code == 422

    receipt = {"id": payment.pk, "charge": f"charge {provider_keys[0]}"}
    assert post("/checkout/").json() == post("/checkout/").json() == receipt
    assert provider_keys == [provider_keys[0]] * 2
    assert Payment.objects.get().reference == receipt["charge"]

    assert post("/checkout/", key="new").json()["charge"] != receipt["charge"]


def test_a_declined_card_ends_the_operation(post, provider_keys, settings):
    settings.PROVIDER_URL += "declining"
    with pytest.raises(requests.HTTPError):
        post("/checkout/")
    assert [post("/checkout/").status_code for _ in range(2)] == [402, 402]
    with time_machine.travel(timedelta(minutes=16)):
        assert (upkeep()["recovered"], len(provider_keys), Payment.objects.count()) == (0, 2, 0)


@pytest.mark.parametrize(("charge", "status", "left"), [("ch_1", 201, ["ch_1"]), (None, 410, [])])
def test_recovery_finishes_or_undoes_a_checkout(post, provider_keys, charge, status, left):
    with pytest.raises(requests.HTTPError):
        post("/checkout/")
    provider.find = {provider_keys[0]: charge}.__getitem__
    assert upkeep()["recovered"] == 0
    with time_machine.travel(timedelta(minutes=16)):
        assert upkeep()["recovered"] == 1
    assert post("/checkout/").status_code == status
    assert [each.reference for each in Payment.objects.all()] == left
