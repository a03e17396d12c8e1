"""How many statements a request costs, and what they leave behind on the connection."""

import pytest
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from django_idempotency import idempotent, once
from django_idempotency.databases import postgresql, table_for
from django_idempotency.databases.statements import is_write
from django_idempotency.databases.table import Table
from tests.testapp.fixtures import COMMITS
from tests.testapp.views import pay

TRANSACTION_CONTROL = ("BEGIN", "COMMIT", "SAVEPOINT", "RELEASE", "ROLLBACK")


def statements_of(send):
    with CaptureQueriesContext(connection) as queries:
        send()
    return [query["sql"] for query in queries if "testapp_payment" not in query["sql"]]


def ours(send):
    return [sql for sql in statements_of(send) if not sql.startswith(TRANSACTION_CONTROL)]


def test_a_first_request_a_replay_and_no_key_cost_a_fixed_number_of_statements(serve, mode):
    table, api = table_for("default"), serve(idempotent(pay))
    if connection.vendor == "mysql":
        expected = 4 if connection.mysql_is_mariadb else 6  # MySQL sets and restores a timeout.
    elif type(table).lock is Table.lock:
        expected = 4
    elif table.serializable and mode != "autocommit":
        expected = 2
    else:
        expected = 3
    if connection.vendor == "sqlite" and mode == "atomic_requests":
        connection.transaction_mode = "IMMEDIATE"
    first = ours(api.send)
    assert len(first) == expected
    lock = "DO UPDATE SET kind" if table.serializable else "FOR UPDATE SKIP LOCKED"
    assert any(lock in sql for sql in first) == (connection.vendor != "sqlite")
    assert len(ours(api.send)) == 1
    assert ours(lambda: api.send(key=None)) == []


@COMMITS
@pytest.mark.vendors("postgresql")
def test_the_first_request_of_a_process_counts_as_many_queries_as_the_next(serve):
    api = serve(idempotent(pay))
    postgresql._default_levels.clear()
    vars(table_for("default")).pop("serializable", None)

    assert len(ours(lambda: api.send(key="first"))) == len(ours(lambda: api.send(key="next")))


@COMMITS
def test_a_replay_opens_no_transaction_and_takes_no_lock(serve):
    api = serve(idempotent(pay))
    api.send()
    (statement,) = statements_of(api.send)
    assert "FOR UPDATE" not in statement


@COMMITS
@pytest.mark.vendors("postgresql", "mysql")
def test_the_callers_lock_timeout_holds_during_the_work_and_after_it():
    def timeout():
        with connection.cursor() as cursor:
            cursor.execute(show)
            return cursor.fetchone()[0]

    change, show, expected = {
        "postgresql": ("SET LOCAL lock_timeout = '7s'", "SHOW lock_timeout", "7s"),
        "mysql": ("SET innodb_lock_wait_timeout = 7", "SELECT @@innodb_lock_wait_timeout", 7),
    }[connection.vendor]
    with transaction.atomic():
        with connection.cursor() as cursor:
            cursor.execute(change)
        assert [once(key="k")(timeout)(), timeout()] == [expected, expected]
    connection.close()


@pytest.mark.single
@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT 1 FOR UPDATE", False),
        (" /* INSERT */ -- DELETE\n (select 1) union (select 2)", False),
        ("WITH a AS (SELECT updated FROM t FOR NO KEY UPDATE OF t) SELECT 1", False),
        ('RELEASE SAVEPOINT "s1"', False),
        ("WITH a AS (update t SET x = 1) SELECT 1", True),
        ("insert into t values (1)", True),
        ("CALL book()", True),
        ("set statement max_statement_time = 1 for update t SET x = 1", True),
        ("SET STATEMENT max_statement_time = 1 FOR SELECT 1 FOR UPDATE", False),
    ],
)
def test_writes_are_told_from_reads(sql, expected):
    assert is_write(sql) == expected
