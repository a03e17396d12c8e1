import json
from io import BytesIO

import pytest
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from rest_framework.decorators import api_view, permission_classes
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.test import APIClient

from django_idempotency import idempotent
from django_idempotency.forms import idempotent_form
from django_idempotency.testing import assert_idempotent
from django_idempotency.webhooks import once_per_event
from tests.factories import PaymentFactory, UserFactory
from tests.testapp.models import Payment

pytestmark = [pytest.mark.django_db]


def pay(request):
    payment = PaymentFactory(amount=json.loads(request.body)["amount"])
    return JsonResponse({"id": payment.pk}, status=201)


def check(client, **overrides):
    arguments = {"data": {"amount": 1}, "changed": {"amount": 2}, "effect": Payment.objects.count}
    assert_idempotent(client, "/it/?source=test", **arguments | overrides)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"header": "X-Request-Key", "required": True},
        {"header": None, "body_field": "idempotencyKey"},
        {"reuse_status": 409, "replay_status": 200},
        {"error_response": lambda request, error: HttpResponse(status=400)},
    ],
)
def test_a_guarded_view_passes_whatever_its_conventions(client, urlconf, options):
    urlconf(idempotent(**options)(pay))
    check(client)
    assert Payment.objects.count() == 2


def test_it_takes_the_client_of_drf_with_its_login(urlconf):
    @api_view(["POST"])
    @permission_classes([IsAuthenticated])
    @idempotent
    def view(request):
        return Response(PaymentFactory(amount=request.data["amount"]).pk)

    urlconf(view)
    client = APIClient()
    with pytest.raises(AssertionError, match=r"^A new key runs.*answered 403"):
        check(client)
    client.force_authenticate(UserFactory())
    check(client)


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded"])
def test_a_form_is_sent_as_a_form(client, urlconf, content_type):
    @idempotent_form
    def view(request):
        return HttpResponse(PaymentFactory(amount=request.POST["amount"]).pk, status=302)

    urlconf(view)
    check(client, content_type=content_type)


def test_a_file_is_sent_whole_each_time_and_a_stream_is_compared(client, urlconf):
    @idempotent
    def view(request):
        PaymentFactory(reference=request.FILES["scan"].read().decode() + request.headers["X-Tag"])
        return StreamingHttpResponse([b"stored"])

    urlconf(view)
    data, changed = {"scan": BytesIO(b"one")}, {"scan": BytesIO(b"two")}
    check(
        client,
        data=data,
        changed=changed,
        content_type="multipart/form-data",
        headers={"X-Tag": "!"},
    )
    assert list(Payment.objects.values_list("reference", flat=True)) == ["one!", "one!"]


def test_a_new_key_may_meet_a_business_rule(client, urlconf):
    urlconf(idempotent(lambda r: HttpResponse(status=409) if Payment.objects.exists() else pay(r)))
    check(client)


def test_a_put_need_not_change_anything_the_second_time(client, urlconf):
    payment = PaymentFactory()

    @idempotent
    def view(request):
        Payment.objects.update(**json.loads(request.body))
        return HttpResponse(status=204)

    urlconf(view)
    check(client, method="put", effect=lambda: Payment.objects.get(pk=payment.pk).amount)


def home_made(fault):
    """A view with an idempotency layer of its own, which has this one fault."""
    seen = {}

    def view(request):
        key = request.headers["Idempotency-Key"]
        key = {"key includes body": (key, request.body), "one key for all": ""}.get(fault, key)
        if key not in seen:
            if seen and fault == "new key crashes":
                return HttpResponse(status=500)
            if seen and fault == "same body is dropped":
                return HttpResponse(status=201)
            seen[key] = request.body, pay(request).content
            return HttpResponse(seen[key][1], status=201)
        body, content = seen[key]
        if body != request.body and fault != "body is not compared":
            if fault == "refusal frees the key":
                del seen[key]
            return HttpResponse(status=422)
        if fault == "repeat runs":
            pay(request)
        return HttpResponse(
            b"{}" if fault == "body is lost" else content,
            status=200 if fault == "status is lost" else 201,
            headers={} if fault == "replay is not marked" else {"Idempotent-Replayed": "true"},
        )

    return view


def test_the_home_made_layer_passes_without_a_fault(client, urlconf):
    urlconf(home_made(None))
    check(client)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("repeat runs", "A repeat does not run again: broken. The repeat took effect"),
        ("body is lost", "A repeat gets the first response: broken. The repeat should have got"),
        ("status is lost", "A repeat gets the first response: broken. The repeat should have got"),
        ("replay is not marked", "A repeat gets the first response: .* no Idempotent-Replayed"),
        ("key includes body", "A changed request is refused: broken. The changed body ran"),
        ("body is not compared", "A changed request is refused: .* was not refused"),
        ("refusal frees the key", "A repeat does not run again: .* after the changed body"),
        ("one key for all", "A new key is a new operation: .* got a replay"),
        ("same body is dropped", "A new key is a new operation: .* had no effect"),
        ("new key crashes", "A new key is a new operation: .* failed"),
    ],
)
def test_a_failure_names_the_guarantee_that_broke(client, urlconf, fault, message):
    urlconf(home_made(fault))
    with pytest.raises(AssertionError, match=f"^{message}"):
        check(client)


def test_an_unguarded_view_fails_with_the_figures(client, urlconf):
    urlconf(pay)
    with pytest.raises(AssertionError, match=r"^A repeat does not run again.*from 1 to 2"):
        check(client)


def test_an_effect_that_never_changes_proves_nothing(client, urlconf):
    urlconf(idempotent(pay))
    with pytest.raises(AssertionError, match=r"^A new key runs.*had no effect"):
        check(client, effect=lambda: 0)


def test_misuse_is_refused_before_anything_is_sent(client, urlconf):
    urlconf(once_per_event("bank", body_field="id")(pay))
    with pytest.raises(ValueError, match="differs from data"):
        check(client, changed={"amount": 1})
    with pytest.raises(ValueError, match="webhook"):
        check(client)
    assert not Payment.objects.exists()
