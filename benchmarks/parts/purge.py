"""The purge against one bare DELETE, its memory, and what it does to live requests."""

from argparse import Namespace, _ArgumentGroup
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.contenders import US
from benchmarks.figures import p99, ratio
from benchmarks.filling import TABLE, fill
from benchmarks.lab import BenchmarkError, Lab, Worker
from benchmarks.rounds import WARM_UP

EXPIRED = f"FROM {TABLE} WHERE expires_at <= now()"


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--expired", type=int, default=1_000_000, help="keys to purge")
    group.add_argument("--purge-rounds", type=int, default=3, help="each on fresh copies")
    group.add_argument("--quiet-requests", type=int, default=1000, help="before each purge")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    count, memory = args.expired, []
    deletes, purges = [], []
    quiet: list[float] = []
    busy: list[float] = []
    with _template(lab, count // 10) as template, _copy_to_purge(lab, template) as worker:
        memory.append(worker.call("purging.peak_memory"))
    with _template(lab, count) as template:
        with _copy_to_purge(lab, template) as worker:
            memory.append(worker.call("purging.peak_memory"))
        for _ in range(args.purge_rounds):
            with _copy_to_purge(lab, template) as worker:
                deletes.append(_bare_delete(worker, count))
            with _copy_to_purge(lab, template) as worker:
                purges.append(worker.call("purging.timed"))
            with _copy_to_purge(lab, template) as worker:
                before, during = _live(worker, args.quiet_requests)
                quiet += before
                busy += during
    return {
        "keys": count,
        "rounds": args.purge_rounds,
        "delete": median(deletes),
        "purge": median(purges),
        "ratio": ratio(purges, deletes),
        "memory": memory,
        "quiet": {"p99": p99(quiet), "requests": len(quiet)},
        "busy": {"p99": p99(busy), "requests": len(busy)},
    }


@contextmanager
def _template(lab: Lab, count: int) -> Iterator[str]:
    with lab.worker(US) as worker:
        worker.call("run", kinds=["first"], count=1)
        fill(worker, count, expired=True)
        worker.call("disconnect")  # A database in use cannot be copied.
        yield worker.database


@contextmanager
def _copy_to_purge(lab: Lab, template: str) -> Iterator[Worker]:
    """A fresh copy of the expired keys. By the end, they must all be gone."""
    with lab.worker(US, template) as worker:
        yield worker
        if left := worker.value(f"SELECT count(*) {EXPIRED}"):
            raise BenchmarkError(f"{left} expired keys were not deleted.")


def _bare_delete(worker: Worker, count: int) -> float:
    worker.call("versions")  # Its start-up must not compete with the statement.
    with worker.lab.connect(worker.database) as connection:
        started = perf_counter()
        deleted = connection.execute(f"DELETE {EXPIRED}").rowcount
        seconds = perf_counter() - started
    if deleted != count:
        raise BenchmarkError(f"The table had {deleted} expired keys, not {count}.")
    return seconds


def _live(worker: Worker, requests: int) -> tuple[list[float], list[float]]:
    """The times of first requests, back to back, before a purge and for as long as it runs."""
    worker.call("run", kinds=["first"], count=WARM_UP)
    with ThreadPoolExecutor(1) as pool, worker.another() as purger:
        purger.call("versions")
        before = worker.call("first_requests", count=requests)
        during: list[float] = []
        purging = pool.submit(purger.call, "purging.timed")
        while not (during and purging.done()):
            during += worker.call("first_requests", count=10)
        purging.result()
    return before, during
