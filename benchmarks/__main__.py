"""Measure django-idempotency against the bare view and its peers. See benchmarks/README.rst."""

import argparse
import json
import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks import machine
from benchmarks.environments import RESULTS
from benchmarks.lab import BenchmarkError, Lab, servers
from benchmarks.parts import commits, fingerprint, outbox, profile, purge, scale, table, throughput
from benchmarks.report import tables, targets, text

PARTS = {
    "table": table,
    "commits": commits,
    "profile": profile,
    "throughput": throughput,
    "fingerprint": fingerprint,
    "outbox": outbox,
    "purge": purge,
    "scale": scale,  # Last, as the disk is busy for a while after it.
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="to run")
    parser.add_argument(
        "--results", type=Path, default=RESULTS, help="each part replaces its own entry in this"
    )
    for name, part in PARTS.items():
        part.add_arguments(parser.add_argument_group(name, part.__doc__))
    return parser.parse_args()


def save(path: Path, name: str, result: dict[str, Any]) -> None:
    results = json.loads(path.read_text()) if path.exists() else {}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results | {name: result}, indent=1) + "\n")


def run(name: str, args: argparse.Namespace) -> dict[str, Any]:
    """Measure one part, and save and print its figures."""
    started = time.monotonic()
    # A server for each part, so that none inherits another's vacuum or checkpoint.
    with ExitStack() as stack:
        lab = Lab(stack, **getattr(PARTS[name], "SERVER", {}))
        context = {"machine": machine.describe(lab), **machine.conditions(lab)}
        result: dict[str, Any] = PARTS[name].measure(lab, args) | context
    save(args.results, name, result)
    print(f"{name} ({time.monotonic() - started:.0f} s; {text.conditions(result)})\n")
    print(tables.SECTIONS[name](result), flush=True)
    if "functions" in result:
        print(tables.functions(result["functions"]), flush=True)
    return result


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    verdicts: list[targets.Verdict] = []
    try:
        for name in args.parts:
            verdicts += targets.check(name, run(name, args))
    finally:  # If a part fails or is interrupted, the earlier ones still count.
        if verdicts:
            print(f"targets\n\n{targets.table(verdicts)}")


if __name__ == "__main__":
    try:
        main()
    except (BenchmarkError, servers.Unavailable) as error:
        sys.exit(f"The benchmark stopped. {error}")
