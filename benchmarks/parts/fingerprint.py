"""How the fingerprint's time and memory grow with the body."""

from argparse import Namespace, _ArgumentGroup
from typing import Any

from benchmarks.contenders import US
from benchmarks.lab import Lab


def add_arguments(group: _ArgumentGroup) -> None:
    group.add_argument("--json-kb", type=int, nargs="+", default=[1, 100, 2000], help="body sizes")
    group.add_argument("--upload-mb", type=int, nargs="+", default=[10, 100], help="file sizes")
    group.add_argument("--repeats", type=int, default=9, help="of each size, at the least")


def measure(lab: Lab, args: Namespace) -> dict[str, Any]:
    sizes = {
        "json": [kb * 10**3 for kb in sorted(args.json_kb)],
        "upload": [mb * 10**6 for mb in sorted(args.upload_mb)],
    }
    with lab.worker(US) as worker:
        return {
            kind: [
                worker.call(
                    "fingerprinting.measure",
                    kind=kind,
                    size=size,
                    repeats=max(args.repeats, 10**6 // size),
                )
                for size in sizes[kind]
            ]
            for kind in sizes
        }
