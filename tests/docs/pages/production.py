import base64
import json
import logging
import shlex
from io import StringIO

import pytest
from django.core.management import call_command
from drf_spectacular.generators import SchemaGenerator
from opentelemetry.sdk.trace import TracerProvider
from payments import metrics
from payments.status import key_status
from prometheus_client import REGISTRY

from django_idempotency.models import IdempotencyKey
from tests.docs.manual import DOCS, commands

pytestmark = pytest.mark.django_db(transaction=True)

OUTCOMES = ["completed", "replayed", "idempotency_key_reuse"]


@pytest.fixture
def play_each_outcome(post):
    return lambda: [post("/payments/", amount=amount) for amount in (500, 500, 600)]


def test_the_checks_and_the_audit_pass():
    output = StringIO()
    for command in commands(DOCS / "production.rst", "Checks and audit"):
        call_command(*shlex.split(command)[2:], stdout=output)
    assert "no issues" in output.getvalue()
    assert "1 required, 0 optional, 0 exempt, 0 unprotected" in output.getvalue()


def test_responses_are_encrypted_and_the_key_can_be_rotated(post, settings):
    first = post("/payments/")
    assert b"order-17" not in bytes(IdempotencyKey.objects.get().result)
    [old], new = settings.DJANGO_IDEMPOTENCY["ENCRYPTION_KEYS"], base64.b64encode(bytes(32))
    for keys in ([old, new], [new, old]):
        settings.DJANGO_IDEMPOTENCY = {"ENCRYPTION_KEYS": keys}
        assert post("/payments/").content == first.content
    settings.DJANGO_IDEMPOTENCY = {"ENCRYPTION_KEYS": [new]}
    assert post("/payments/").status_code == 410


def test_a_browser_may_send_the_key(client):
    headers = {"Origin": "https://shop.test", "Access-Control-Request-Method": "POST"}
    response = client.options("/payments/", headers=headers)
    assert "Idempotency-Key" in response["Access-Control-Allow-Headers"]
    assert "Idempotent-Replayed" in response["Access-Control-Expose-Headers"]


def test_the_schema_has_the_header():
    operation = SchemaGenerator().get_schema(public=True)["paths"]["/payments/"]["post"]
    assert [each["name"] for each in operation["parameters"]] == ["Idempotency-Key"]


def test_only_its_caller_learns_of_a_key(post, rf, admin_user, django_user_model):
    def ask(user):
        request = rf.get("/")
        request.user = user
        return json.loads(key_status(request, "key").content)

    post("/payments/")
    assert ask(admin_user) == {"state": "finished", "status": 201}
    assert ask(django_user_model.objects.create_user("other"))["state"] == "free"


def test_replays_and_refusals_are_logged(play_each_outcome, caplog):
    caplog.set_level(logging.INFO)
    play_each_outcome()
    levels = [level for name, level, _ in caplog.record_tuples if name == "django_idempotency"]
    assert levels == [logging.INFO, logging.WARNING]


def test_prometheus_counts_each_outcome(play_each_outcome):
    metrics.operations.clear()
    play_each_outcome()
    for outcome in OUTCOMES:
        labels = {"kind": "request", "outcome": outcome}
        assert REGISTRY.get_sample_value("idempotency_operations_total", labels) == 1


def test_a_trace_has_each_outcome(play_each_outcome):
    with TracerProvider().get_tracer("test").start_as_current_span("requests") as span:
        play_each_outcome()
    assert [event.attributes["outcome"] for event in span.events] == OUTCOMES
