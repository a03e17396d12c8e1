from contextlib import closing

import pytest
from django.core.management import call_command
from django.db import connection

from tests.support.processes import wait_until

INSERT = """
INSERT INTO django_idempotency_key
  (id, scope_digest, namespace, kind, scope, key, endpoint, steps, created_at)
VALUES (gen_random_uuid(), gen_random_uuid(), '', 'request', '', 'key', '', '', now())"""
WAITING = "SELECT FROM pg_locks WHERE NOT granted"
VALID_INDEX = """
SELECT FROM pg_index WHERE indexrelid = to_regclass('idempotency_created_at') AND indisvalid"""


@pytest.mark.django_db(databases="__all__")
def test_no_migration_is_missing(capsys):
    call_command("makemigrations", "django_idempotency", check=True, dry_run=True)

    assert "No changes detected" in capsys.readouterr().out


@pytest.mark.vendors("postgresql")
@pytest.mark.parametrize(("start", "end"), [("0003", "0004"), ("0004", "0003")])
def test_writes_go_on_while_the_index_is_built_or_dropped(postgresql_url, fork, start, end):
    migrator = fork(postgresql_url)
    migrator.call(call_command, "migrate", "django_idempotency", start)
    connect = connection.Database.connect
    with closing(connect(postgresql_url)) as slow, closing(connect(postgresql_url)) as other:
        other.autocommit = True
        count(other, "SET lock_timeout = '5s'")
        count(slow, INSERT)
        migrator.start(call_command, "migrate", "django_idempotency", end)
        wait_until(lambda: count(other, WAITING), "the migration waits for the open transaction")

        assert count(other, INSERT) == 1  # It would time out behind a lock on the whole table.

        slow.commit()
        migrator.result()
        assert count(other, VALID_INDEX) == (end == "0004")


def count(session, statement):
    with session.cursor() as cursor:
        cursor.execute(statement)
        return cursor.rowcount
