import json
from threading import Thread
from wsgiref.simple_server import make_server

import pytest
import requests
from django.urls import path
from payments.checkout import checkout, refund
from payments.models import Payment

from django_idempotency import current_operation, once

urlpatterns = [path("checkout/", checkout)]

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(transaction=True)]


@pytest.fixture
def provider_keys(settings):
    """The keys that a provider is sent. Its first answer is lost in a gateway."""
    keys = []

    def provider(environ, start_response):
        environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        keys.append(environ["HTTP_IDEMPOTENCY_KEY"])
        start_response("200 OK" if keys[1:] else "504 Gateway Timeout", [])
        return [json.dumps({"id": f"charge {keys[-1]}"}).encode()]

    with make_server("127.0.0.1", 0, provider) as server:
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


def test_a_step_that_locks_checks_and_writes_may_be_followed_by_another():
    payment = Payment.objects.create(reference="", amount=100)

    @once(key="refund", resumable=True)
    def refund_twice():
        current_operation().step("first", refund, payment.pk, 60)
        current_operation().step("second", refund, payment.pk, 60)

    with pytest.raises(ValueError, match="larger than the payment"):
        refund_twice()
    assert Payment.objects.get().amount == 40
