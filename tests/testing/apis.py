"""A small API on loopback for the probe to try: right, or with one fault."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from django_idempotency.probe.cases import RACERS

# The probe makes a key for its first request and one for "a new key", before those of its races.
KEYS_BEFORE_RACES = 2


class Api(ThreadingHTTPServer):
    request_queue_size = 2 * RACERS
    daemon_threads = False

    def __init__(self, fault, location):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault, self.location = fault, location
        self.requests, self.arrivals, self.bodies, self.results = [], {}, {}, {}
        self.ids = count(1)
        self.changed = threading.Condition()

    def answer(self, key, body):
        """The status, the content, and whether it is a replay."""
        fault = self.fault
        if isinstance(fault, int):
            return fault, self.requests[-1], False
        if body["amount"] < 0:
            return 400, "amounts are positive", False
        with self.changed:
            self.arrivals[key] = self.arrivals.get(key, 0) + 1
            self.changed.notify_all()
            is_race = list(self.arrivals).index(key) >= KEYS_BEFORE_RACES
            if fault == "unique" and self.results and key not in self.results:
                return 409, "one invoice for each order", False
            name = {"keys by body": str(body), "key includes body": (key, str(body))}.get(
                fault, key
            )
            if name in self.results and fault != "ignores keys":
                if self.bodies[name] != body and fault != "ignores body":
                    return 422, "no" if fault == "terse" else "idempotency_key_reuse", False
                if fault == "refuses repeats":
                    return 409, "duplicate", False
                return 200 if fault == "replays as 200" else 201, self.results[name], True
            if is_race and fault == "refuses all in a race":
                return 409, "in flight", False
            if name in self.bodies and is_race and fault not in ("no lock", "ignores keys"):
                return 500 if fault == "crashes in a race" else 409, "in flight", False
            self.bodies[name] = body
            if is_race and fault not in ("serial", "terse"):  # Hold on until all have come.
                assert self.changed.wait_for(lambda: self.arrivals[key] >= RACERS, timeout=60)
            result = {"ok": True} if "constant" in str(fault) else {"id": next(self.ids)}
            if is_race and fault == "forgets a race":
                del self.bodies[name]
            else:
                self.results[name] = result
            return 201, result, False


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        api = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api.requests.append(f"{self.requestline}\n{self.headers}")
        if api.fault == "not http":
            self.wfile.write(self.headers["Authorization"].encode() + b"\r\n")
            return
        key = self.headers["X-Key"] or self.headers["Idempotency-Key"]
        status, value, is_replay = api.answer(key, body)
        content = json.dumps(value, indent=2 if is_replay else None).encode()
        self.send_response(status)
        if is_replay and "marked" in str(api.fault):
            self.send_header("Idempotent-Replayed", "true")
        if api.location:
            self.send_header("Location", api.location)
        self.send_header("Content-Length", str(len(content) + (api.fault == "cut off")))
        self.end_headers()
        self.wfile.write(content)

    do_PUT = do_POST

    def log_message(self, *args):
        pass


@contextmanager
def running(fault=None, location=None):
    with Api(fault, location) as api:
        thread = threading.Thread(target=api.serve_forever, args=[0.01])
        thread.start()
        try:
            yield api
        finally:
            api.shutdown()
            thread.join()
