"""The ``steps`` column: a JSON object from each committed step's name to its sealed result."""

import base64
import json
from uuid import UUID

from django_idempotency.formats import encryption


def add(journal: str, key_id: UUID, name: str, payload: bytes) -> str:
    entry = base64.b64encode(encryption.seal(payload, key_id.bytes + name.encode())).decode()
    return json.dumps(json.loads(journal or "{}") | {name: entry})


def find(journal: str, key_id: UUID, name: str) -> bytes:
    """The payload of a committed step's result."""
    entry = json.loads(journal)[name]
    return encryption.unseal(base64.b64decode(entry), key_id.bytes + name.encode())


def names(journal: str) -> list[str]:
    return list(json.loads(journal or "{}"))


def without_results(journal: str) -> str:
    """What a finished operation keeps: only the names, for support staff to read."""
    return journal and json.dumps(dict.fromkeys(names(journal)))
