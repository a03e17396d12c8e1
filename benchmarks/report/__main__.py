"""Write a run's results into the manual's figures and chart, and the README's paragraph."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.environments import RESULTS, ROOT
from benchmarks.report import chart, summary, tables
from benchmarks.report.text import conditions

README_FIGURES = re.compile(r"(?<=^\.\. begin figures\n).*?(?=^\.\. end figures$)", re.M | re.S)


def figures(results: dict[str, Any]) -> str:
    """One file, in which the page finds each block between its two markers."""
    peers = [CONTENDERS[name] for name in results["table"]["rows"]]
    releases = sorted({peer.requirements[0] for peer in peers if peer.requirements})
    machine = results["table"]["machine"] | {"Peers": ", ".join(f"``{r}``" for r in releases)}
    machine["Conditions"] = conditions(results["table"])
    blocks = {name: section(results[name]) for name, section in tables.SECTIONS.items()}
    blocks["summary"] = summary.paragraph(results["table"])
    blocks["machine"] = "".join(f":{name}: {value}\n" for name, value in machine.items())
    return ".. Written by python -m benchmarks.report. Do not edit.\n" + "".join(
        f"\n.. begin {name}\n\n{block}\n.. end {name}\n" for name, block in blocks.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    parser.add_argument("--readme", type=Path, default=ROOT / "README.rst")
    args = parser.parse_args()
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    if missing := [name for name in tables.SECTIONS if name not in results]:
        parser.error(f"first run: python -m benchmarks --parts {' '.join(missing)}")
    if absent := [name for name in CONTENDERS if name not in results["table"]["rows"]]:
        parser.error(f"the table lacks {', '.join(absent)}: run that part without --only")
    if any(result["machine"] != results["table"]["machine"] for result in results.values()):
        parser.error("the parts were measured on different machines or releases")
    readme, found = README_FIGURES.subn(
        lambda _: f"\n{summary.paragraph(results['table'])}\n", args.readme.read_text("utf-8")
    )
    if found != 1:
        parser.error(f"{args.readme} needs the lines '.. begin figures' and '.. end figures', once")
    args.readme.write_text(readme, encoding="utf-8")
    (args.docs / "performance-figures.inc").write_text(figures(results), encoding="utf-8")
    (args.docs / "performance.svg").write_text(chart.svg(results["table"]), encoding="utf-8")


if __name__ == "__main__":
    main()
