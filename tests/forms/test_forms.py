"""Forms through the test client. Those in a real browser are in tests/sample."""

import re
from contextlib import suppress

import pytest
from django import forms
from django.contrib.messages import get_messages
from django.db import IntegrityError, transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.template.response import TemplateResponse

from django_idempotency.forms import idempotent_form
from tests.factories import PaymentFactory
from tests.testapp.api import RANDOM, is_replay, payments

pytestmark = pytest.mark.django_db

PAGE = "{% load idempotency %}{% csrf_token %}{% idempotency_key %}{{ form }}"


class PaymentForm(forms.Form):
    amount = forms.IntegerField()


@idempotent_form
def view(request):
    form = PaymentForm(request.POST or None)
    if form.is_valid():
        payment = PaymentFactory()
        if form.cleaned_data["amount"] > 0:
            return redirect(f"/payments/{payment.pk}/")
        form.add_error(None, "Declined")
    return HttpResponse(engines["django"].from_string(PAGE).render({"form": form}, request))


def key_in(response):
    return re.search(r'type="hidden" name="idempotency_key" value="(.+?)"', response.text)[1]


def submit(api, key, amount, **more):
    return api.post("/", {"idempotency_key": key, "amount": amount, **more})


def test_each_page_has_a_fresh_key_and_a_second_submission_lands_on_the_first_result(serve):
    api = serve(view)
    key = key_in(api.get("/"))
    assert key != key_in(api.get("/"))
    first, second = (submit(api, key, 1, csrfmiddlewaretoken=token) for token in "ab")
    assert (second.status_code, second["Location"], payments()) == (302, first["Location"], 1)


def test_an_invalid_form_can_be_corrected_under_the_same_key(serve):
    api = serve(view)
    assert "Enter a whole number" in submit(api, "k", "many").text
    assert (submit(api, "k", 1).status_code, payments()) == (302, 1)


def test_a_rejection_that_wrote_something_is_replayed_and_corrected_under_the_same_key(serve):
    api = serve(view)
    declined, again = submit(api, RANDOM, 0), submit(api, RANDOM, 0)
    assert (is_replay(again), {key_in(declined), key_in(again)}, payments()) == (True, {RANDOM}, 1)
    assert not get_messages(again.wsgi_request)  # It would be shown after the corrected form.
    assert submit(api, RANDOM, 1).status_code == 302


def test_a_success_that_wrote_nothing_is_kept(serve):
    api = serve(idempotent_form(lambda request: HttpResponse("The mail is sent.")))
    submit(api, "k", 1)
    assert is_replay(submit(api, "k", 1))


def test_refusals_are_pages(serve):
    api = serve(view)
    submit(api, "k", 1)
    changed, keyless = submit(api, "k", 2), api.post("/", {"amount": 1})
    assert (changed.status_code, keyless.status_code, payments()) == (422, 400, 1)
    assert changed["Content-Type"].startswith("text/html")
    assert "already submitted" in changed.text
    assert "out of date" in keyless.text


def test_a_rejection_keeps_its_on_commit_hook(serve, django_capture_on_commit_callbacks):
    def decline(request):
        transaction.on_commit(lambda: mails.append("declined"))
        return HttpResponse(status=402)

    mails = []
    with django_capture_on_commit_callbacks(execute=True):
        submit(serve(idempotent_form(decline)), "k", 1)
    assert mails == ["declined"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("status", [200, 400, 503])
def test_a_rejected_form_shows_its_own_key_again(serve, lazy, status):
    def reject(request):
        page, context = engines["django"].from_string(PAGE), {"form": PaymentForm({})}
        response = TemplateResponse(request, page, context, status=status)
        return response if lazy else HttpResponse(page.render(context, request), status=status)

    assert key_in(submit(serve(idempotent_form(reject)), '<k">', 1)) == "&lt;k&quot;&gt;"


def test_a_write_that_the_view_rolled_back_leaves_the_key_free(serve, mode):
    @idempotent_form
    def issue(request):
        with suppress(IntegrityError), transaction.atomic():
            PaymentFactory()
            return redirect(f"/{PaymentFactory(pk=request.POST['amount']).pk}/")
        return HttpResponse("That order has an invoice.", status=400)

    api, taken = serve(issue), PaymentFactory().pk
    assert [submit(api, "k", pk).status_code for pk in (taken, taken + 100)] == [400, 302]


def test_a_changed_resubmission_links_to_the_first_result(serve):
    api = serve(view)
    first = submit(api, "k", 1)
    page = submit(api, "k", 2).text
    assert "The first submission stands" in page
    assert f'href="{first["Location"]}"' in page


def test_but_not_for_another_guest_or_without_permission(serve):
    api = serve(view)
    api.cookies["sessionid"] = "ann"
    submit(api, "k", 1)
    forbidden = serve(idempotent_form(view.__wrapped__, authorize_replay=lambda request: False))
    forbidden.cookies["sessionid"] = "ann"
    assert "/payments/" not in submit(forbidden, "k", 2).text
    assert "/payments/" not in submit(serve(view), "k", 2).text


def test_a_header_that_the_browser_adds_is_ignored(serve):
    api, data = serve(view), {"idempotency_key": "k", "amount": 1}
    sent = [api.post("/", data, headers={"Idempotency-Key": key}) for key in ('"1"', '"2"')]
    assert ([each.status_code for each in sent], payments()) == ([302, 302], 1)
