"""What the walk says of each placement is compared with what the view really does."""

from datetime import timedelta
from functools import partial

import pytest
from django.contrib.auth.decorators import login_not_required
from django.http import HttpResponse
from django.urls import include, path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_GET, require_POST, require_safe
from django.views.generic import RedirectView
from django.views.generic.edit import ProcessFormView
from rest_framework import generics, mixins, viewsets
from rest_framework.decorators import action, api_view
from rest_framework.routers import SimpleRouter
from rest_framework.views import APIView

from django_idempotency import FOREVER, idempotent
from django_idempotency.drf import IdempotencyMixin
from django_idempotency.forms import idempotent_form
from django_idempotency.options import describe_retention
from django_idempotency.routes import WRITES, write_routes
from django_idempotency.webhooks import once_per_event

required = idempotent(required=True)
ALL = "POST PUT PATCH DELETE"


def plain(request):
    return HttpResponse()


async def asynchronous(request):
    return HttpResponse()


def handler(self, request, **kwargs):
    return HttpResponse()


def view(*bases, **attributes):
    return type("It", bases, attributes)


on_method = method_decorator(required)
on_dispatch = method_decorator(required, name="dispatch")
STRICT = {"required": True}

# The view, the methods that it guards, and those that it accepts unguarded.
PLACEMENTS = {
    "bare function": (plain, "", ALL),
    "function": (required(plain), ALL, ""),
    "async function": (require_POST(required(asynchronous)), "POST", ""),
    "under decorators": (
        csrf_exempt(login_not_required(require_POST(required(plain)))),
        "POST",
        "",
    ),
    "partial": (partial(require_POST(required(plain))), "POST", ""),
    "require_GET": (require_GET(plain), "", ""),
    "require_safe": (csrf_exempt(require_safe(asynchronous)), "", ""),
    "some methods": (idempotent(required=True, methods=["PUT"])(plain), "PUT", "POST PATCH DELETE"),
    "form": (require_POST(idempotent_form(plain)), "POST", ""),
    "webhook": (require_POST(once_per_event("bank", header="X-Id")(plain)), "POST", ""),
    "api_view": (api_view(["GET", "POST", "PUT"])(required(plain)), "POST PUT", ""),
    "bare api_view": (api_view(["DELETE"])(plain), "", "DELETE"),
    "handler": (view(View, post=required(handler), put=handler).as_view(), "POST", "PUT"),
    "method_decorator": (view(View, post=on_method(handler)).as_view(), "POST", ""),
    "dispatch": (on_dispatch(view(View, post=handler, put=handler)).as_view(), "POST PUT", ""),
    "DRF dispatch": (on_dispatch(view(APIView, post=handler)).as_view(), "POST", ""),
    "dispatch of a mixin view": (
        method_decorator(idempotent(required=True, methods=["POST"]), name="dispatch")(
            view(IdempotencyMixin, APIView, post=handler, put=handler)
        ).as_view(),
        "POST",
        "PUT",
    ),
    "dispatch, and its parent's": (
        on_dispatch(
            view(method_decorator(idempotent, name="dispatch")(view(View, post=handler)))
        ).as_view(),
        "POST",
        "",
    ),
    "require_GET on dispatch": (
        method_decorator(require_GET, name="dispatch")(view(View, post=handler)).as_view(),
        "",
        "",
    ),
    "method names": (view(View, post=handler).as_view(http_method_names=["get"]), "", ""),
    "form view": (view(ProcessFormView, post=required(handler)).as_view(), "POST PUT", ""),
    "mixin": (
        view(IdempotencyMixin, APIView, post=handler, idempotency=STRICT).as_view(),
        "POST",
        "",
    ),
    "initkwargs": (
        view(IdempotencyMixin, APIView, put=handler).as_view(idempotency=STRICT),
        "PUT",
        "",
    ),
    "exempt": (
        view(IdempotencyMixin, APIView, post=handler, idempotency=False).as_view(),
        "",
        "POST",
    ),
    "decorator on an exempt view": (
        view(
            IdempotencyMixin, APIView, post=required(handler), put=handler, idempotency=False
        ).as_view(),
        "POST",
        "PUT",
    ),
    "generic create": (
        view(generics.CreateAPIView, create=required(handler)).as_view(),
        "POST",
        "",
    ),
    "generic update": (
        view(generics.UpdateAPIView, update=required(handler)).as_view(),
        "PUT PATCH",
        "",
    ),
    "viewset": (
        view(
            mixins.UpdateModelMixin, viewsets.ViewSet, update=required(handler), destroy=handler
        ).as_view({"patch": "partial_update", "delete": "destroy"}),
        "PATCH",
        "DELETE",
    ),
}


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_the_walk_agrees_with_the_view(placement, urlconf, client):
    callback, guarded, unguarded = PLACEMENTS[placement]
    urlconf(callback)
    expected = dict.fromkeys(guarded.split(), True) | dict.fromkeys(unguarded.split(), False)

    said = {r.endpoint.method: r.endpoint.protection == "required" for r in write_routes()}
    statuses = {method: client.generic(method, "/it/").status_code for method in WRITES}

    assert said == expected
    assert {m: status == 400 for m, status in statuses.items() if status != 405} == expected


