from __future__ import annotations

from functools import wraps
from io import StringIO
from uuid import uuid4

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth.models import AnonymousUser
from django.core.checks import run_checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command
from django.http import HttpResponse
from django.urls import path
from ninja import File, Form, Header, NinjaAPI, Router, Schema, UploadedFile
from ninja.decorators import decorate_view
from ninja.errors import HttpError
from ninja.operation import PathView
from ninja.security import APIKeyHeader
from ninja.testing import TestClient as NinjaClient

from django_idempotency import idempotent
from django_idempotency.models import IdempotencyKey
from django_idempotency.urls import protect
from tests.factories import CompanyFactory, PaymentFactory
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.models import Company


class In(Schema):
    amount: int


class Out(In):
    id: int


class Merchant(APIKeyHeader):
    param_name = "X-Merchant"

    def __init__(self, identify=lambda key: key):
        super().__init__()
        self.identify = identify

    def authenticate(self, request, key):
        return key and self.identify(key)


class Declined(Exception):
    pass


def create(request, data: In, response: HttpResponse):
    payment = PaymentFactory(amount=data.amount)
    if data.amount < 0:
        raise HttpError(403, "No.") if data.amount == -1 else Declined()
    response["Location"] = f"/{payment.pk}/"
    return payment


async def acreate(request, data: In, response: HttpResponse):
    return await sync_to_async(create)(request, data, response)


def fresh(function):
    """ninja marks the functions that it registers."""
    copy = type(function)(function.__code__, function.__globals__)
    return wraps(function, updated=())(copy)


def new_api(auth=None):
    api = NinjaAPI(auth=auth or Merchant(), urls_namespace=uuid4().hex)
    api.add_exception_handler(Declined, lambda request, error: HttpResponse(status=402))
    return api


@pytest.fixture(params=["decorator", "protect"])
def mount(request, serve):
    def mount(function=create, auth=None, **options):
        api, router = new_api(auth), Router()
        is_decorated = request.param == "decorator"
        function = idempotent(fresh(function), **options) if is_decorated else fresh(function)
        router.post("/pay/", response={201: Out})(function)
        api.add_router("", router)
        urls = api.urls if is_decorated else protect(api.urls, **options)
        client = serve([path("", urls)], headers={"X-Merchant": "secret-a"})
        client.api = api
        return client

    return mount


@pytest.mark.django_db
@pytest.mark.parametrize("function", [create, acreate])
def test_a_returned_object_is_replayed_as_its_schema_rendered_it(mount, function):
    api = mount(function)
    bare, first, retry = api.send(key=None), api.send(), api.send()
    assert (bare.status_code, bare.json().keys()) == (first.status_code, first.json().keys())
    assert (first.status_code, first["Location"]) == (201, f"/{first.json()['id']}/")
    assert (retry.content, retry["Location"]) == (first.content, first["Location"])
    assert problem(api.send({"amount": 2})) == (422, "key_reuse")
    assert (is_replay(retry), payments()) == (True, 2)


@pytest.mark.django_db
@pytest.mark.parametrize("identify", [str, len, lambda key: Company.objects.get(name=key)])
def test_the_scope_is_whoever_ninja_authenticated(mount, identify):
    CompanyFactory(name="secret-a"), CompanyFactory(name="secret-bb")
    api = mount(auth=Merchant(identify))
    answers = [api.send(headers={"X-Merchant": f"secret-{name}"}) for name in ("a", "bb", "a")]
    assert answers[0].content == answers[2].content != answers[1].content
    assert api.send(headers={"X-Merchant": ""}).status_code == 401
    assert not IdempotencyKey.objects.filter(scope__contains="secret").exists()


@pytest.mark.django_db
@pytest.mark.parametrize("auth", [True, {"sub": 1}])
def test_an_auth_that_names_nobody_needs_a_scope(mount, auth):
    with pytest.raises(ImproperlyConfigured, match="scope must be"):
        mount(auth=Merchant(lambda key: auth)).send()
    assert payments() == 0


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize(("amount", "status"), [(-1, 403), (-2, 402)])
def test_a_raised_error_keeps_its_writes_unless_told_not_to(mount, mode, commits, amount, status):
    api = mount(commit_client_errors=commits)
    assert (api.send({"amount": amount}).status_code, payments()) == (status, commits)
    assert api.send().status_code == 201


@pytest.mark.django_db
def test_an_upload_is_compared(mount, tmp_path):
    def upload(request, amount: Form[int], file: File[UploadedFile]):
        return PaymentFactory(amount=amount)

    def send(content):
        (tmp_path / "a").write_text(content)
        with (tmp_path / "a").open() as file:
            return api.post("/pay/", {"amount": 1, "file": file}, headers={"Idempotency-Key": "k"})

    api = mount(upload)
    assert [send(content).status_code for content in "aab"] == [201, 201, 422]
    assert payments() == 1


