import asyncio
import gzip

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.decorators import login_required
from django.contrib.auth.mixins import UserPassesTestMixin
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse, JsonResponse
from django.test import AsyncClient, AsyncRequestFactory
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from rest_framework.decorators import action, api_view
from rest_framework.views import APIView
from rest_framework.viewsets import ViewSet

from django_idempotency import current_operation, idempotent
from django_idempotency.models import IdempotencyKey
from tests.factories import UserFactory
from tests.testapp.api import is_replay, payments, problem
from tests.testapp.fixtures import COMMITS
from tests.testapp.models import Payment
from tests.testapp.views import pay


async def async_pay(request):
    payment = await Payment.objects.acreate()
    return JsonResponse({"id": payment.pk}, status=int(request.GET.get("status", 201)))


class Plain(View):
    def post(self, request):
        return pay(request)


class OnHandler(View):
    @idempotent
    def post(self, request):
        return pay(request)


class OnAsyncHandler(View):
    @idempotent()
    async def post(self, request):
        return await async_pay(request)


class Whole(View):
    def dispatch(self, request):
        return pay(request)


class Rest(APIView):
    def post(self, request):
        return pay(request)


class OnCreate(ViewSet):
    @idempotent
    def create(self, request):
        return pay(request)

    @idempotent
    @action(methods=["post"], detail=False)
    def above(self, request):
        return pay(request)

    @action(methods=["post"], detail=False)
    @idempotent
    def below(self, request):
        return pay(request)


def by_method_decorator(base, name):
    return method_decorator(idempotent, name=name)(type("Decorated", (base,), {})).as_view()