def test_an_action_overrides_its_view_which_overrides_the_setting(urlconf, settings):
    settings.DJANGO_IDEMPOTENCY = {"RETENTION": timedelta(days=9), "REUSE_STATUS": 409}

    class Invoices(IdempotencyMixin, viewsets.ViewSet):
        idempotency = STRICT
        create = handler

        @action(detail=True, methods=["post"], idempotency={"retention": timedelta(days=30)})
        def pay(self, request, pk): ...

        @action(detail=True, methods=["post"], idempotency=False)
        def preview(self, request, pk): ...

    router = SimpleRouter()
    router.register("invoices", Invoices, "invoice")
    urlconf(path("v1/", include((router.urls, "api"))))

    create, pay, preview = write_routes()
    assert (pay.path, pay.name) == ("/v1/invoices/<pk>/pay/", "api:invoice-pay")
    assert create.endpoint.options.retention.days == 9
    options = pay.endpoint.options
    assert (options.retention.days, options.required, options.reuse_status) == (30, True, 409)
    assert preview.endpoint.protection == "exempt"


def test_a_redirect_is_no_write_unless_it_has_code_of_its_own(urlconf):
    urlconf(
        path("moved/", RedirectView.as_view(url="/")),
        path("acts/", view(RedirectView, get=handler).as_view()),
    )
    assert {route.path for route in write_routes()} == {"/acts/"}


def test_a_misplaced_mixin_protects_nothing(urlconf):
    urlconf(view(APIView, IdempotencyMixin, post=handler).as_view())
    assert [route.endpoint.protection for route in write_routes()] == ["unprotected"]


def test_the_walk_runs_no_constructor_and_survives_options_that_need_a_request(urlconf):
    class Particular(IdempotencyMixin, APIView):
        post = handler

        def __init__(self):
            raise RuntimeError

        @property
        def idempotency(self):
            return {"required": self.request.user.is_staff}

    urlconf(Particular.as_view())
    assert [route.endpoint.protection for route in write_routes()] == ["optional"]


def test_a_project_without_urls_has_no_routes(settings):
    del settings.ROOT_URLCONF
    assert write_routes() == []


@pytest.mark.parametrize(
    ("retention", "text"),
    [
        (timedelta(days=1), "1 day"),
        (timedelta(hours=36), "36 hours"),
        (timedelta(minutes=90), "90 minutes"),
        (timedelta(seconds=0.5), "0.5 seconds"),
        (FOREVER, "forever"),
    ],
)
def test_a_retention_is_told_in_its_largest_whole_unit(retention, text):
    assert describe_retention(retention) == text
