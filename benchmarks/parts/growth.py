"""A table of a million keys beside a nearly empty one, and the bytes that a key takes."""

from argparse import Namespace

from benchmarks.contenders import US
from benchmarks.lab import Lab, Worker
from benchmarks.report import Findings, target
from benchmarks.rounds import ratio, take_turns

TABLE = US.store
SIZE = f"pg_relation_size('{TABLE}') + pg_indexes_size('{TABLE}')"


def measure(lab: Lab, args: Namespace) -> Findings:
    keys, seconds = (100_000, 2) if args.quick else (1_000_000, 6)
    small, full = workers = [lab.worker(US), lab.worker(US)]
    [(empty,)] = small.sql(f"SELECT {SIZE}")
    # The keys to replay go in before the million, so that no recent use has cached them.
    for worker in workers:
        worker.call("client.one_by_one", kinds=["first"], count=150 * seconds)
    _fill(full, keys)
    before, after = take_turns(workers, ["first", "replay"], count=7, seconds=seconds)
    for worker in workers:
        worker.verify()
    first, replay = (ratio(after[kind], before[kind]) for kind in ("first", "replay"))
    [(few, size, response)] = small.sql(
        f"SELECT count(*), {SIZE} - {empty}, avg(length(result)) FROM {TABLE}"
    )
    figures = (
        f"With {keys:,} keys in the table, a first request takes {first} times as long as with\n"
        f"{few:,}, and a replay {replay}. A key takes {size / few:.0f} bytes of table and "
        f"indexes,\nof which {response:.0f} are this view's stored response.\n"
    )
    targets = [
        target(f"First request, {keys:,} keys over few", first, "at most", 1.2),
        target(f"Replay, {keys:,} keys over few", replay, "at most", 1.2),
    ]
    return Findings({"growth": figures}, targets)


def _fill(worker: Worker, count: int) -> None:
    """Add copies of a real row, under other keys, as if used evenly over six days."""
    used = f"now() - interval '6 days' * (1 - n / {count}::float)"
    varied = {
        "id": "md5('id' || n)::uuid",
        "key": "md5('key' || n)::uuid::text",
        "scope_digest": "md5('scope' || n % 10000)::uuid",
        "created_at": used,
        "completed_at": used,
        "expires_at": f"{used} + interval '7 days'",
    }
    columns = worker.sql(f"SELECT json_object_keys(to_json(k)) FROM (TABLE {TABLE} LIMIT 1) k")
    values = ", ".join(varied.get(name, f"sample.{name}") for (name,) in columns)
    # Building an index afterwards is many times faster than keeping it up.
    indexes = worker.sql(
        f"SELECT indexname, indexdef FROM pg_indexes WHERE tablename = '{TABLE}' "
        f"AND indexname <> '{TABLE}_pkey'"
    )
    statements = [
        f"ALTER TABLE {TABLE} DROP CONSTRAINT {TABLE}_pkey",
        *(f"DROP INDEX {name}" for name, _ in indexes),
        f"INSERT INTO {TABLE} SELECT {values} "
        f"FROM (TABLE {TABLE} LIMIT 1) sample, generate_series(1, {count}) n",
        f"ALTER TABLE {TABLE} ADD PRIMARY KEY (id)",
        *(definition for _, definition in indexes),
        f"VACUUM ANALYZE {TABLE}",
        "CHECKPOINT",
    ]
    for statement in statements:
        worker.sql(statement)
