"""The conftest.py of the project in which the pages' examples run."""

import pytest


@pytest.fixture
def post(admin_client):
    """Send JSON with a key, as a logged-in user."""

    def post(path, key="key", client=admin_client, **data):
        data = {"reference": "order-17", "amount": 500, **data}
        headers = {"Idempotency-Key": key} if key else {}
        return client.post(path, data, content_type="application/json", headers=headers)

    return post
