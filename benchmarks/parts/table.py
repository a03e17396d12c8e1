"""First requests and replays, as ratios to the bare view in the same process."""

from argparse import Namespace, _ArgumentGroup
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.contenders import CONTENDERS, US
from benchmarks.figures import ratio
from benchmarks.lab import Lab
from benchmarks.rounds import take_turns


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument(
        "--only",
        nargs="+",
        choices=CONTENDERS,
        default=list(CONTENDERS),
        metavar="NAME",
        help="contenders",
    )
    group.add_argument("--rounds", type=int, default=150, help="turns for each contender")
    group.add_argument("--requests", type=int, default=15, help="of each kind in a turn")
    group.add_argument("--no-key-rounds", type=int, default=2000, help="of 3 requests; 0 skips")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {"rounds": args.rounds, "requests": args.requests, "rows": {}}
    with ExitStack() as stack:
        workers = lab.workers(stack, [CONTENDERS[name] for name in args.only])
        kinds = {
            worker: ["bare", "first", "replay"] if worker.contender.replays else ["bare", "first"]
            for worker in workers
        }
        for worker, times in take_turns(kinds, args.rounds, args.requests).items():
            results["rows"][worker.contender.name] = {
                "versions": worker.call("versions"),
                "seconds": {kind: median(times[kind]) for kind in times},
                **{kind: ratio(times[kind], times["bare"]) for kind in times if kind != "bare"},
            }
        for worker in workers:
            if worker.contender == US and args.no_key_rounds:
                # A difference of 1% needs many more rounds, and shorter ones.
                unkeyed = {worker: ["bare", "control", "no key"]}
                times = take_turns(unkeyed, args.no_key_rounds, 3)[worker]
                results["no key"] = ratio(times["no key"], times["bare"])
                results["control"] = ratio(times["control"], times["bare"])
            worker.verify()
    return results
