import pytest
from django.urls import path
from django.utils import timezone
from django.utils.http import parse_http_date
from payments import api, plain
from payments.models import Payment
from rest_framework.routers import SimpleRouter

router = SimpleRouter()
router.register("payments", api.PaymentViewSet)
urlpatterns = [*router.urls, path("tip/", plain.tip), path("donate/", plain.donate)]

pytestmark = pytest.mark.urls(__name__)


@pytest.mark.parametrize("url", ["/payments/", "/tip/", "/donate/"])
def test_a_retry_is_replayed(post, url):
    first, second = post(url), post(url)
    assert (first.status_code, second.status_code) == (201, 201)
    assert second.content == first.content
    assert Payment.objects.count() == 1


@pytest.mark.parametrize("url", ["/payments/", "/tip/", "/donate/"])
def test_a_retry_must_be_logged_in(post, client, url):
    post(url)
    assert post(url, client=client).status_code in (302, 403)


def test_the_key_may_be_in_the_body(post):
    post("/payments/", key=None, idempotencyKey="key")
    assert post("/payments/")["Idempotent-Replayed"] == "true"


def test_an_action_adds_to_the_options_of_its_view(post):
    url = f"/payments/{post('/payments/').json()['id']}/repeat/"
    assert post(url, key=None).status_code == 400
    expires = parse_http_date(post(url, key="again")["Idempotency-Expires"])
    assert round((expires - timezone.now().timestamp()) / 86400) == 30


def test_an_exempt_action_needs_no_key(post):
    post("/payments/")
    assert [each["amount"] for each in post("/payments/search/", key=None).json()] == [500]


def test_a_validation_error_leaves_the_key_free(post):
    assert post("/payments/", amount=-1).status_code == 400
    assert post("/payments/").status_code == 201


def test_refusals_go_through_the_exception_handler(post):
    response = post("/payments/", key=None)
    assert list(response.json()) == ["detail"]
    assert response.data["detail"].code == "idempotency_key_missing"
