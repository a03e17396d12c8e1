"""Measure django-idempotency. benchmarks/README.rst has the method."""

import argparse
import signal
import sys
import time
from contextlib import ExitStack

from benchmarks import report
from benchmarks.contenders import PEERS
from benchmarks.lab import BenchmarkError, Lab, servers
from benchmarks.parts import growth, outbox, peers, storm

# Growth is last, as the disk is busy for a while after it.
PARTS = {"peers": peers, "storm": storm, "outbox": outbox, "growth": growth}
QUICK = "These figures come from a quick run, and are rough.\n"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--quick", action="store_true", help="fewer rounds and rows, for tuning")
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--write", action="store_true", help="put the figures in the docs")
    names = [peer.name for peer in PEERS]
    group.add_argument("--only", nargs="+", choices=names, default=names, help="these peers")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part called {unknown.pop()!r}")
    return args


def run(name: str, args: argparse.Namespace) -> list[list[str]]:
    """Measure one part, print or write its figures, and give its targets."""
    started = time.monotonic()
    with ExitStack() as stack:  # A new server, so that no part inherits another's vacuum.
        lab = Lab(stack)
        findings: report.Findings = PARTS[name].measure(lab, args)
        machine = report.machine(lab)
    print(f"{name} ({time.monotonic() - started:.0f} s)\n\n{findings.blocks[name]}", flush=True)
    if args.write:
        report.write("machine", machine)
        for place, block in findings.blocks.items():
            report.write(place, f"{block}\n{QUICK}" if args.quick else block)
    return findings.targets


def main() -> None:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    targets = []
    try:
        for name in args.parts or PARTS:
            targets += run(name, args)
    except (BenchmarkError, servers.Unavailable) as error:
        sys.exit(f"The benchmark stopped. {error}")
    finally:  # If a part fails or is interrupted, the earlier ones still count.
        if targets:
            print(report.table(["Figure", "Measured", "Target", "Result"], targets))


if __name__ == "__main__":
    main()
