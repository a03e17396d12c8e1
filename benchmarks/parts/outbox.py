"""One enqueue beside delay_on_commit, and the relay's rate on a backlog."""

from argparse import Namespace, _ArgumentGroup
from statistics import median
from typing import Any

from benchmarks.contenders import US
from benchmarks.figures import ratio
from benchmarks.lab import BenchmarkError, Lab, servers


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--backlog", type=int, default=100_000, help="messages for the relay")
    group.add_argument("--outbox-rounds", type=int, default=100, help="of nine transactions")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    with servers.redis() as broker, lab.worker(US) as worker:
        worker.call("queueing.connect", url=broker.url)
        rounds = [worker.call("queueing.one_round", count=9) for _ in range(args.outbox_rounds)]
        seconds = worker.call("queueing.relay_backlog", count=args.backlog)
        expected = args.backlog + 2 * 10 * args.outbox_rounds
        if (queued := worker.call("queueing.queued")) != expected:
            raise BenchmarkError(f"Redis has {queued} messages, not {expected}.")
    times = {way: [each[way] for each in rounds] for way in rounds[0]}
    return {
        "seconds": {way: median(each) for way, each in times.items()},
        "ratio": ratio(times["enqueue"], times["delay_on_commit"]),
        "backlog": args.backlog,
        "rate": args.backlog / seconds,
    }