def test_the_schema_has_the_key_once(mount):
    def declared(request, key: str = Header(alias="Idempotency-Key")):
        """Their words."""

    for function in (create, declared):
        schema = mount(function, required=True).api.get_openapi_schema(path_prefix="")
        operation = schema["paths"]["/pay/"]["post"]
        assert [each["name"] for each in operation["parameters"]] == ["Idempotency-Key"]
        assert {"content", "headers"} <= operation["responses"][201].keys()
        assert "idempotency_key_in_flight" in operation["responses"][409]["description"]
    assert operation["description"].startswith("Their words.\n\nRequires")


@pytest.mark.django_db
def test_ninjas_own_test_client_works():
    api = new_api()
    api.post("/pay/", response={201: Out})(idempotent(fresh(create)))
    client, headers = NinjaClient(api), {"X-Merchant": "a", "Idempotency-Key": "k"}
    answers = [client.post("/pay/", json={"amount": 1}, headers=headers).json() for _ in range(2)]
    assert (answers[0], payments()) == (answers[1], 1)
    assert client.post("/pay/", json={"amount": 2}, headers=headers).status_code == 422


def test_protect_refuses_a_ninja_whose_operations_it_cannot_find(monkeypatch):
    monkeypatch.setattr(PathView, "get_view", lambda self: self._sync_view)  # As before 1.5.
    api = new_api()
    api.post("/pay/")(fresh(create))
    with pytest.raises(ImproperlyConfigured, match=r"needs django-ninja 1\.5"):
        protect(api.urls)


def test_an_operation_that_is_exempt_by_its_whole_path_has_no_key_in_the_schema(serve):
    api = new_api()
    api.post("/pay/", operation_id="pay")(fresh(create))
    api.post("/login/", operation_id="login")(fresh(create))
    serve([path("api/", protect(api.urls, exempt=["/api/login/"]))])
    paths = api.get_openapi_schema(path_prefix="")["paths"]
    assert [len(paths[each]["post"]["parameters"]) for each in ("/pay/", "/login/")] == [1, 0]


def test_a_placement_before_authentication_or_with_no_effect_is_refused():
    api = new_api()
    with pytest.raises(ImproperlyConfigured, match="before django-ninja's authentication"):
        api.post("/a/")(decorate_view(idempotent)(fresh(create)))
    with pytest.raises(ImproperlyConfigured, match=r"Put it under @api\.post"):
        idempotent(api.post("/b/")(fresh(create)))


@pytest.mark.django_db
def test_operations_on_one_path_are_audited_and_exempted_one_by_one(serve):
    api, by_header = new_api(), idempotent(scope=lambda request: request.headers["X-Merchant"])
    add = {"response": {201: Out}}
    api.get("/pay/", url_name="list")(fresh(create))
    api.post("/pay/", url_name="create", **add)(fresh(create))
    api.put("/pay/", url_name="replace", **add)(fresh(create))
    api.patch("/pay/", url_name="own", **add)(idempotent(fresh(create)))
    api.delete("/pay/", url_name="outside", **add)(decorate_view(by_header)(fresh(create)))
    urls = api.urls
    patterns = [path("", protect(urls, exempt=["replace"], required=True)), path("bare/", urls)]
    client = serve(patterns, headers={"X-Merchant": "a"})

    def replays(method, url="/pay/"):
        return [is_replay(client.send(method=method, key=method, path=url)) for _ in "ab"][1]

    assert list(map(replays, ["POST", "PUT", "PATCH", "DELETE"])) == [True, False, True, True]
    assert not replays("POST", "/bare/pay/")
    call_command("idempotency_audit", stdout=(output := StringIO()))
    rows = [line.split() for line in output.getvalue().splitlines()[1:-2]]
    assert [row[:3] for row in rows] == [
        ["/pay/", "POST", "required"],
        ["/pay/", "PUT", "exempt"],
        ["/pay/", "PATCH,DELETE", "optional"],
        ["/bare/pay/", "POST,PUT", "unprotected"],
        ["/bare/pay/", "PATCH,DELETE", "optional"],
    ]
    assert {row[-1] for row in rows} == {"tests.views.test_ninja.create"}
    assert run_checks(tags=["django_idempotency"]) == []


def without_wraps(run):
    return lambda request, **kwargs: run(request, **kwargs)


@pytest.mark.django_db
def test_a_decorator_without_wraps_hides_nothing(serve):
    api, hidden = new_api(), decorate_view(without_wraps)
    api.post("/early/")(decorate_view(idempotent)(hidden(fresh(create))))
    api.post("/pay/", response={201: Out})(hidden(fresh(create)))
    client = serve([path("", protect(api.urls))], headers={"X-Merchant": "a"})
    with pytest.raises(ImproperlyConfigured, match="before django-ninja's authentication"):
        client.send(path="/early/")
    assert ([is_replay(client.send()) for _ in range(2)], payments()) == ([False, True], 1)


@pytest.mark.django_db
@pytest.mark.parametrize("guest", ["guest", AnonymousUser()])
def test_guests_of_an_optional_auth_are_told_apart_by_their_sessions(mount, guest):
    api = mount(auth=Merchant(lambda key: guest))
    sent = [api.send(headers={"Cookie": f"sessionid={name}"}) for name in ("ann", "bob", "ann")]
    assert ([each.status_code for each in sent], payments()) == ([201, 422, 201], 1)