PLACEMENTS = {
    "function": idempotent(pay),
    "twice": idempotent(idempotent(pay)),
    "async function": idempotent(async_pay),
    "handler": OnHandler.as_view(),
    "async handler": OnAsyncHandler.as_view(),
    "method_decorator on post": by_method_decorator(Plain, "post"),
    "method_decorator on dispatch": by_method_decorator(Plain, "dispatch"),
    "method_decorator on DRF's dispatch": by_method_decorator(Rest, "dispatch"),
    "method_decorator on a dispatch that does the work": by_method_decorator(Whole, "dispatch"),
    "under api_view": api_view(["POST"])(idempotent(pay)),
    "create": OnCreate.as_view({"post": "create"}),
    "above action": OnCreate.as_view({"post": "above"}),
    "below action": OnCreate.as_view({"post": "below"}),
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_protects_each_user_apart(serve, db, placement):
    api = serve(PLACEMENTS[placement])
    for user in UserFactory.create_batch(2):
        api.force_login(user)
        first, retry = api.send(), api.send()
        assert (first.status_code, is_replay(first), is_replay(retry)) == (201, False, True)
        assert retry.content == first.content
        assert IdempotencyKey.objects.for_scope(user).count() == 1
    assert payments() == 2


def on_method(name):
    def method(self, argument):
        pass

    method.__name__, method.__qualname__ = name, f"View.{name}"
    return method


def generator(request):
    yield


@pytest.mark.parametrize(
    ("target", "fix"),
    [
        (api_view(["POST"])(pay), "under @api_view"),
        (Rest.as_view(), "before authentication"),
        (Plain.as_view(), "before authentication"),
        (OnCreate.as_view({"post": "create"}), "before authentication"),
        (login_required(pay), "under @login_required"),
        (Plain, "post()"),
        (on_method("dispatch"), "on the handler"),
        (on_method("perform_create"), "on the handler"),
        (on_method("form_valid"), "on the handler"),
        (generator, "generator"),
        (True, "by keyword"),
    ],
)
def test_a_placement_that_cannot_work_raises_on_loading(target, fix):
    with pytest.raises(ImproperlyConfigured, match=fix):
        idempotent(target)


def test_a_function_that_gets_no_request_does_not_run(db):
    with pytest.raises(ImproperlyConfigured, match="@once"):
        idempotent(pay)("not a request")
    assert payments() == 0


def test_on_dispatch_a_replay_still_comes_after_the_views_own_checks(serve, db):
    class Checked(UserPassesTestMixin, Plain):
        raise_exception = True

        def test_func(self):
            return "Allowed" in self.request.headers

    api = serve(by_method_decorator(Checked, "dispatch"))
    assert api.send(headers={"Allowed": "yes"}).status_code == 201
    assert api.send().status_code == 403


@pytest.mark.parametrize("view", [pay, async_pay])
@pytest.mark.parametrize(
    ("method", "key"), [("POST", None), ("GET", "k"), ("OPTIONS", "k"), ("OPTIONS", None)]
)
def test_no_key_a_get_and_a_preflight_are_untouched(serve, db, view, method, key):
    api = serve(idempotent(view, required=method != "POST"))
    for response in (api.send(method=method, key=key), api.send(method=method, key=key)):
        assert response.status_code == 201
        assert not [name for name in response.headers if name.startswith("Idempoten")]
    assert (payments(), IdempotencyKey.objects.count()) == (2, 0)


def test_methods_can_be_chosen(serve, db):
    api = serve(idempotent(pay, methods=["get"], required=True))
    assert problem(api.send(method="GET", key=None)) == (400, "key_missing")
    assert api.send(key=None).status_code == 201


@COMMITS
def test_an_async_views_writes_join_the_transaction_under_asgi(serve):
    serve(idempotent(async_pay))

    @async_to_sync
    async def send(status):
        return await AsyncClient().post(f"/?status={status}", headers={"Idempotency-Key": "k"})

    assert (send(500).status_code, payments()) == (500, 0)
    assert (send(201).content, payments()) == (send(201).content, 1)


@COMMITS
def test_a_cancelled_async_view_goes_on_to_commit():
    started, hung_up = asyncio.Event(), asyncio.Event()

    @idempotent
    async def view(request):
        started.set()
        await hung_up.wait()
        return await async_pay(request)

    def send():
        return view(AsyncRequestFactory().post("/", headers={"Idempotency-Key": "k"}))

    async def hang_up_and_retry():
        task = asyncio.ensure_future(send())
        await started.wait()
        task.cancel()
        hung_up.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await send()

    assert (is_replay(async_to_sync(hang_up_and_retry)()), payments()) == (True, 1)


def test_an_async_view_without_a_key_has_an_operation(serve):
    @idempotent
    async def view(request):
        operation = current_operation()
        return HttpResponse(str(operation.derive_key("a") == operation.derive_key("a")))

    assert serve(view).send(key=None).content == b"True"


def tenant(request):
    return request.headers["Tenant"]


@pytest.mark.parametrize("name", ["post", "dispatch"])
def test_in_a_list_of_decorators_it_still_has_the_views_options(serve, db, name):
    @method_decorator([idempotent, never_cache], name=name)
    class Listed(Plain):
        idempotency = {"scope": tenant}

    api = serve(Listed.as_view())
    assert [is_replay(api.send(headers={"Tenant": each})) for each in "aba"] == [False, False, True]


def test_options_on_dispatch_are_not_dropped_for_a_decorated_handler(serve, db):
    @method_decorator(idempotent(scope=tenant), name="dispatch")
    class Scoped(OnHandler):
        pass

    api = serve(Scoped.as_view())
    assert [is_replay(api.send(headers={"Tenant": each})) for each in "aba"] == [False, False, True]


def test_a_stream_that_middleware_unzips_reaches_the_view_whole(serve, db):
    view = idempotent(lambda request: HttpResponse(request.body))

    def unzip(request):
        request._stream = gzip.GzipFile(fileobj=request._stream, mode="rb")
        return view(request)

    api = serve(unzip)
    first, retry = (api.send(gzip.compress(b'{"amount": 1}', mtime=n)) for n in (1, 2))
    assert (first.content, is_replay(retry)) == (b'{"amount": 1}', True)
