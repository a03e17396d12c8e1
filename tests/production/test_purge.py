import os
from datetime import timedelta
from io import StringIO

import pytest
import time_machine
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_idempotency import FOREVER, current_operation, once
from django_idempotency.core import purge
from django_idempotency.databases import table_for
from django_idempotency.models import IdempotencyKey
from django_idempotency.tasks import purge_expired_keys

pytestmark = [pytest.mark.database_layer, pytest.mark.django_db(databases=["default", "other"])]


def store(*keys, **options):
    for key in keys:
        once(key="{key}", **options)(lambda key: None)(key)


def keys(alias="default"):
    return sorted(IdempotencyKey.objects.using(alias).values_list("key", flat=True))


def test_the_task_deletes_expired_keys_on_every_database_and_counts_them():
    store("old", retention=60)
    store("older", retention=30, database="other")
    store("young", retention=600)
    store("kept", retention=FOREVER)
    with time_machine.travel(timedelta(seconds=120)):
        assert [purge_expired_keys(), purge_expired_keys()] == [2, 0]
    assert (keys(), keys("other")) == (["kept", "young"], [])
    assert purge_expired_keys.name == "django_idempotency.tasks.purge_expired_keys"


def test_keys_that_expire_at_one_instant_all_go_in_short_batches(monkeypatch):
    monkeypatch.setattr(type(table_for("default")), "purge_batch", 2)
    with time_machine.travel(1_900_000_000, tick=False) as clock:
        store(*"abcde", retention=60)
        clock.shift(60)
        with CaptureQueriesContext(connection) as queries:
            assert purge.purge().deleted == 5
    assert sum("DELETE " in query["sql"] for query in queries) >= 3


def test_a_batch_of_large_results_is_short(monkeypatch):
    monkeypatch.setattr(type(table_for("default")), "purge_bytes", 250_000)
    with time_machine.travel(1_900_000_000, tick=False) as clock:
        for number, size in enumerate([0] * 5 + [75_000] * 7 + [750_000] + [0] * 9):
            once(key="{key}", retention=60)(lambda key, size: os.urandom(size))(number, size)
            clock.shift(1)
        clock.shift(60)
        batches = list(table_for("default").delete_expired(timezone.now()))
    # In base64 the results have 100 kB each, and one has 1 MB.
    assert list(filter(None, batches)) == [5 + 3, 3, 2, 4, 5]


def test_the_command_keeps_and_reports_operations_that_stopped_halfway():
    @once(key="halfway", resumable=True)
    def stop_halfway():
        current_operation().step("first", int)
        raise ConnectionError

    with pytest.raises(ConnectionError):
        stop_halfway()
    store("done")
    with time_machine.travel(timedelta(days=1000)):
        call_command("idempotency_purge", stdout=(output := StringIO()))
    assert "Deleted 1 expired" in output.getvalue()
    assert "Kept 1 unfinished" in output.getvalue()
    assert keys() == ["halfway"]


class NoKeysOnOther:
    def allow_migrate(self, db, app_label, **hints):
        return db != "other"


def test_a_database_that_the_router_keeps_keys_off_is_left_alone(settings):
    store("stray", retention=1, database="other")
    settings.DATABASE_ROUTERS = [NoKeysOnOther()]
    with time_machine.travel(timedelta(days=1)):
        assert purge.purge().deleted == 0
