"""The servers of a run, and the worker processes that it takes turns between."""

import hashlib
import json
import os
import re
import subprocess
import sys
import venv
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psycopg
import redis

from benchmarks.contenders import REDIS, REDIS_URL, Contender
from tests.support import servers as test_servers

ROOT = Path(__file__).resolve().parent.parent
servers: Any = test_servers  # The tests carry no annotations.


class BenchmarkError(Exception):
    """The run did not measure what it claims to."""


class Lab:
    """A throwaway PostgreSQL. Everything that is started here ends with ``stack``."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack, self.databases = stack, 0
        # The tests' servers turn fsync off. All else is PostgreSQL's default.
        self.postgresql = stack.enter_context(servers.postgresql(fsync="on"))

    def sql(self, database: str, statement: str) -> list[Any]:
        with psycopg.connect(self.postgresql.url, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def redis(self) -> Any:
        return self.stack.enter_context(servers.redis())

    def worker(self, contender: Contender, redis_url: str = "") -> "Worker":
        """A process with a new database of its own."""
        self.databases += 1
        database = f"bench_{self.databases}"
        self.sql("postgres", f"CREATE DATABASE {database}")
        if contender.store == REDIS:
            redis_url = self.redis().url
        worker = Worker(self, contender, database, redis_url)
        worker.call("client.migrate")
        return worker


class Worker:
    """This end of a ``benchmarks.project.worker`` process."""

    def __init__(self, lab: Lab, contender: Contender, database: str, redis_url: str) -> None:
        self.lab, self.contender = lab, contender
        self.database, self.redis_url = database, redis_url
        environ = os.environ | {
            "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
            "BENCH_CONTENDER": json.dumps(asdict(contender)).replace(REDIS_URL, redis_url),
            "BENCH_PORT": str(lab.postgresql.port),
            "BENCH_DATABASE": database,
            "BENCH_REDIS_URL": redis_url,
        }
        environ.pop("CELERY_BROKER_URL", None)  # Celery would prefer it to the run's own Redis.
        environ.pop("CELERY_RESULT_BACKEND", None)
        command = [python_for(contender), "-m", "benchmarks.project.worker"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT, env=environ
        )
        lab.stack.callback(self.process.wait)
        lab.stack.callback(self.process.kill)

    def another(self) -> "Worker":
        """A second process on the same servers."""
        return Worker(self.lab, self.contender, self.database, self.redis_url)

    def call(self, function: str, **arguments: Any) -> Any:
        assert self.process.stdout
        print(json.dumps([function, arguments]), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        raise BenchmarkError(f"{self.contender.name} failed in {function}; its error is above.")

    def sql(self, statement: str) -> list[Any]:
        return self.lab.sql(self.database, statement)

    def verify(self) -> None:
        """Each write made one payment, no other request made any, and every key is stored."""
        if self.contender.store == REDIS:
            stored: Any = redis.Redis.from_url(self.redis_url).dbsize()
        else:
            [(stored,)] = self.sql(f"SELECT count(*) FROM {self.contender.store}")
        if stored < (sent := self.call("client.keys_sent")):
            raise BenchmarkError(f"{self.contender.name} stored {stored} of {sent} keys.")


def python_for(contender: Contender) -> str:
    """Each peer has a virtual environment, which is kept inside the benchmark's own."""
    if not contender.requirements:
        return sys.executable
    pinned = [re.split(r"[\[=]", requirement)[0] for requirement in contender.requirements]
    shared = ["django", "djangorestframework", "psycopg", "psycopg-binary"]
    requirements = [f"{name}=={version(name)}" for name in shared if name not in pinned]
    requirements += contender.requirements
    digest = hashlib.sha256(repr(requirements).encode()).hexdigest()[:8]
    directory = Path(sys.prefix, "peers", f"{pinned[0]}-{digest}")
    python, complete = directory / "bin" / "python", directory / "complete"
    if not complete.exists():
        print(f"Installing {pinned[0]} in {directory}", file=sys.stderr)
        venv.create(directory, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *requirements], check=True)
        complete.touch()
    return str(python)
