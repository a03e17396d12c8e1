"""A stand-in payment provider. ``python -m demo.provider`` serves it where the settings look.

It charges any card but "declined". A repeated idempotency key gets its first answer. Posting a
key to /closures gives the payment that was made with it, or else keeps one from being made.
"""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

PREFIXES = {"/charges": "ch", "/transfers": "tr", "/closures": ""}


class Provider(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.calls = 0
        self.payments: dict[str, dict[str, Any]] = {}
        self.closed: set[str] = set()

    def pay(self, path: str, key: str, request: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        payment = {
            "id": f"{PREFIXES[path]}_{uuid4().hex[:12]}",
            "status": "declined" if request.get("card") == "declined" else "succeeded",
            "request": request,
        }
        with self.lock:
            self.calls += 1
            if path == "/closures":
                self.closed.add(key)
                return 200, self.payments.get(key, {"id": "", "status": "none"})
            if key in self.closed and key not in self.payments:
                return 410, {"error": "This key has been closed."}
            payment = self.payments.setdefault(key, payment)
        if payment["request"] != request:
            return 422, {"error": "This key was used for another request."}
        return 200, payment


class Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        request = key = None
        with suppress(ValueError):
            key = self.headers["Idempotency-Key"]
            request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if self.path in PREFIXES and key and isinstance(request, dict):
            status, answer = self.server.pay(self.path, key, request)
        else:
            status, answer = 400, {"error": "Post JSON and a key to /charges or /transfers."}
        body = json.dumps(answer).encode()
        with suppress(ConnectionError):  # The payment stands, even if its caller has died.
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def running() -> Iterator[Provider]:
    with Provider(0) as provider:
        threading.Thread(target=provider.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


if __name__ == "__main__":
    with Provider(8001) as provider, suppress(KeyboardInterrupt):
        print(f"The stand-in provider is at {provider.url}", flush=True)
        provider.serve_forever()
