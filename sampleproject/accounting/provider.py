"""The payment provider's API. Like most, it takes an idempotency key with each request."""

from typing import NamedTuple

import requests
from django.conf import settings

TIMEOUT = 10


class ProviderUnavailable(Exception):
    """The call may or may not have taken effect. Repeat it with the same key to find out."""


class Payment(NamedTuple):
    id: str
    succeeded: bool


def charge(*, card: str, amount: int, key: str) -> Payment:
    return _post("/charges", {"card": card, "amount": amount}, key)


def transfer(*, payee: str, amount: int, key: str) -> str:
    return _post("/transfers", {"payee": payee, "amount": amount}, key).id


def close_charge(key: str) -> Payment | None:
    """The charge that was made with this key. If there is none, none can be made afterwards."""
    found = _post("/closures", {}, key)
    return found if found.id else None


def _post(path: str, body: dict[str, str | int], key: str) -> Payment:
    try:
        response = requests.post(
            settings.PROVIDER_URL + path,
            json=body,
            headers={"Idempotency-Key": key},
            timeout=TIMEOUT,
        )
        response.raise_for_status()
        answer = response.json()
    except requests.RequestException as error:
        raise ProviderUnavailable(str(error)) from error
    return Payment(answer["id"], answer["status"] == "succeeded")
