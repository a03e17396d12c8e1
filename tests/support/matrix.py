"""The runs that make up the suite: a database set-up each."""

from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import parse_qsl

from tests.support import servers
from tests.support.drivers import DEFAULTS


@contextmanager
def sqlite():
    yield SimpleNamespace(url="sqlite://:memory:")  # The settings put the test database in a file.


@contextmanager
def behind_pgbouncer():
    with servers.postgresql() as upstream, servers.pgbouncer(upstream) as server:
        yield server


VENDORS = {
    behind_pgbouncer: "postgresql",
    servers.mariadb: "mysql",
    servers.mysql: "mysql",
    servers.postgresql: "postgresql",
    sqlite: "sqlite",
}


class Run(NamedTuple):
    name: str
    server: Callable
    query: str = ""  # See databases.py. A run that has one is a variant.
    arguments: tuple[str, ...] = ()  # For pytest.

    @property
    def vendor(self):
        return VENDORS[getattr(self.server, "func", self.server)]

    @property
    def driver(self):
        return dict(parse_qsl(self.query)).get("driver", DEFAULTS[self.vendor])


SAMPLE = ("tests/sample", "--ds=tests.sample.settings")
PREPARED = "server_side_binding=true&prepare_threshold=0"
SERIALIZABLE_BY_DEFAULT = "options=-cdefault_transaction_isolation%3Dserializable"

RUNS = [
    Run("postgresql", servers.postgresql),
    Run("sample-postgresql", servers.postgresql, arguments=SAMPLE),
    Run("mysql", servers.mysql),
    Run("mariadb", servers.mariadb),
    Run("sqlite", sqlite),
]
# Only with --all.
MORE_RUNS = [
    Run("sample-sqlite", sqlite, arguments=SAMPLE),
    Run("sample-mariadb", servers.mariadb, arguments=SAMPLE),
    Run("postgresql-serializable", servers.postgresql, "isolation_level=serializable"),
    Run("postgresql-default-level", servers.postgresql, SERIALIZABLE_BY_DEFAULT),
    Run("postgresql-repeatable-read", servers.postgresql, "isolation_level=repeatable_read"),
    # PgBouncer keeps its connections open, so the test database cannot be dropped.
    Run("pgbouncer", behind_pgbouncer, "pgbouncer=true", ("--reuse-db",)),
    Run("postgresql-pool-prepared", servers.postgresql, f"pool=true&{PREPARED}"),
    Run("psycopg2", servers.postgresql, "driver=psycopg2"),
    Run("pymysql", partial(servers.mariadb, needs_mysqlclient=False), "driver=pymysql"),
    Run(
        "mysql-connector", partial(servers.mysql, needs_mysqlclient=False), "driver=mysql-connector"
    ),
]
