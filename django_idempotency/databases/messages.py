"""The statements that every task in the outbox costs. The ORM takes longer to build each of them
than the database takes to run it, and would send post_save, from which projects send tasks.
"""

from typing import Any

TABLE = "django_idempotency_outbox"


def insert(connection: Any, row: Any) -> None:
    fields = row._meta.concrete_fields
    columns = ", ".join(connection.ops.quote_name(each.column) for each in fields)
    values = [each.get_db_prep_save(getattr(row, each.name), connection) for each in fields]
    with connection.cursor() as cursor:
        places = ", ".join(["%s"] * len(values))
        cursor.execute(f"INSERT INTO {TABLE} ({columns}) VALUES ({places})", values)


def take(connection: Any, row: Any) -> bool:
    """Delete the row. False if it has gone or is locked, as this does not wait for the relay."""
    params = [row._meta.pk.get_db_prep_value(row.id, connection)]
    unless_locked = f"SELECT id FROM {TABLE} WHERE id = %s FOR UPDATE SKIP LOCKED"
    with connection.cursor() as cursor:
        if connection.vendor == "mysql":  # It cannot delete from a table that a subquery reads.
            cursor.execute(unless_locked, params)
            if not cursor.fetchone():
                return False
        which = f"({unless_locked})" if connection.vendor == "postgresql" else "%s"
        cursor.execute(f"DELETE FROM {TABLE} WHERE id = {which}", params)
        return bool(cursor.rowcount)
