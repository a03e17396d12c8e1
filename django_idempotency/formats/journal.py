"""The ``steps`` column: a JSON object from each committed step's name to its sealed result.

No step has an empty name, so that entry holds notes for recovery, such as the retention.
Only an operation that has taken a step has a journal.
"""

import base64
import json
from typing import Any
from uuid import UUID

from django_idempotency.formats import encryption

NOTES = ""


def add(journal: str, key_id: UUID, name: str, payload: bytes) -> str:
    entry = base64.b64encode(encryption.seal(payload, key_id.bytes + name.encode())).decode()
    return json.dumps(json.loads(journal or "{}") | {name: entry})


def find(journal: str, key_id: UUID, name: str) -> bytes:
    """The payload of a committed step's result."""
    entry = json.loads(journal)[name]
    return encryption.unseal(base64.b64decode(entry), key_id.bytes + name.encode())


def names(journal: str) -> list[str]:
    return [name for name in json.loads(journal or "{}") if name != NOTES]


def add_notes(journal: str, key_id: UUID, new: dict[str, Any]) -> str:
    merged = notes(journal, key_id) | new
    return add(journal, key_id, NOTES, json.dumps(merged).encode()) if merged else journal


def notes(journal: str, key_id: UUID) -> dict[str, Any]:
    has_notes = journal and json.loads(journal).get(NOTES)
    return json.loads(find(journal, key_id, NOTES)) if has_notes else {}


def without_results(journal: str) -> str:
    """What a finished operation keeps: its notes, and the names for support staff to read."""
    return journal and json.dumps(json.loads(journal) | dict.fromkeys(names(journal)))
