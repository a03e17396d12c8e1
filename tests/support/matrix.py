"""The jobs that make up the suite. Each is one pytest process, with a server of its own.

A new test or directory needs no entry here: its marks place it. They are in pyproject.toml.
"""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from tests.support import servers
from tests.support.programs import Unavailable, program


class Setup(NamedTuple):
    name: str
    server: Callable
    query: str = ""  # Of the database's URL. See databases.py.
    arguments: tuple[str, ...] = ()  # For pytest.


class Job(NamedTuple):
    setup: Setup
    label: str
    arguments: list[str]  # For pytest.


@contextmanager
def sqlite():
    yield SimpleNamespace(url="sqlite://:memory:")  # The settings put the test database in a file.


@contextmanager
def behind_pgbouncer():
    with servers.postgresql() as upstream, servers.pgbouncer(upstream) as server:
        yield server


POSTGRESQL = Setup("postgresql", servers.postgresql)
MYSQL = Setup("mysql", servers.mysql)
MARIADB = Setup("mariadb", servers.mariadb)
SQLITE = Setup("sqlite", sqlite)
SERVERS = [POSTGRESQL, MYSQL, MARIADB, SQLITE]

# PgBouncer gives each transaction whichever session is free.
NEEDS_A_SESSION = (
    "tests/steps/test_effects.py::test_a_setting_for_the_session_outlasts_the_views_own_block"
)

# Other ways to configure or reach them.
VARIANTS = [
    Setup("serializable", servers.postgresql, "isolation_level=serializable"),
    Setup("repeatable-read", servers.postgresql, "isolation_level=repeatable_read"),
    Setup(
        "serializable-session",  # Django does not know the level.
        servers.postgresql,
        "options=-cdefault_transaction_isolation%3Dserializable",
    ),
    # PgBouncer keeps its connections open, so the test database cannot be dropped.
    Setup(
        "pgbouncer",
        behind_pgbouncer,
        "pgbouncer=true",
        ("--reuse-db", f"--deselect={NEEDS_A_SESSION}"),
    ),
    Setup(
        "pool-prepared",
        servers.postgresql,
        "pool=true&server_side_binding=true&prepare_threshold=0",
    ),
    Setup("psycopg2", servers.postgresql, "driver=psycopg2"),
    Setup("pymysql", partial(servers.mariadb, needs_mysqlclient=False), "driver=pymysql"),
    Setup(
        "mysql-connector",
        partial(servers.mysql, needs_mysqlclient=False),
        "driver=mysql-connector",
    ),
]

# The main database's tests are split so that they run side by side, the longest first. A process
# that has imported less is also quicker to fork, which the crash tests do hundreds of times.
PARTS = [
    ["guarantees"],
    ["views"],
    ["outbox", "tasks"],
    ["docs", "packaging"],
    ["databases", "functions", "steps"],
]
SAMPLE = ["tests/sample", "--ds=tests.sample.settings"]
# The topics on which a driver or an isolation level has a bearing.
NEAR_THE_DATABASE = [
    "databases",
    "functions",
    "guarantees",
    "outbox/test_crashes.py",
    "outbox/test_outbox.py",
    "production",
    "steps",
    "upgrading",
    "views/test_refusals.py",
    "views/test_waiting.py",
]


def paths(topics):
    return [f"tests/{topic}" for topic in topics]


def main_setup():
    try:
        program("initdb")
    except Unavailable:
        return SQLITE
    return POSTGRESQL


def jobs(is_all):
    main = main_setup()
    others = [setup for setup in SERVERS if setup != main]

    yield Job(main, "sample", SAMPLE)
    yield Job(main, "other topics", [f"--ignore={path}" for part in PARTS for path in paths(part)])
    for part in PARTS:
        yield Job(main, ", ".join(part), paths(part))

    if not is_all:
        for setup in others:
            yield Job(setup, "database layer", ["-m", "database_layer or only_elsewhere"])
        return

    on_a_server = ["-m", "database_layer or only_elsewhere or (uses_database and not slow)"]
    for setup in others:
        yield Job(setup, "what uses the database", on_a_server)
    on_a_variant = ["-m", "(database_layer or uses_database) and not slow"]
    for setup in VARIANTS:
        arguments = [*on_a_variant, *paths(NEAR_THE_DATABASE)]
        # Kills and crowds are costly, so only the set-ups that bear most on them repeat them.
        if setup.name not in ("pgbouncer", "serializable"):
            arguments += ["-k", "not kill and not test_races.py and not test_model_based.py"]
        yield Job(setup, "near the database", arguments)
    for setup in others:
        if setup != MYSQL:
            yield Job(setup, "sample", [*on_a_server, *SAMPLE])
