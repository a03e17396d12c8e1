"""An HTTP client that sends and receives separately, so that things can happen in between."""

import json
import select
from http.client import HTTPConnection, HTTPMessage
from typing import Any, NamedTuple

PATIENCE = 60


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    body: bytes

    @property
    def is_replay(self) -> bool:
        return self.headers["Idempotent-Replayed"] == "true"

    def json(self) -> Any:
        return json.loads(self.body)


class Call:
    """A request that has been sent."""

    def __init__(self, port: int, path: str, headers: dict[str, str], body: str | None) -> None:
        self.path, self.headers, self.body = path, headers, body
        self.connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        try:
            self.connection.request(
                "GET" if body is None else "POST",
                path,
                None if body is None else body.encode(),
                {"Content-Type": "application/json", **headers},
            )
        except OSError:
            self.connection.close()
            raise

    def is_answered_within(self, seconds: float) -> bool:
        return bool(select.select([self.connection.sock], [], [], seconds)[0])

    def answer(self) -> Answer:
        try:
            with self.connection.getresponse() as response:
                return Answer(response.status, response.headers, response.read())
        finally:
            self.connection.close()

    def lose_answer(self) -> None:
        self.is_answered_within(PATIENCE)
        self.connection.close()


class Client(NamedTuple):
    port: int
    token: str

    def post(self, path: str, key: str | None, data: object) -> Call:
        headers = {"Idempotency-Key": key} if key else {}
        return self._call(path, headers, json.dumps(data))

    def get(self, path: str) -> Any:
        answer = self._call(path, {}, None).answer()
        if answer.status != 200:
            raise RuntimeError(f"GET {path} gave {answer.status}: {answer.body!r}")
        return answer.json()

    def _call(self, path: str, headers: dict[str, str], body: str | None) -> Call:
        return Call(self.port, path, {"Authorization": f"Token {self.token}", **headers}, body)
