"""Where our first request and replay spend their time: statements, commits and Python."""

from argparse import Namespace, _ArgumentGroup
from typing import Any

from benchmarks.contenders import US
from benchmarks.lab import Lab
from benchmarks.rounds import WARM_UP

KINDS = ["bare", "first", "no savepoint", "replay"]


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--profiled", type=int, default=400, help="requests of each kind")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    count = max(args.profiled, 10)
    with lab.worker(US) as worker:
        worker.call("run", kinds=KINDS, count=WARM_UP)
        steps = worker.call("profiling.steps", kinds=KINDS, count=count)
        functions = {
            kind: worker.call("profiling.functions", kind=kind, count=count)
            for kind in ("first", "replay")
        }
        worker.verify()
    return {"steps": steps, "functions": functions}
