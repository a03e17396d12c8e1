"""gunicorn and uvicorn on loopback, and a client that can stop in mid-request."""

import json
import os
import socket
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from tests.support.concurrency import stage
from tests.support.concurrency.entrances import answer_of, new_attempt
from tests.support.processes import Process

ROOT = Path(__file__).parents[3]

APPLICATIONS = "tests.support.concurrency.applications"
GUNICORN = f"gunicorn {APPLICATIONS}:wsgi() --bind=fd://{{}} --timeout=0 --no-control-socket"
UVICORN = f"uvicorn {APPLICATIONS}:asgi --factory --fd={{}} --lifespan=off"
COMMANDS = {
    "gunicorn": GUNICORN,
    "gunicorn processes": f"{GUNICORN} --preload --workers=4",
    "gunicorn threads": f"{GUNICORN} --preload --workers=2 --threads=10",
    "gunicorn with ATOMIC_REQUESTS": f"{GUNICORN} --preload --workers=2 --threads=10",
    "uvicorn": UVICORN,
    "uvicorn with ATOMIC_REQUESTS": UVICORN,
    "uvicorn with sync middleware": UVICORN,
}


class Site:
    def __init__(self, port, process):
        self.port = port
        self.process = process

    def connect(self):
        return closing(HTTPConnection("127.0.0.1", self.port, timeout=stage.PATIENCE))

    def get(self, path):
        with self.connect() as client:
            client.request("GET", path)
            response = client.getresponse()
            return response.status, response.read()

    @contextmanager
    def posting(self, path, attempt, body, headers=None):
        """Sends the request. Leaving the block hangs up."""
        own = {
            "Content-Type": "application/json",
            "Idempotency-Key": attempt.key,
            "X-Attempt": json.dumps(attempt),
        }
        with self.connect() as client:
            client.request("POST", path, body, own | (headers or {}))
            yield client

    def post(self, path, attempt, body, headers=None):
        with self.posting(path, attempt, body, headers) as client:
            response = client.getresponse()
            return response.status, response.headers, response.read()

    def send(self, path, cues="", body=b"{}", headers=None):
        attempt = new_attempt("K", cues)
        return answer_of(attempt, *self.post(path, attempt, body, headers))


@contextmanager
def serve(name, database_url, directory):
    """The server's log and its stage are in ``directory``."""
    environment = os.environ | {
        "DJANGO_SETTINGS_MODULE": "tests.support.concurrency.settings",
        "DATABASE_URL": database_url,
        "PROOF_STAGE": str(directory / "stage"),
        "PROOF_SYNC_MIDDLEWARE": "yes" if "middleware" in name else "",
        "PROOF_ATOMIC_REQUESTS": "yes" if "ATOMIC_REQUESTS" in name else "",
        "MALLOC_ARENA_MAX": "1",  # Or each thread would count what the last one had freed.
    }
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", *COMMANDS[name].format(listener.fileno()).split()]
        options = {"env": environment, "cwd": ROOT, "pass_fds": [listener.fileno()]}
        with Process(command, directory / "log", **options) as process:
            site = Site(listener.getsockname()[1], process)
            listener.close()
            assert site.get("/memory/")[0] == 200, process.output()
            yield site
