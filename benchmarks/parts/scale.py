"""A table of millions of keys against an empty one, and the bytes that a key takes."""

from argparse import Namespace, _ArgumentGroup
from typing import Any

from benchmarks.contenders import US
from benchmarks.figures import ratio
from benchmarks.filling import TABLE, fill
from benchmarks.lab import Lab
from benchmarks.rounds import WARM_UP, take_turns

REQUESTS = 15


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--keys", type=int, default=2_000_000, help="in the full table")
    group.add_argument("--scale-rounds", type=int, default=150, help="turns for each table")
    group.add_argument("--sized-keys", type=int, default=10_000, help="sent to measure bytes")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    return {"size": _size(lab, args.sized_keys), **_speed(lab, args.keys, args.scale_rounds)}


def _size(lab: Lab, keys: int) -> dict[str, float]:
    """As requests leave the table: with the dead versions of rows, and half-full index pages."""
    with lab.worker(US) as worker:
        worker.call("run", kinds=["first"], count=keys - 1)
        worker.verify()
        return {
            "keys": keys,
            "table": worker.value(f"SELECT pg_table_size('{TABLE}')") / keys,
            "indexes": worker.value(f"SELECT pg_indexes_size('{TABLE}')") / keys,
            "response": worker.value(f"SELECT avg(length(result))::float FROM {TABLE}"),
        }


def _speed(lab: Lab, keys: int, rounds: int) -> dict[str, Any]:
    with lab.worker(US) as empty, lab.worker(US) as full:
        # The keys to replay go in before the millions, so that no recent use has cached them.
        replayed = WARM_UP + rounds * (REQUESTS + 1)
        for worker in (empty, full):
            worker.call("run", kinds=["first"], count=replayed)
        fill(full, keys, expired=False)
        kinds = ["first", "replay", "recent replay"]
        times = take_turns(dict.fromkeys([empty, full], kinds), rounds, REQUESTS)
        for worker in (empty, full):
            worker.verify()
        return {
            "keys": keys,
            "bytes": full.value(f"SELECT pg_total_relation_size('{TABLE}')"),
            "empty": empty.stored_keys(),
            **{kind: ratio(times[full][kind], times[empty][kind]) for kind in kinds},
        }
