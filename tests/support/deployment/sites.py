"""The project in project/, seen from outside: its processes, its HTTP answers and its tables."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from uuid import uuid4

import requests
from django.db.utils import ConnectionHandler

from tests.support.databases import database_settings
from tests.support.processes import PATIENCE, Process, free_port

ROOT = Path(__file__).resolve().parents[3]
KEYS = "django_idempotency_key"


class Site:
    def __init__(self, directory, **settings):
        self.directory = directory
        self.databases = settings["DATABASES"]
        self.port = None
        env = {
            "DJANGO_SETTINGS_MODULE": "tests.support.deployment.project.settings",
            "DEPLOYMENT_SETTINGS": json.dumps(settings),
        }
        self.options = {"cwd": ROOT, "env": os.environ | env}

    def manage(self, *arguments, succeeds=True):
        command = [sys.executable, "-m", "django", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, **self.options)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    def start(self, module, *arguments):
        log = self.directory / f"{module}-{uuid4()}.log"
        return Process([sys.executable, "-m", module, *arguments], log, **self.options)

    @contextmanager
    def serving(self):
        self.port = free_port()
        options = [f"--bind=127.0.0.1:{self.port}", "--workers=2", "--preload"]
        options += ["--no-control-socket", f"--timeout={PATIENCE}"]
        with self.start("gunicorn", *options, "django.core.wsgi:get_wsgi_application()") as server:
            server.wait_for("Listening at")
            try:
                yield
            finally:
                print(server.output())

    def request(self, method, path, **options):
        with requests.Session() as session:
            session.trust_env = False  # No proxy.
            url = f"http://127.0.0.1:{self.port}{path}"
            return session.request(method, url, timeout=PATIENCE, **options)

    def post(self, key, headers=(), path="/payments/", **options):
        headers = {"Idempotency-Key": key, **dict(headers)}
        return self.request("POST", path, json={"amount": 100}, headers=headers, **options)

    def column(self, sql, *params, alias="default"):
        """The first column of the result, read on a connection of the test's own."""
        handler = ConnectionHandler({"default": database_settings(self.databases[alias])})
        with closing(handler["default"]) as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return [row[0] for row in cursor.fetchall()]

    def stored_keys(self, alias="default"):
        return sorted(self.column(f"SELECT {KEYS}.key FROM {KEYS}", alias=alias))

    def payments(self, alias="default"):
        return self.column("SELECT id FROM testapp_payment", alias=alias)

    def expire(self, key, alias="default"):
        sql = f"UPDATE {KEYS} SET expires_at = '2000-01-01' WHERE key = %s RETURNING id"
        assert self.column(sql, key, alias=alias)


def assert_replays(first, retry):
    assert first.status_code == retry.status_code == 201
    assert "Idempotent-Replayed" not in first.headers
    assert retry.headers["Idempotent-Replayed"] == "true"
    assert retry.content == first.content
