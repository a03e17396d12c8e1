"""Taking turns, so that whatever the machine does to one contender it does to all."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from benchmarks.lab import Worker

WARM_UP = 100

# For each kind of request, its median time in each round.
Rounds = dict[str, list[float]]


def take_turns(
    kinds: Mapping[Worker, Sequence[str]], rounds: int, requests: int
) -> dict[Worker, Rounds]:
    shuffled = random.Random(0).sample
    results: dict[Worker, Rounds] = {worker: defaultdict(list) for worker in kinds}
    for worker in kinds:
        worker.call("run", kinds=kinds[worker], count=WARM_UP)
        if "replay" in kinds[worker]:  # Its turn may come before that of the first requests.
            worker.call("run", kinds=["first"], count=requests)
    for _ in range(rounds):
        for worker in shuffled(list(kinds), len(kinds)):
            order = shuffled(kinds[worker], len(kinds[worker]))
            for kind, times in worker.call("run", kinds=order, count=requests).items():
                results[worker][kind].append(median(times))
    return results
