"""A stored response: one line of JSON, ``[reason, headers]``, and then the body.

If the response changed the client's cookies or session, the line has a third item that says how.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# The content of a response that was too large to store, and of a webhook's.
NOT_KEPT = b""


class Response(NamedTuple):
    body: bytes
    reason: str
    headers: Sequence[Sequence[str]]
    client: Mapping[str, Any] = {}


def dump(response: Response) -> bytes:
    head = response[1:] if response.client else response[1:3]
    return b"\n".join((json.dumps(head).encode(), response.body))


def load(content: bytes) -> Response:
    head, _, body = content.partition(b"\n")
    return Response(body, *json.loads(head.decode()))
