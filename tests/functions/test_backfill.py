"""A loop of ``once`` calls that is killed halfway and run again."""

import os
from contextlib import nullcontext
from functools import partial
from itertools import product

import pytest
from django.db import OperationalError, transaction

from django_idempotency import once
from tests.support import servers
from tests.support.concurrency import books
from tests.support.concurrency.marks import commits, staged
from tests.support.concurrency.workers import Died, die
from tests.testapp.models import Payment

pytestmark = staged

SERVERS = {
    "postgresql": partial(servers.postgresql, max_connections=100),
    "mariadb": servers.mariadb,
}

# More keys in one transaction than PostgreSQL's default lock table has room for.
# FULL_BACKFILL=1 takes several minutes.
LARGE = [("postgresql", True, 16_000)]
if os.environ.get("FULL_BACKFILL"):
    LARGE = list(product(["postgresql", "mariadb", "sqlite"], [False, True], [50_000]))


@once(key="backfill:{item}", ignore_args=["is_fatal"])
def book(item, is_fatal):
    payment = Payment.objects.create(amount=item)
    if is_fatal:
        die()
    return payment.pk


def backfill(size, is_atomic, fatal_item=None):
    with transaction.atomic() if is_atomic else nullcontext():
        return [book(item, item == fatal_item) for item in range(size)]


def booked():
    books.await_transactions()
    return list(Payment.objects.order_by("amount").values_list("amount", "pk"))


def kill_halfway_and_run_again(fork, size, is_atomic, url=None):
    patience = 45 + size / 50
    with pytest.raises(Died):
        fork(url).start(backfill, size, is_atomic, size // 2).result(patience)
    survivor = fork(url)
    left = survivor.start(booked).result(patience)

    results = survivor.start(backfill, size, is_atomic).result(patience)

    assert len(left) == (0 if is_atomic else size // 2)
    assert survivor.call(booked) == list(enumerate(results))
    assert left == list(enumerate(results))[: len(left)]


@commits
@pytest.mark.parametrize("is_atomic", [False, True], ids=["a transaction each", "one transaction"])
def test_a_backfill_that_is_killed_halfway_and_run_again_books_each_item_once(fork, is_atomic):
    kill_halfway_and_run_again(fork, 100, is_atomic)


def has_room_for_advisory_locks(size):
    try:
        books.query("SELECT pg_advisory_xact_lock(n) FROM generate_series(1, %s) n", size)
    except OperationalError as error:
        if "out of shared memory" not in str(error):
            raise
        return False
    return True


@pytest.mark.slow
def test_a_transaction_may_hold_more_keys_than_postgresqls_lock_table_has_room_for(fork):
    size = 1500
    with servers.postgresql(max_connections=10, max_locks_per_transaction=10) as server:
        worker = fork(server.url)
        worker.call(books.migrate)
        assert not worker.call(has_room_for_advisory_locks, size)

        kill_halfway_and_run_again(fork, size, True, server.url)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("vendor", "is_atomic", "size"), LARGE)
def test_a_large_backfill_books_each_item_once(fork, tmp_path, vendor, is_atomic, size):
    with nullcontext() if vendor == "sqlite" else SERVERS[vendor]() as server:
        url = server.url if server else f"sqlite:///{tmp_path}/db?init_command=PRAGMA synchronous=0"
        fork(url).call(books.migrate)
        kill_halfway_and_run_again(fork, size, is_atomic, url)
