"""The servers of a run, and the worker processes that it takes turns between."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any

import psycopg
import redis

from benchmarks.contenders import REDIS, Contender
from benchmarks.environments import ROOT, python_for
from tests.support import servers as test_servers

servers: Any = test_servers  # The tests carry no annotations.


class BenchmarkError(Exception):
    """The run did not measure what it claims to."""


class Lab:
    """A throwaway PostgreSQL. Everything that is started here ends with ``stack``."""

    def __init__(self, stack: ExitStack, **settings: object) -> None:
        # The tests' servers turn fsync off. All else is PostgreSQL's default.
        self.postgresql = stack.enter_context(servers.postgresql(fsync="on", **settings))
        self.numbers = count()
        for name in ("fsync", "synchronous_commit", "full_page_writes"):
            if self.value("postgres", f"SHOW {name}") != "on":
                raise BenchmarkError(f"PostgreSQL's {name} is not on.")

    def connect(self, database: str) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.postgresql.url, dbname=database, autocommit=True)

    def value(self, database: str, query: str) -> Any:
        with self.connect(database) as connection:
            cursor = connection.execute(query)
            return cursor.fetchall()[0][0] if cursor.description else None

    @contextmanager
    def worker(self, contender: Contender, template: str = "template1") -> Iterator["Worker"]:
        """A process with a database of its own, which starts as a copy of ``template``."""
        database = f"bench_{next(self.numbers)}"
        self.value("postgres", f"CREATE DATABASE {database} TEMPLATE {template} STRATEGY FILE_COPY")
        with ExitStack() as stack:
            redis_url = stack.enter_context(servers.redis()).url if contender.store == REDIS else ""
            with Worker(self, contender, database, redis_url) as worker:
                yield worker
        self.value("postgres", f"DROP DATABASE {database} WITH (FORCE)")

    def workers(self, stack: ExitStack, contenders: list[Contender]) -> list["Worker"]:
        workers = [stack.enter_context(self.worker(contender)) for contender in contenders]
        builds = {worker.call("versions")["psycopg"] for worker in workers}
        if len(builds) > 1:
            raise BenchmarkError(f"The contenders have different builds of psycopg: {builds}.")
        return workers


class Worker:
    """The driver's end of ``benchmarks.project.worker``."""

    def __init__(self, lab: Lab, contender: Contender, database: str, redis_url: str) -> None:
        self.lab, self.contender = lab, contender
        self.database, self.redis_url = database, redis_url
        self.python = python_for(contender)
        self.environ = os.environ | {
            "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
            "BENCH_CONTENDER": contender.name,
            "BENCH_PORT": str(lab.postgresql.port),
            "BENCH_DATABASE": database,
            "BENCH_REDIS_URL": redis_url,
        }
        self.process = subprocess.Popen(
            [self.python, "-m", "benchmarks.project.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=ROOT,
            env=self.environ,
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self.process.kill()
        self.process.wait()

    def another(self) -> "Worker":
        """A second process on the same database."""
        return Worker(self.lab, self.contender, self.database, self.redis_url)

    def call(self, command: str, **arguments: Any) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps([command, arguments]), file=self.process.stdin, flush=True)
        if answer := self.process.stdout.readline():
            return json.loads(answer)
        raise BenchmarkError(f"{self.contender.name} failed in {command!r}; its error is above.")

    def value(self, query: str) -> Any:
        return self.lab.value(self.database, query)

    def stored_keys(self) -> Any:
        if self.contender.store == REDIS:
            with redis.Redis.from_url(self.redis_url) as client:
                return client.dbsize()
        return self.value(f"SELECT count(*) FROM {self.contender.store}")

    def verify(self) -> None:
        """Seen from outside: a row for each request but the replays, and every key stored."""
        sent, name = self.call("sent"), self.contender.name
        payments = self.value("SELECT count(*) FROM project_payment")
        if payments != sent["writes"]:
            raise BenchmarkError(f"{name} wrote {payments} payments, not {sent['writes']}.")
        if (stored := self.stored_keys()) < sent["keys"]:
            raise BenchmarkError(f"{name} stored {stored} of {sent['keys']} keys.")
