"""The purge among live requests, and beside another purge."""

import signal
from datetime import timedelta
from functools import partial
from uuid import uuid4

import factory
import pytest
from django.db import transaction
from django.utils import timezone

from django_idempotency.core import purge as purging
from django_idempotency.databases import table_for
from django_idempotency.models import IdempotencyKey
from tests.support import servers
from tests.support.concurrency import books, stage
from tests.support.concurrency.entrances import IN_FLIGHT, RAN, REPLAYED, send
from tests.support.concurrency.marks import purges, row_locks, staged

pytestmark = [staged, purges]


class ExpiredKeyFactory(factory.django.DjangoModelFactory):
    class Meta:
        model = IdempotencyKey

    id = scope_digest = factory.LazyFunction(uuid4)
    key = factory.Sequence("old-{}".format)
    created_at = completed_at = expires_at = factory.Sequence(
        lambda number: timezone.now() - timedelta(days=1, seconds=number)
    )


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, configure):
    configure()
    monkeypatch.setattr(type(table_for("default")), "purge_batch", 10)


def leave_expired_keys(count):
    IdempotencyKey.objects.bulk_create(ExpiredKeyFactory.build_batch(count))


def test_two_purges_at_once_delete_each_expired_key_once_and_no_other(crowd):
    leave_expired_keys(400)
    send("view")

    reports = crowd([purging.purge] * 2, processes=2).results()

    assert sum(report.deleted for report in reports) == 400
    assert [row.key for row in IdempotencyKey.objects.all()] == ["K"]


def delete_a_key_after_the_purge_has_begun():
    table = IdempotencyKey._meta.db_table
    waiting = "SELECT 1 FROM pg_locks WHERE relation = %s::regclass AND NOT granted"
    with transaction.atomic():
        books.query(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
        IdempotencyKey.objects.first().delete()
        stage.mark("locked")
        stage.wait_until(lambda: books.query(waiting, table), "the purge")


@pytest.mark.vendors("postgresql")
def test_a_row_that_goes_in_mid_batch_does_not_cost_the_purge_its_batch(fork, monkeypatch):
    monkeypatch.setattr(purging, "MAX_LOST_RACES", 1)
    leave_expired_keys(5)
    fork().start(delete_a_key_after_the_purge_has_begun)
    stage.wait("locked")

    assert fork().call(purging.purge).deleted == 4


@row_locks
@pytest.mark.usefixtures("atomic")
def test_the_purge_passes_over_an_expired_key_that_is_running_again(fork):
    books.leave_expired("view")
    leave_expired_keys(25)
    running = fork().start(send, "view", cues="hold")
    stage.wait("gate")

    assert fork().call(purging.purge).deleted == 25

    assert fork().call(send, "view").outcome == IN_FLIGHT
    stage.release()
    first = running.result()
    assert send("view") == first._replace(outcome=REPLAYED)
    assert books.effects() == [("payment", first.ticket)]


def test_a_server_whose_innodb_is_read_only_is_taken_for_a_replica(fork):
    with servers.mariadb() as server:
        with fork(server.url) as writer:
            writer.call(books.migrate)
            writer.call(leave_expired_keys, 1)
        server.process.stop(signal.SIGTERM)
        server.log.unlink()
        server.start(*server.command, "--innodb-read-only")
        reader = fork(server.url)

        assert reader.call(books.query, "SELECT @@read_only") == [(0,)]
        assert reader.call(purging.purge).deleted == 0


def purge_until_the_requests_end(clients):
    def have_ended():
        purging.purge()
        return stage.count("answered") == clients

    stage.wait_until(have_ended, "the requests")


def send_each(keys):
    answers = []

    def is_answered(key):
        answers.append(send("view", key))
        return answers[-1].outcome != IN_FLIGHT

    for key in keys:
        stage.wait_until(partial(is_answered, key), "an answer")
    return answers


@pytest.mark.usefixtures("atomic")
def test_expired_keys_that_are_used_again_during_the_purge_run_once_and_are_kept(crowd):
    keys = [f"K{number}" for number in range(12)]
    for key in keys:
        books.leave_expired("view", key)
    leave_expired_keys(100)
    clients = [partial(send_each, keys), partial(send_each, keys[::-1])]

    *batches, _ = crowd([*clients, partial(purge_until_the_requests_end, 2)], 3).results()

    answers = [answer for batch in batches for answer in batch]
    for answer in answers:
        assert answer.outcome in (RAN, REPLAYED, IN_FLIGHT), answer.error
    for key in keys:
        ((_, ticket),) = books.effects(key)
        assert send("view", key) == (REPLAYED, ticket, "")
    assert sorted(IdempotencyKey.objects.values_list("key", flat=True)) == sorted(keys)
