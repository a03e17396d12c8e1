"""What the database holds, as any process with a connection can ask."""

from datetime import timedelta

from django.core.management import call_command
from django.db import connection, transaction
from django.utils import timezone

from django_idempotency.models import IdempotencyKey
from tests.support.concurrency.entrances import RAN, RESUMABLE, send
from tests.support.drivers import driver
from tests.testapp.models import Payment


def effects(key="K"):
    """The key's committed rows as (part, ticket), in the order in which they were written."""
    rows = Payment.objects.filter(reference__startswith=f"{key} ").order_by("id")
    return [(row.reference.removeprefix(f"{key} "), row.amount) for row in rows]


def parts(key="K"):
    return [part for part, _ in effects(key)]


def parts_of_one_run(entrance):
    return ["order", "charge", "invoice"] if entrance in RESUMABLE else ["payment"]


def leave_expired(entrance, key="K"):
    """Finish an operation with another payload, forget its effects, and let its key expire."""
    assert send(entrance, key, amount=99).outcome == RAN
    Payment.objects.filter(reference__startswith=f"{key} ").delete()
    IdempotencyKey.objects.filter(key=key).update(expires_at=timezone.now() - timedelta(hours=1))


def await_transactions():
    """Wait for open operations to end: a server takes a moment to notice a closed socket.

    A lock on the whole table is granted once no transaction holds any part of it.
    """
    table = IdempotencyKey._meta.db_table
    if connection.vendor == "postgresql":
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute(f"LOCK TABLE {table} IN EXCLUSIVE MODE")
    elif connection.vendor == "mysql":
        with connection.cursor() as cursor:
            cursor.execute(f"LOCK TABLES {table} WRITE")
            cursor.execute("UNLOCK TABLES")


def migrate():
    for app in ("django_idempotency", "testapp"):
        call_command("migrate", app, verbosity=0)


def clear():
    Payment.objects.all().delete()
    IdempotencyKey.objects.all().delete()


def query(sql, *params):
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return list(cursor.fetchall()) if cursor.description else []


def keeps_a_snapshot():
    """Whether transactions run at REPEATABLE READ or above."""
    if driver() == "mysql-connector":  # Unlike Django's back end, it leaves InnoDB's default.
        return True
    return connection.vendor == "postgresql" and level() != "read committed"


def level():
    with transaction.atomic():
        return query("SHOW transaction_isolation")[0][0]


def use_atomic_requests(is_on):
    connection.settings_dict["ATOMIC_REQUESTS"] = is_on
