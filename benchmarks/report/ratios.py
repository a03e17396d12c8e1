"""The tables that compare the contenders."""

from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.report.text import interval, milliseconds, table

COLUMNS = {"first": "First request", "no savepoint": "With savepoint=False", "replay": "Replay"}
# A run is not to be trusted if its control, the bare view against itself, spreads over more.
NOISE_LIMIT = 0.05
FEWEST_ROUNDS = 50
UNRELIABLE = "These figures come from a run that was too short or too noisy to rely on."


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
            f"A request with no key takes {interval(result['no key'], 3)} times as long as the "
            "bare view.\nTo show the noise, a second copy of the bare view measures "
            f"{interval(result['control'], 3)}.\n"
        )
    if is_unreliable(result):
        blocks.insert(0, f".. warning:: {UNRELIABLE}\n")
    return "\n".join(blocks)


def is_unreliable(result: dict[str, Any]) -> bool:
    control = result.get("control")
    is_noisy = control and control["high"] - control["low"] > NOISE_LIMIT
    return bool(is_noisy or result["rounds"] < FEWEST_ROUNDS)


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
