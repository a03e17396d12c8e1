"""PostgreSQL through the ORM path, which must pass the same tests as the hand-written SQL."""

from django_idempotency.databases.postgresql import PostgreSQLTable
from django_idempotency.databases.table import Table


class PortableTable(PostgreSQLTable):
    read = Table.read
    register = Table.register
    lock = Table.lock
    save = Table.save
    delete_expired = Table.delete_expired
