"""The database configurations that the suite runs on, and the pytest runs that cover them."""

from collections.abc import Callable
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

from tests.support import servers


@contextmanager
def sqlite():
    yield SimpleNamespace(url="sqlite://:memory:")  # The settings put the test database in a file.


@contextmanager
def behind_pgbouncer():
    with servers.postgresql() as upstream, servers.pgbouncer(upstream) as server:
        yield server


class Run(NamedTuple):
    name: str
    server: Callable
    query: str = ""  # See databases.py.
    arguments: tuple[str, ...] = ("-m", "not single")


def single(name, *arguments):
    return Run(name, sqlite, arguments=("-m", "single", *arguments))


def sample(name, server, *arguments):
    return Run(name, server, arguments=("tests/sample", "--ds=tests.sample.settings", *arguments))


PREPARED = "server_side_binding=true&prepare_threshold=0"
SERIALIZABLE_BY_DEFAULT = "options=-cdefault_transaction_isolation%3Dserializable"
# Long enough to deserve a run of their own.
APART = ["deployment", "docs", "packaging", "proof"]

# Roughly the longest first, so that the last two end together.
RUNS = [
    single("proof", "tests/proof"),
    single("deployment", "tests/deployment"),
    sample("sample-sqlite", sqlite),
    sample("sample-postgresql", servers.postgresql, "-m", "not single"),
    sample("sample-mariadb", servers.mariadb, "-m", "not single"),
    Run("mysql", servers.mysql),
    Run("mariadb", servers.mariadb),
    Run("postgresql", servers.postgresql),
    Run("postgresql-repeatable-read", servers.postgresql, "isolation_level=repeatable_read"),
    Run("postgresql-serializable", servers.postgresql, "isolation_level=serializable"),
    Run("postgresql-default-level", servers.postgresql, SERIALIZABLE_BY_DEFAULT),
    Run("postgresql-pool-prepared", servers.postgresql, f"pool=true&{PREPARED}"),
    # PgBouncer keeps its connections open, so the test database cannot be dropped.
    Run("pgbouncer", behind_pgbouncer, "pgbouncer=true", ("-m", "not single", "--reuse-db")),
    Run("sqlite", sqlite),
    single("docs", "tests/docs"),
    single("packaging", "tests/packaging"),
    single("single", *(f"--ignore=tests/{name}" for name in APART)),
]
