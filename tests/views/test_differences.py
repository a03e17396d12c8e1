"""The same view with a key and without one."""

from itertools import count

import pytest
from asgiref.sync import sync_to_async
from celery import Celery
from django.contrib.auth import authenticate, login
from django.core.exceptions import PermissionDenied
from django.db import IntegrityError, transaction
from django.http import Http404, HttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.views import APIView, exception_handler

from django_idempotency import current_operation, idempotent, once
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.exceptions import KeyInFlight, KeyReused
from django_idempotency.models import IdempotencyKey
from tests.factories import CompanyFactory, PaymentFactory, UserFactory
from tests.testapp.api import payments
from tests.testapp.models import Company
from tests.testapp.views import pay

OPTION = "set commit_client_errors=True"


class Declined(Exception):
    """Only the project's exception handler knows its status."""


def failing(outcome):
    def view(*args):
        PaymentFactory()
        if isinstance(outcome, int):
            return HttpResponse(status=outcome)
        raise outcome

    return view


def drf(handler, handle=exception_handler, **options):
    attributes = {
        "post": handler,
        "idempotency": options,
        "get_exception_handler": lambda v: handle,
    }
    return type("View", (IdempotencyMixin, APIView), attributes).as_view()


def declining(error, context):
    if isinstance(error, Declined):
        return Response({"declined": True}, status=error.args[0])
    return exception_handler(error, context)


def written(api, key):
    """The status, and how many of the view's writes lasted."""
    before = payments()
    return api.send(key=key).status_code, payments() - before


ERRORS = {
    "plain 401": lambda **options: idempotent(failing(401), **options),
    "plain 429": lambda **options: idempotent(failing(429), **options),
    "plain denied": lambda **options: idempotent(failing(PermissionDenied()), **options),
    "plain 404": lambda **options: idempotent(failing(Http404()), **options),
    "drf denied": lambda **options: drf(failing(exceptions.PermissionDenied()), **options),
    "drf invalid": lambda **options: drf(failing(exceptions.ValidationError()), **options),
    "drf 401": lambda **options: drf(failing(401), **options),
    "drf handler": lambda **options: drf(failing(Declined(402)), declining, **options),
}
each_error = pytest.mark.parametrize("make", ERRORS.values(), ids=ERRORS)


@each_error
def test_commit_client_errors_keeps_what_no_key_would_and_frees_the_key(serve, mode, make, caplog):
    api = serve(make(commit_client_errors=True))
    bare = written(api, None)
    assert [written(api, "k"), written(api, "k")] == [bare, bare]
    assert not IdempotencyKey.objects.exists()
    assert OPTION not in caplog.text


@each_error
def test_by_default_a_difference_is_logged_once(serve, committing, make, caplog):
    api = serve(make())
    status, kept = written(api, None)
    assert [written(api, "a"), written(api, "b")] == [(status, 0)] * 2
    assert caplog.text.count(OPTION) == kept


def test_six_wrong_pins_are_not_followed_by_a_payment(serve, mode):
    def view(self, request):
        if Company.objects.count() >= 3:
            return Response(status=429)
        if request.data["pin"] != 1234:
            CompanyFactory()
            return Response(status=401)
        return pay(request)

    api = serve(drf(view, commit_client_errors=True))
    statuses = [api.send({"pin": pin}).status_code for pin in (1, 1, 2, 3, 4, 5, 1234)]
    assert (statuses, payments()) == ([401] * 3 + [429] * 4, 0)


@pytest.mark.django_db
def test_an_async_view_keeps_its_writes_too(serve):
    @idempotent(commit_client_errors=True)
    async def view(request):
        await sync_to_async(failing(PermissionDenied()))()

    assert written(serve(view), "k") == (403, 1)


@pytest.mark.django_db
@pytest.mark.parametrize("outcome", [503, exceptions.APIException(), Declined(503), Declined(200)])
def test_anything_but_a_4xx_still_rolls_back(serve, outcome):
    api = serve(drf(failing(outcome), declining, commit_client_errors=True))
    assert written(api, "k")[1] == 0
    assert not IdempotencyKey.objects.exists()


@pytest.mark.django_db
def test_another_apis_status_and_a_nested_refusal_are_not_client_errors(serve):
    class Upstream(Exception):
        status_code = 402

    inner = once(key="inner:{key}")(lambda key, amount: None)
    inner("k", 1)
    views = {
        Upstream: failing(Upstream()),
        KeyReused: lambda request: pay(request) and inner("k", 2),
    }
    for error, view in views.items():
        with pytest.raises(error):
            serve(idempotent(view, commit_client_errors=True)).send()
    assert payments() == 0


@pytest.mark.django_db
@pytest.mark.parametrize("error", [Declined(402), Declined(503), ZeroDivisionError()])
def test_the_exception_handler_runs_once(serve, error):
    def handle(*args):
        calls.append(error)
        return declining(*args)

    calls = []
    view = drf(failing(error), handle, commit_client_errors=True)
    serve(view, raise_request_exception=False).send()
    assert calls == [error]


@pytest.mark.django_db
@pytest.mark.parametrize(("error", "status"), [(Declined(503), 503), (ZeroDivisionError(), 500)])
def test_what_an_exception_handler_writes_outlasts_the_rollback(serve, error, status):
    def handle(*args):
        CompanyFactory()
        return declining(*args)

    api = serve(drf(failing(error), handle), raise_request_exception=False)
    assert written(api, "k") == (status, 0)
    assert Company.objects.count() == 1


