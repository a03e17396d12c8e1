"""Taking turns, so that whatever the machine does to one contender it does to all."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from benchmarks.lab import Worker

FEWEST_ROUNDS = 6  # Fewer have no 95% confidence interval.

Times = dict[str, list[float]]  # For each kind of request, its time in each round.


class Ratio(NamedTuple):
    median: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.median:.2f} [{self.low:.2f}, {self.high:.2f}]"


def ratio(times: Sequence[float], baseline: Sequence[float]) -> Ratio:
    """The median of each round's ratio, and its 95% confidence interval by order statistics."""
    ratios = sorted(each / base for each, base in zip(times, baseline, strict=True))
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
    return Ratio(median(ratios), ratios[outside], ratios[-1 - outside])


def take_turns(
    workers: list[Worker],
    kinds: list[str],
    *,
    count: int,
    seconds: float,
    function: str = "client.one_by_one",
) -> list[Times]:
    """Run rounds for ``seconds``. In each, every worker sends ``count`` requests of each kind."""
    results: dict[Worker, Times] = {worker: defaultdict(list) for worker in workers}
    for worker in workers:  # To warm up.
        worker.call(function, kinds=kinds, count=max(count, 30))
    rounds, deadline = 0, time.monotonic() + seconds
    while rounds < FEWEST_ROUNDS or time.monotonic() < deadline:
        rounds += 1
        for worker in random.sample(workers, len(workers)):
            order = random.sample(kinds, len(kinds))
            for kind, taken in worker.call(function, kinds=order, count=count).items():
                results[worker][kind].append(taken)
    return list(results.values())
