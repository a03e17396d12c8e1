"""A test client that sends keys, and what tests ask of its answers."""

import json

from django.test import Client

from tests.testapp.models import Payment

RANDOM = "7b1e0c52-3f0a-4c8e-9a55-0d6f4e2b9c17"  # A key that a stranger could not guess.


class Api(Client):
    def send(self, body=None, *, key="k", method="POST", path="/pay/", headers=None, **extra):
        headers = dict(headers or {})
        if key is not None:
            headers["Idempotency-Key"] = key
        if not isinstance(body, str | bytes):
            body = json.dumps({"amount": 1} if body is None else body)
        extra.setdefault("content_type", "application/json")
        return self.generic(method, path, body, headers=headers, **extra)


def is_replay(response):
    return response.get("Idempotent-Replayed") == "true"


def problem(response):
    assert response["Content-Type"] == "application/problem+json"
    assert response.json()["status"] == response.status_code
    return response.status_code, response.json()["code"].removeprefix("idempotency_")


def payments():
    return Payment.objects.count()
