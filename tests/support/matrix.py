"""The runs that make up the suite: a database set-up each, and the tests that it takes.

Paths are under tests/. A new test needs no entry here: its directory and its marks place it.
"""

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

# The tests marked "single" in these directories bring their own servers and projects.
APART = ("deployment/", "docs/", "packaging/", "proof/")
EVERYWHERE = ("",)


class Run(NamedTuple):
    name: str
    server: Callable
    query: str = ""  # See databases.py.
    arguments: tuple[str, ...] = ()  # For pytest.
    # Where it takes the tests from that are not marked "single", and what it leaves out of those.
    # The exhaustive run takes them all.
    paths: tuple[str, ...] = EVERYWHERE
    without: tuple[str, ...] = ()
    # The same for the tests that are marked "single".
    singles: tuple[str, ...] = ()
    without_singles: tuple[str, ...] = ()

    @property
    def vendor(self):
        return VENDORS[getattr(self.server, "func", self.server)]

    @property
    def driver(self):
        return dict(parse_qsl(self.query)).get("driver", DEFAULTS[self.vendor])

    def takes(self, path, is_single, is_exhaustive):
        if is_single:
            return path.startswith(self.singles) and not path.startswith(self.without_singles)
        if is_exhaustive:
            return bool(self.paths)
        return path.startswith(self.paths) and not path.startswith(self.without)


def whole(name, server):
    return Run(name, server, singles=EVERYWHERE, without_singles=APART)


def apart(name):
    return Run(name, sqlite, paths=(), singles=(f"{name}/",))


def variant(name, server, query, *, without, arguments=()):
    """Another way to configure or reach a database, for the tests that are close to it."""
    paths = ("core/", "databases/", "proof/", "test_functions.py", "test_golden.py")
    return Run(name, server, query, arguments, paths, without)


def sample(name, server, singles=("sample/",)):
    arguments = ("tests/sample", "--ds=tests.sample.settings")
    return Run(name, server, arguments=arguments, paths=("sample/",), singles=singles)


PREPARED = "server_side_binding=true&prepare_threshold=0"
SERIALIZABLE_BY_DEFAULT = "options=-cdefault_transaction_isolation%3Dserializable"

# Slow files, by what they have to show. A variant leaves out those that it has no bearing on.
CROWDS = ("proof/test_races.py",)
HISTORIES = ("core/test_model_based.py", "proof/test_last_release.py")
KILLS = ("proof/test_backfill.py", "proof/test_crashes.py", "proof/test_outbox_crashes.py")
ORDERS = ("proof/test_interleavings.py", "proof/test_recovery_races.py", "proof/test_waiting.py")
POOL = ("proof/test_pool.py",)
VALUES = ("core/test_values.py", "test_golden.py")

# Roughly the longest first, so that the last ones end together.
RUNS = [
    whole("postgresql", servers.postgresql),
    Run("mysql", servers.mysql),
    apart("proof"),
    apart("deployment"),
    whole("sqlite", sqlite),
    sample("sample-postgresql", servers.postgresql),
    sample("sample-sqlite", sqlite, singles=()),  # The browser and the worker need only one.
    Run("mariadb", servers.mariadb),
    apart("docs"),
    apart("packaging"),
    # Isolation levels decide who wins a race, and whether unrelated keys abort each other.
    variant(
        "postgresql-serializable",
        servers.postgresql,
        "isolation_level=serializable",
        without=HISTORIES + KILLS + POOL + VALUES,
    ),
    variant(
        "postgresql-default-level",
        servers.postgresql,
        SERIALIZABLE_BY_DEFAULT,
        without=("core/", "test_functions.py", *CROWDS, *HISTORIES, *KILLS, *POOL, *VALUES),
    ),
    variant(
        "postgresql-repeatable-read",
        servers.postgresql,
        "isolation_level=repeatable_read",
        without=CROWDS + HISTORIES + KILLS + POOL + VALUES,
    ),
    # PgBouncer hands a session from one client to the next, and stands between a killed worker and
    # its locks. It keeps its connections open, so the test database cannot be dropped.
    variant(
        "pgbouncer",
        behind_pgbouncer,
        "pgbouncer=true",
        without=HISTORIES + POOL + VALUES,
        arguments=("--reuse-db",),
    ),
    # Server-side binding and drivers change how values travel and how errors are reported.
    variant(
        "postgresql-pool-prepared",
        servers.postgresql,
        f"pool=true&{PREPARED}",
        without=CROWDS + HISTORIES + KILLS + ORDERS,
    ),
    variant("psycopg2", servers.postgresql, "driver=psycopg2", without=CROWDS + HISTORIES + KILLS),
    variant(
        "pymysql",
        partial(servers.mariadb, needs_mysqlclient=False),
        "driver=pymysql",
        without=CROWDS + HISTORIES + KILLS,
    ),
    variant(
        "mysql-connector",
        partial(servers.mysql, needs_mysqlclient=False),
        "driver=mysql-connector",
        without=CROWDS + HISTORIES + KILLS + ORDERS,
    ),
    sample("sample-mariadb", servers.mariadb, singles=()),
]
