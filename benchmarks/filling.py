"""Millions of keys in minutes, made in SQL as copies of one that a real request stored."""

from benchmarks.contenders import US
from benchmarks.lab import Worker

TABLE = US.store
SCOPES = 10_000


def fill(worker: Worker, count: int, *, expired: bool) -> None:
    """Add keys that were used evenly over six days, and leave the table vacuumed and on disk."""
    used = f"now() - interval '6 days' * (1 - n / {count}::float)"
    if expired:
        used += " - interval '8 days'"
    varied = {
        "id": "md5('id' || n)::uuid",
        "key": "md5('key' || n)::uuid::text",
        "scope_digest": f"md5('scope' || n % {SCOPES})::uuid",
        "created_at": used,
        "completed_at": used,
        "expires_at": f"{used} + interval '7 days'",
    }
    with worker.lab.connect(worker.database) as connection:
        sample = connection.execute(f"SELECT * FROM {TABLE} LIMIT 0").description or []
        values = ", ".join(varied.get(each.name, f"sample.{each.name}") for each in sample)
        # Building an index afterwards is many times faster than keeping it up.
        indexes = connection.execute(
            "SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid), indisprimary "
            "FROM pg_index WHERE indrelid = %s::regclass",
            [TABLE],
        ).fetchall()
        for name, _, is_primary in indexes:
            connection.execute(
                f"ALTER TABLE {TABLE} DROP CONSTRAINT {name}"
                if is_primary
                else f"DROP INDEX {name}"
            )
        connection.execute("SET work_mem = '512MB'; SET maintenance_work_mem = '1GB'")
        connection.execute(
            f"INSERT INTO {TABLE} SELECT {values} FROM (SELECT * FROM {TABLE} LIMIT 1) AS sample, "
            f"generate_series(1, {count}) AS n"
        )
        for name, definition, is_primary in indexes:
            connection.execute(definition)
            if is_primary:
                connection.execute(f"ALTER TABLE {TABLE} ADD PRIMARY KEY USING INDEX {name}")
        connection.execute(f"VACUUM ANALYZE {TABLE}")
        connection.execute("CHECKPOINT")
