import re

import pytest
from django.http import HttpResponse
from django.urls import path
from payments.models import Payment
from payments.pages import new_payment

urlpatterns = [path("new/", new_payment), path("<int:pk>/", HttpResponse, name="payment")]

pytestmark = pytest.mark.urls(__name__)


@pytest.fixture
def submit(admin_client):
    """Submit one rendering of the form."""
    page = admin_client.get("/new/").text
    hidden = dict(re.findall(r'type="hidden" name="(\w+)" value="(.+?)"', page))
    return lambda amount: admin_client.post("/new/", {**hidden, "reference": "a", "amount": amount})


def test_a_second_submission_lands_on_the_first_result(submit):
    assert submit(500)["Location"] == submit(500)["Location"] == f"/{Payment.objects.get().pk}/"


def test_changed_values_get_a_page_that_says_so(submit):
    submit(500)
    response = submit(600)
    assert response.status_code == 422
    assert "already submitted" in response.text


def test_an_invalid_form_can_be_corrected_after_going_back(submit):
    assert "errorlist" in submit("many").text
    assert submit(500).status_code == 302
