"""First requests and replays, as ratios to the bare view in the same process."""

from argparse import Namespace, _ArgumentGroup
from contextlib import ExitStack
from statistics import median
from typing import Any

from benchmarks.contenders import CONTENDERS, US, Contender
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
    group.add_argument("--rounds", type=int, default=120, help="turns for each contender")
    group.add_argument("--requests", type=int, default=9, help="of each kind in a turn")
    group.add_argument("--no-key-rounds", type=int, default=2000, help="of 3 requests; 0 skips")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    results: dict[str, Any] = {"rounds": args.rounds, "requests": args.requests, "rows": {}}
    with ExitStack() as stack:
        workers = lab.workers(stack, [CONTENDERS[name] for name in args.only])
        kinds = {worker: _kinds(worker.contender) for worker in workers}
        for worker, times in take_turns(kinds, args.rounds, args.requests).items():
            row = results["rows"][worker.contender.name] = {
                "versions": worker.call("versions"),
                "seconds": {kind: median(times[kind]) for kind in times},
                "first": ratio(times["first"], times["bare"]),
                "no savepoint": ratio(
                    times["no savepoint"], times.get("bare, no savepoint", times["bare"])
                ),
            }
            if worker.contender.replays:
                row["replay"] = ratio(times["replay"], times["bare"])
        for worker in workers:
            if worker.contender == US and args.no_key_rounds:
                # A difference of 1% needs many more rounds, and shorter ones.
                unkeyed = {worker: ["bare", "control", "no key"]}
                times = take_turns(unkeyed, args.no_key_rounds, 3)[worker]
                results["no key"] = ratio(times["no key"], times["bare"])
                results["control"] = ratio(times["control"], times["bare"])
            worker.verify()
    return results


def _kinds(contender: Contender) -> list[str]:
    kinds = ["bare", "first", "no savepoint"]
    if contender.replays:
        kinds.append("replay")
    if contender.database.get("ATOMIC_REQUESTS"):
        # Here the bare view has a savepoint too. Dropping it on one side would flatter the ratio.
        kinds.append("bare, no savepoint")
    return kinds
