import asyncio

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_idempotency import idempotent
from tests.testapp.api import payments
from tests.testapp.views import pay


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("header", "HTTP_IDEMPOTENCY_KEY"),
        ("body_field", ""),
        ("required", "yes"),
        ("methods", "POST"),
        ("scope", "acme"),
        ("authorize_replay", asyncio.sleep),
        ("retention", 0),
        ("retention", None),
        ("retention", True),
        ("retention", float("inf")),
        ("wait", -1),
        ("database", 1),
        ("ignore_fields", "timestamp"),
        ("rollback_statuses", ["5xx"]),
        ("reuse_status", 200),
        ("replay_status", 404),
        ("max_response_bytes", -1),
    ],
)
def test_an_invalid_option_raises_on_loading(name, value):
    with pytest.raises(ImproperlyConfigured, match=f"{name} must be"):
        idempotent(**{name: value})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"required": True}, "unknown option, 'required'"),
        ({"SCOPE": "no.such.function"}, "cannot be imported"),
        ({"NAMESPACE": "shop.example"}, "without dots"),
        ({"NAMESPACE": lambda: None}, "NAMESPACE callable"),
        ({"HEADER": None}, "header or a body_field"),
        ({"ENCRYPTION_KEYS": ["c2hvcnQ="]}, "32 bytes"),
        ({"ENCRYPTION_KEYS": "A" * 43 + "="}, "a list of keys"),
        ([], "must be a dict"),
    ],
)
def test_under_a_wrong_setting_nothing_runs(serve, db, settings, setting, message):
    settings.DJANGO_IDEMPOTENCY = setting
    with pytest.raises(ImproperlyConfigured, match=message):
        serve(idempotent(pay)).send()
    assert payments() == 0


def test_an_awaitable_from_authorize_replay_is_not_taken_for_a_yes(serve, db):
    answer = asyncio.sleep(0, False)
    api = serve(idempotent(pay, authorize_replay=lambda request: answer))
    api.send()
    with pytest.raises(ImproperlyConfigured, match="awaitable"):
        api.send()
    answer.close()
