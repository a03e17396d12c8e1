import pytest
from django.urls import path
from payments.models import Payment
from payments.ninja import api

urlpatterns = [path("", api.urls)]

pytestmark = pytest.mark.urls(__name__)


def test_a_retry_is_replayed_to_its_own_caller(post, client):
    assert post("/payments/").json() == post("/payments/").json()
    assert post("/payments/", client=client).status_code == 401
    assert (post("/payments/", key=None).status_code, Payment.objects.count()) == (400, 1)
