import pytest
from django.urls import path
from payments.bulk import pay_many, pay_one
from payments.models import Payment

urlpatterns = [path("many/", pay_many), path("one/", pay_one)]

pytestmark = pytest.mark.urls(__name__)


def test_each_item_has_its_own_outcome_and_matches_the_same_payment_sent_singly(post, admin_client):
    single = post("/one/", key="a").json()
    keys_and_amounts = [("a", "500"), ("b", 500), ("b", 500), ("b", 1), ("c", -1), (None, 1)]
    items = [{"key": k, "reference": "order-17", "amount": n} for k, n in keys_and_amounts]
    outcomes = admin_client.post("/many/", items, content_type="application/json").json()
    assert [each["status"] for each in outcomes] == [201, 201, 201, 422, 400, 400]
    assert [each["replayed"] for each in outcomes[:3]] == [True, False, True]
    assert (outcomes[0]["id"], Payment.objects.count()) == (single["id"], 2)
    assert post("/one/", key="b").json()["replayed"]
