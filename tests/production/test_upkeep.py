from datetime import timedelta
from io import StringIO

import pytest
import time_machine
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_idempotency import upkeep
from django_idempotency.databases import table_for
from django_idempotency.models import IdempotencyKey
from tests.production.test_purge import store
from tests.steps.test_declared_recovery import stranded

pytestmark = [pytest.mark.database_layer, pytest.mark.django_db(databases=["default", "other"])]


def test_with_nothing_due_it_is_silent_and_costs_a_handful_of_queries(caplog):
    store("young")
    with CaptureQueriesContext(connection) as queries:
        call_command("idempotency_upkeep", stdout=(output := StringIO()))
    reads = [each["sql"] for each in queries if not each["sql"].startswith(("SAVEP", "RELEASE"))]
    assert len(reads) <= 7, reads
    assert (output.getvalue(), caplog.text) == ("", "")


def test_a_part_that_fails_does_not_stop_the_others(monkeypatch):
    monkeypatch.setattr(upkeep, "relay", lambda seconds: 1 / 0)
    store("old", retention=60)
    _declared = stranded("checkout", "halfway", recover=lambda operation: "done")
    with time_machine.travel(timedelta(hours=1)), pytest.raises(ZeroDivisionError):
        upkeep.run()
    assert [(key.key, key.state) for key in IdempotencyKey.objects.all()] == [
        ("halfway", "finished")
    ]


def test_a_backlog_of_expired_keys_is_left_for_the_next_run(monkeypatch):
    monkeypatch.setattr(upkeep, "SECONDS", 0)
    monkeypatch.setattr(type(table_for("default")), "purge_batch", 2)
    store(*"abc", retention=60)
    with time_machine.travel(timedelta(hours=1)):
        assert [upkeep.run()["deleted"] for _ in range(3)] == [2, 1, 0]


def test_the_purge_does_not_wait_for_a_handler_which_may_hang():
    def count_keys(operation):
        return IdempotencyKey.objects.count()

    store("old", retention=60)
    function = stranded("checkout", "halfway", recover=count_keys)
    with time_machine.travel(timedelta(hours=1)):
        upkeep.run()
    assert function("halfway") == 1
