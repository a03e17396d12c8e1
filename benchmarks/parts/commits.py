"""First requests when every durable commit takes 1 ms longer, as on a replicated database."""

from argparse import Namespace, _ArgumentGroup
from contextlib import ExitStack
from statistics import median, median_high
from time import perf_counter
from typing import Any

from benchmarks.contenders import SQL_PEERS, US
from benchmarks.figures import ratio
from benchmarks.lab import BenchmarkError, Lab, Worker
from benchmarks.rounds import take_turns

DELAY = 0.001
SERVER = {
    # PostgreSQL sleeps for this many microseconds before it flushes a commit to disk...
    "commit_delay": round(DELAY * 10**6),
    # ...and by default only if five other transactions are open.
    "commit_siblings": 0,
    "track_commit_timestamp": "on",
}
REQUESTS = 7

NEXT_TRANSACTION = "SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint"
# Only a transaction that writes gets an id, but so does each savepoint that writes inside it.
# They share one commit timestamp, so it is the timestamps that are counted.
COMMITS_BETWEEN = """
SELECT count(DISTINCT pg_xact_commit_timestamp(id::text::xid))
FROM generate_series(%s::bigint, %s::bigint - 1) AS id"""


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--commit-rounds", type=int, default=100, help="turns for each contender")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    added = _added_delay(lab)
    # A sleep can overrun, so there is no upper limit. The report gives the measured delay.
    if added < DELAY / 2:
        raise BenchmarkError(f"commit_delay added {added * 1000:.2f} ms, not {DELAY * 1000:g} ms.")
    rows = {}
    with ExitStack() as stack:
        workers = lab.workers(stack, [US, *SQL_PEERS])
        kinds = {worker: ["bare", "first"] for worker in workers}
        for worker, times in take_turns(kinds, args.commit_rounds, REQUESTS).items():
            rows[worker.contender.name] = {
                "seconds": {kind: median(times[kind]) for kind in times},
                "first": ratio(times["first"], times["bare"]),
                "commits": _commits(worker),
            }
            worker.verify()
    return {"added": added, "rounds": args.commit_rounds, "requests": REQUESTS, "rows": rows}


def _added_delay(lab: Lab) -> float:
    """How much longer a commit takes than on a connection that has turned the delay off."""
    with lab.connect("postgres") as delayed, lab.connect("postgres") as prompt:
        prompt.execute("SET commit_delay = 0")
        prompt.execute("CREATE TABLE delay_probe ()")
        times: tuple[list[float], list[float]] = [], []
        for _ in range(300):
            for connection, seconds in zip((delayed, prompt), times, strict=True):
                started = perf_counter()
                connection.execute("INSERT INTO delay_probe DEFAULT VALUES")
                seconds.append(perf_counter() - started)
    return median(times[0]) - median(times[1])


def _commits(worker: Worker) -> int:
    """The writing commits of a first request. A median, as autovacuum commits now and then too."""
    counts: list[int] = []
    with worker.lab.connect(worker.database) as connection:
        for _ in range(15):
            [(before,)] = connection.execute(NEXT_TRANSACTION)
            worker.call("first_requests", count=1)
            [(after,)] = connection.execute(NEXT_TRANSACTION)
            [(count,)] = connection.execute(COMMITS_BETWEEN, [before, after])
            counts.append(count)
    return median_high(counts)