@pytest.mark.django_db
def test_the_warning_is_for_each_endpoint_and_not_for_each_object(serve, caplog):
    view = idempotent(lambda request, pk: failing(401)())
    api = serve([path("a/<pk>/", view), path("b/<pk>/", view)])
    for url in ("/a/1/", "/a/2/", "/b/1/"):
        api.send(path=url)
    assert [line.split()[1] for line in caplog.messages if OPTION in line] == [
        "/a/<pk>/",
        "/b/<pk>/",
    ]


def test_writes_that_would_not_have_lasted_are_no_difference(serve, committing, caplog):
    @idempotent(resumable=True)
    def view(request):
        current_operation().step("first", PaymentFactory)
        Company.objects.filter(name="nobody").update(name="somebody")
        with transaction.atomic():
            CompanyFactory()
            transaction.set_rollback(True)
        return HttpResponse(status=429)

    assert written(serve(view), "k") == (429, 1)
    assert OPTION not in caplog.text


def test_a_client_error_after_a_step_leaves_the_step_in_place(serve, committing):
    @idempotent(resumable=True, commit_client_errors=True)
    def view(request):
        current_operation().step("first", CompanyFactory)
        return failing(429)()

    api = serve(view)
    assert [written(api, "k"), written(api, "k")] == [(429, 1)] * 2
    assert Company.objects.count() == IdempotencyKey.objects.halfway().count() == 1


@pytest.mark.django_db
def test_writes_lost_to_a_broken_transaction_are_logged(serve, caplog):
    @idempotent(commit_client_errors=True)
    def view(request):
        try:
            PaymentFactory(pk=PaymentFactory().pk)
        except IntegrityError:
            return HttpResponse(status=409)

    assert written(serve(view), "k") == (409, 0)
    assert "Put an atomic() block around" in caplog.text


@pytest.mark.parametrize("outcome", [401, PermissionDenied()])
def test_a_failed_login_counts_by_default(serve, mode, outcome):
    api = serve(idempotent(lambda request: authenticate(request) or failing(outcome)()))
    assert written(api, "k") == written(api, None)


@pytest.mark.parametrize("eager", [False, True])
def test_a_task_sent_before_the_commit_is_logged_once(serve, committing, caplog, eager):
    app = Celery(set_as_current=False, broker="memory://", fixups=[])
    app.conf.task_always_eager = eager
    early, late = (app.task(name=name, shared=False)(nothing) for name in ("early", "late"))

    @idempotent
    def view(request):
        early.delay()
        transaction.on_commit(late.delay)
        if not eager:
            late.apply()  # This runs here, and is not sent.
        return HttpResponse()

    api = serve(view)
    api.send(key=None)
    assert "sent the task" not in caplog.text
    api.send(key="a"), api.send(key="b")
    named = [line.split()[5] for line in caplog.messages if "outbox.enqueue()" in line]
    assert named == ["early"] * (committing == "autocommit")


def nothing(): ...


def in_view(action):
    def view(request):
        response = HttpResponse()
        action(request, response)
        return response

    return idempotent(view)


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("action", "warnings"),
    [
        (lambda request, response: response.set_cookie("basket", "1"), 1),
        (lambda request, response: request.session.update({"basket": 1}), 1),
        (lambda request, response: login(request, UserFactory()), 1),
        (lambda request, response: request.session.get("basket"), 0),
        (lambda request, response: response.set_cookie("csrftoken", get_token(request)), 0),
    ],
)
def test_a_stored_response_that_a_replay_could_not_match_is_logged(serve, caplog, action, warnings):
    for key in "ab":
        serve(in_view(action)).send(key=key)
    assert caplog.text.count("A replay sets no cookies") == warnings


@pytest.mark.django_db
def test_a_change_to_a_session_that_the_client_has_is_not_logged(serve, caplog):
    numbers = count()
    api = serve(in_view(lambda request, response: request.session.update({"n": next(numbers)})))
    api.send(key=None), api.send()
    assert "A replay sets no cookies" not in caplog.text


@pytest.mark.django_db
def test_a_refusal_says_when_the_key_was_used_on_another_endpoint(serve):
    api = serve(idempotent(pay))
    api.send()
    others = [api.send(path="/refund/"), api.send(method="PUT"), api.send({"amount": 2})]
    assert ["another method or path" in each.json()["detail"] for each in others] == [1, 1, 0]


@pytest.mark.django_db
def test_a_refusal_never_names_a_function(serve):
    def view(request):
        raise KeyInFlight

    inner = once(key="inner", name="billing.secret")(lambda: view(None))
    response = serve(idempotent(lambda request: inner())).send()
    assert (response.status_code, "billing" in response.text) == (409, False)


@pytest.mark.django_db
@pytest.mark.parametrize("kind", ["for middleware", "an envelope", "a raised 202"])
def test_an_exception_that_is_not_seen_to_be_a_4xx_is_logged(serve, caplog, kind):
    accepted = type("Declined", (exceptions.APIException,), {"status_code": 202})
    view = {
        "for middleware": idempotent(failing(Declined()), commit_client_errors=True),
        "an envelope": drf(failing(Declined(200)), declining, commit_client_errors=True),
        "a raised 202": drf(failing(accepted())),
    }[kind]
    assert written(serve(view, raise_request_exception=False), "k")[1] == 0
    assert "wrote to the database and raised Declined" in caplog.text
