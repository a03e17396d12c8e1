"""Figures as reStructuredText that also reads well in a terminal, and their places in the docs."""

import os
import platform
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.lab import ROOT, BenchmarkError, Lab
from benchmarks.rounds import Ratio


class Findings(NamedTuple):
    blocks: dict[str, str]  # By the name of the markers that each goes between.
    targets: list[list[str]]


def target(figure: str, measured: Ratio | float, relation: str, limit: float) -> list[str]:
    """A row for the table of targets. ``relation`` is "under", "at most" or "at least"."""
    value = measured.median if isinstance(measured, Ratio) else measured
    is_met = {"under": value < limit, "at most": value <= limit, "at least": value >= limit}
    verdict = "met" if is_met[relation] else "MISSED"
    if isinstance(measured, Ratio) and measured.low <= limit <= measured.high:
        verdict += ", within the noise"
    shown = str(measured) if isinstance(measured, Ratio) else f"{measured:.2f}"
    return [figure, shown, f"{relation} {limit:g}", verdict]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, header, rule, *rows, rule]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.1f} ms"


def machine(lab: Lab) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    [(server,)] = lab.sql("postgres", "SHOW server_version")
    libraries = ["Django", "djangorestframework", "psycopg", "Celery"]
    return (
        f"Measured on {model[1] if model else platform.machine()} with {os.cpu_count()} logical "
        f"cores, {platform.system()}, Python {platform.python_version()}, "
        f"PostgreSQL {server.split()[0]},\n"
        f"{', '.join(f'{name} {version(name)}' for name in libraries)}.\n"
    )


def write(name: str, block: str) -> None:
    """Replace what stands between ``.. begin NAME`` and ``.. end NAME``."""
    path = ROOT / ("README.rst" if name == "figures" else "docs/performance.rst")
    place = re.compile(rf"(?<=^\.\. begin {name}\n).*?(?=^\.\. end {name}$)", re.M | re.S)
    text, found = place.subn(lambda _: f"\n{block}\n", path.read_text("utf-8"))
    if found != 1:
        raise BenchmarkError(f"{path} needs the lines '.. begin {name}' and '.. end {name}', once.")
    path.write_text(text, "utf-8")
