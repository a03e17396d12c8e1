"""The tables that compare the contenders."""

from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.report.text import interval, milliseconds, table

COLUMNS = {"first": "First request", "no savepoint": "With savepoint=False", "replay": "Replay"}
# A run is not to be trusted if its control, the bare view against itself, spreads over more.
NOISE_LIMIT = 0.05


def section(result: dict[str, Any]) -> str:
    rows = [
        [
            CONTENDERS[name].label,
            *(interval(row.get(kind)) for kind in COLUMNS),
            milliseconds(row["seconds"]["bare"]),
            row["versions"]["django"],
        ]
        for name, row in ranked(result)
    ]
    blocks = [table(["Contender", *COLUMNS.values(), "Bare view", "Django"], rows), _rounds(result)]
    if "no key" in result:
        blocks.append(
            f"With no key, the ratio is {interval(result['no key'], 3)}. The control, a second "
            f"copy of the bare view,\nmeasures {interval(result['control'], 3)}.\n"
        )
        if result["control"]["high"] - result["control"]["low"] > NOISE_LIMIT:
            blocks.insert(0, ".. warning:: This run was too short or too noisy to rely on.\n")
    return "\n".join(blocks)


def commits(result: dict[str, Any]) -> str:
    rows = [
        [
            CONTENDERS[name].label,
            interval(row["first"]),
            str(row["commits"]),
            milliseconds(row["seconds"]["bare"]),
        ]
        for name, row in ranked(result)
    ]
    return (
        f"{table(['Contender', 'First request', 'Writing commits', 'Bare view'], rows)}\n"
        f"{_rounds(result)}The delay measured {milliseconds(result['added'])} a commit.\n"
    )


def ranked(result: dict[str, Any]) -> list[tuple[str, Any]]:
    return sorted(result["rows"].items(), key=lambda item: item[1]["first"]["median"])


def _rounds(result: dict[str, Any]) -> str:
    return (
        f"{result['rounds']} rounds of {result['requests']} requests. "
        "The brackets hold each median's 95% confidence interval.\n"
    )
