from datetime import timedelta

import pytest
from django.urls import include, path
from drf_spectacular import openapi
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.settings import patched_settings
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from drf_spectacular.validation import validate_schema
from jsonschema import validate
from rest_framework import generics, serializers, viewsets
from rest_framework.decorators import action, api_view
from rest_framework.routers import SimpleRouter

from django_idempotency import idempotent
from django_idempotency.drf import IdempotencyMixin, exception_handler_response
from django_idempotency.openapi import IdempotencySchemaMixin
from django_idempotency.webhooks import once_per_event
from tests.testapp.models import Payment

PROBLEM = "application/problem+json"


class PaymentSerializer(serializers.ModelSerializer):
    class Meta:
        model = Payment
        fields = ["id", "amount"]


class Create(IdempotencyMixin, generics.CreateAPIView):
    """Takes a payment."""

    serializer_class = PaymentSerializer


class Bank(openapi.AutoSchema):
    def get_summary(self):
        return "The project's own"


class BankSchema(IdempotencySchemaMixin, Bank):
    pass


@pytest.fixture(autouse=True)
def schema_class(settings):
    settings.REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": "django_idempotency.openapi.AutoSchema"}


@pytest.fixture(params=["3.0.3", "3.1.0"])
def generate(request, urlconf):
    def generate(*entries):
        GENERATOR_STATS.reset()
        with patched_settings({"OAS_VERSION": request.param}):
            schema = SchemaGenerator(patterns=urlconf(*entries)).get_schema(public=True)
        validate_schema(schema)
        assert not GENERATOR_STATS, "drf-spectacular warned"
        return schema

    return generate


@pytest.fixture
def describe(generate):
    return lambda view: generate(view)["paths"]["/it/"]["post"]


def headers(operation):
    parameters = operation.get("parameters", [])
    return {p["name"]: p.get("required", False) for p in parameters if p["in"] == "header"}


def test_an_operation_shows_its_header_retention_replay_and_errors(describe):
    operation = describe(Create.as_view(idempotency={"required": True}))
    responses = operation["responses"]

    assert headers(operation) == {"Idempotency-Key": True}
    assert operation["description"].startswith("Takes a payment.\n\nRequires an idempotency key")
    assert "kept for 7 days" in operation["description"]
    assert sorted(responses) == ["201", "400", "409", "410", "422"]
    assert list(responses["201"]["headers"]) == ["Idempotent-Replayed", "Idempotency-Expires"]
    assert list(responses["409"]["headers"]) == ["Retry-After"]
    assert "idempotency_key_missing" in responses["400"]["description"]


def test_a_real_refusal_fits_the_schema(generate, client):
    schema = generate(Create.as_view(idempotency={"required": True}))
    refusal = client.post("/it/")
    described = schema["paths"]["/it/"]["post"]["responses"][str(refusal.status_code)]
    name = described["content"][refusal["Content-Type"]]["schema"]["$ref"].rpartition("/")[2]
    validate(
        refusal.json(), schema["components"]["schemas"][name] | {"additionalProperties": False}
    )


def test_each_action_has_its_own_options_and_reads_have_none(generate):
    @extend_schema_view(create=extend_schema(summary="Pay"))
    class Payments(IdempotencyMixin, viewsets.ModelViewSet):
        queryset = Payment.objects.all()
        serializer_class = PaymentSerializer

        @extend_schema(summary="Refund")
        @action(detail=True, methods=["post"], idempotency={"retention": timedelta(days=30)})
        def refund(self, request, pk): ...

        @action(detail=False, methods=["post"], idempotency=False)
        def preview(self, request): ...

    router = SimpleRouter()
    router.register("p", Payments)
    paths = generate(path("", include(router.urls)))["paths"]

    assert {(url, m) for url in paths for m in paths[url] if headers(paths[url][m])} == {
        ("/p/", "post"),
        ("/p/{id}/", "put"),
        ("/p/{id}/", "patch"),
        ("/p/{id}/", "delete"),
        ("/p/{id}/refund/", "post"),
    }
    assert "30 days" in paths["/p/{id}/refund/"]["post"]["description"]
    assert list(paths["/p/preview/"]["post"]["responses"]) == ["200"]


def test_other_statuses_are_described_where_they_are_answered(describe):
    options = {"reuse_status": 409, "replay_status": 200, "authorize_replay": bool}
    responses = describe(Create.as_view(idempotency=options))["responses"]
    assert sorted(responses) == ["200", "201", "400", "403", "409", "410"]
    assert responses["200"]["content"] == responses["201"]["content"]
    assert "_in_flight" in responses["409"]["description"]
    assert "_reuse" in responses["409"]["description"]
    assert "_missing" not in responses["400"]["description"]


def test_a_key_that_may_be_in_the_body_is_not_a_required_header(describe):
    options = {"required": True, "body_field": "idempotencyKey"}
    either = describe(Create.as_view(idempotency=options))
    assert headers(either) == {"Idempotency-Key": False}
    assert "`idempotencyKey`" in either["description"]

    only = describe(Create.as_view(idempotency=options | {"header": None}))
    assert headers(only) == {}
    body = only["requestBody"]["content"]["application/json"]["schema"]
    assert body["allOf"][1]["required"] == ["idempotencyKey"]


def test_a_custom_error_response_is_not_described_as_problem_details(describe):
    operation = describe(Create.as_view(idempotency={"error_response": exception_handler_response}))
    assert "content" not in operation["responses"]["422"]


def test_what_a_function_view_declares_is_kept(describe):
    @extend_schema(
        request=PaymentSerializer,
        responses={201: PaymentSerializer, 400: dict, 503: None},
        parameters=[OpenApiParameter("idempotency-key", location="header", required=True)],
    )
    @api_view(["POST"])
    @idempotent
    def pay(request): ...

    operation = describe(pay)
    assert headers(operation) == {"idempotency-key": True}
    assert list(operation["responses"]["400"]["content"]) == ["application/json", PROBLEM]
    assert "headers" not in operation["responses"]["503"]


def test_a_webhook_has_no_reuse_and_repeats_as_200(describe):
    @extend_schema(request=None, responses={204: None})
    @api_view(["POST"])
    @once_per_event("github", header="X-GitHub-Delivery")
    def hook(request): ...

    operation = describe(hook)
    assert headers(operation) == {"X-GitHub-Delivery": True}
    assert sorted(operation["responses"]) == ["200", "204", "400", "409"]
    assert "35 days" in operation["description"]


def test_the_mixin_joins_a_schema_class_of_the_project(describe, settings):
    settings.REST_FRAMEWORK = {"DEFAULT_SCHEMA_CLASS": f"{__name__}.BankSchema"}
    operation = describe(Create.as_view())
    assert operation["summary"] == "The project's own"
    assert headers(operation) == {"Idempotency-Key": False}


def test_only_a_resumable_operation_can_be_abandoned(describe):
    for resumable in (False, True):
        gone = describe(Create.as_view(idempotency={"resumable": resumable}))["responses"]["410"]
        assert ("idempotency_operation_abandoned" in gone["description"]) == resumable
