"""The ways in which a project spreads over databases and schemas."""

from django.db import connection


class ReadFromReplica:
    """Silent on migrations, so nothing but the server says that the replica is one."""

    def db_for_read(self, model, **hints):
        return "replica"

    def db_for_write(self, model, **hints):
        return "default"


class LedgerApart:
    apps = ("django_idempotency", "testapp")

    def db_for_write(self, model, **hints):
        return "ledger" if model._meta.app_label in self.apps else None

    db_for_read = db_for_write

    def allow_migrate(self, db, app_label, **hints):
        return (db == "ledger") == (app_label in self.apps)


def database_of(request):
    return request.headers.get("X-Database")


def schema_name():
    return connection.schema_name
