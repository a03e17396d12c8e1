"""Replicas, aliases and shards, on real PostgreSQL servers behind gunicorn."""

import pytest

from tests.support import servers
from tests.support.deployment.sites import Site, assert_replays
from tests.support.processes import wait_until

pytestmark = pytest.mark.usefixtures("own_connections")


ROUTING = "tests.support.deployment.project.routing"
EAST, WEST = {"X-Database": "east"}, {"X-Database": "west"}


@pytest.fixture
def first():
    with servers.postgresql() as server:
        yield server


@pytest.fixture
def second():
    with servers.postgresql() as server:
        yield server


@pytest.fixture
def replicated(first, tmp_path):
    """Reads go to a replica that has the key "old", expired, and will never get another."""
    with servers.postgresql_replica(first) as replica:
        site = Site(
            tmp_path,
            DATABASES={"default": first.url, "replica": replica.url},
            DATABASE_ROUTERS=[f"{ROUTING}.ReadFromReplica"],
        )
        site.manage("migrate")
        with site.serving():
            site.post("old")
            site.expire("old")
            (position,) = site.column("SELECT pg_current_wal_flush_lsn()::text")
            caught_up = "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn"
            wait_until(lambda: site.column(caught_up, position, alias="replica")[0], "the replica")
            site.column("SELECT pg_wal_replay_pause()", alias="replica")
            paused = "SELECT pg_get_wal_replay_pause_state() = 'paused'"
            wait_until(lambda: site.column(paused, alias="replica")[0], "the pause")
            yield site


@pytest.fixture
def sharded(first, second, tmp_path):
    site = Site(
        tmp_path,
        DATABASES={"default": None, "east": first.url, "west": second.url},
        DJANGO_IDEMPOTENCY={"DATABASE": f"{ROUTING}.database_of"},
    )
    for alias in ("east", "west"):
        site.manage("migrate", f"--database={alias}")
    with site.serving():
        yield site


def test_a_replica_that_never_catches_up_lets_no_duplicate_through(replicated):
    assert_replays(replicated.post("new"), replicated.post("new"))

    assert len(replicated.payments()) == 2
    assert replicated.request("GET", "/payments/").json() == {"count": 1}
    assert replicated.stored_keys("replica") == ["old"]


@pytest.mark.slow
def test_the_purge_passes_over_a_replica(replicated):
    assert "Deleted 1 " in replicated.manage("idempotency_purge")

    assert replicated.stored_keys() == []
    assert replicated.stored_keys("replica") == ["old"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "headers"),
    [
        ({"DATABASE_ROUTERS": [f"{ROUTING}.LedgerApart"]}, {}),
        ({"DJANGO_IDEMPOTENCY": {"DATABASE": "ledger"}}, {"X-Database": "ledger"}),
    ],
    ids=["router", "setting"],
)
def test_keys_on_another_alias_share_its_transaction(first, second, tmp_path, settings, headers):
    site = Site(tmp_path, DATABASES={"default": first.url, "ledger": second.url}, **settings)
    site.manage("migrate", "--database=ledger")

    with site.serving():
        assert site.post("key", headers | {"X-Fail": "yes"}).status_code == 500
        assert site.payments("ledger") == []
        assert_replays(site.post("key", headers), site.post("key", headers))

    assert len(site.payments("ledger")) == 1
    site.expire("key", "ledger")
    assert "Deleted 1 " in site.manage("idempotency_purge")
    assert site.stored_keys("ledger") == []


@pytest.mark.slow
def test_each_tenants_key_commits_in_its_own_database_and_is_purged_there(sharded):
    for alias, tenant in [("east", EAST), ("west", WEST)]:
        assert sharded.post("old", tenant | {"X-Fail": "yes"}).status_code == 500
        response = sharded.post("old", tenant)
        assert_replays(response, sharded.post("old", tenant))
        assert response.json()["database"] == alias
        assert sharded.payments(alias) == [response.json()["id"]]
        sharded.post("live", tenant)
        sharded.expire("old", alias)

    assert "Deleted 2 " in sharded.manage("idempotency_purge")

    assert sharded.stored_keys("east") == sharded.stored_keys("west") == ["live"]


@pytest.mark.slow
def test_one_database_down_stops_neither_the_other_tenants_nor_their_purge(sharded, first):
    for alias, tenant in [("east", EAST), ("west", WEST)]:
        sharded.post("old", tenant)
        sharded.expire("old", alias)
    first.stop()

    output = sharded.manage("idempotency_purge", succeeds=False)

    assert "Could not purge the database 'east'" in output
    assert sharded.stored_keys("west") == []
    assert sharded.post("new", EAST).status_code == 500
    assert_replays(sharded.post("new", WEST), sharded.post("new", WEST))

    first.start()
    assert_replays(sharded.post("new", EAST), sharded.post("new", EAST))
    assert "Deleted 1 " in sharded.manage("idempotency_purge")
    assert sharded.stored_keys("east") == ["new"]
