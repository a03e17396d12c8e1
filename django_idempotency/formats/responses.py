"""A stored response: one line of JSON, ``[reason, headers]``, and then the body."""

import json
from collections.abc import Sequence

# The payload of a response that was too large to store, and of a webhook's.
NOT_KEPT = b""


def dump(reason: str, headers: Sequence[tuple[str, str]], body: bytes) -> bytes:
    return b"\n".join((json.dumps([reason, headers]).encode(), body))


def load(payload: bytes) -> tuple[str, list[list[str]], bytes]:
    head, _, body = payload.partition(b"\n")
    reason, headers = json.loads(head.decode())
    return reason, headers, body
