"""The table of contenders, and the targets that are read from it."""

from operator import itemgetter
from typing import Any

from benchmarks.contenders import CONTENDERS, PEERS, REDIS, US
from benchmarks.report.text import TARGETS, milliseconds, table, target

AIMS = {"first": 1.5, "replay": 0.5}
NO_KEY_LIMIT = 0.02
# A run is not to be trusted if its control, the bare view against itself, spreads over more.
NOISE_LIMIT = 0.05


def section(result: dict[str, Any]) -> str:
    rows = [
        [
            CONTENDERS[name].label,
            _interval(row.get("first")),
            _interval(row.get("replay")),
            milliseconds(row["seconds"]["bare"]),
            row["versions"]["django"],
        ]
        for name, row in ranked(result)
    ]
    blocks = [
        table(["Contender", "First request", "Replay", "Bare view", "Django"], rows),
        f"{result['rounds']} rounds of {result['requests']} requests. "
        "The brackets hold each median's 95% confidence interval.\n",
    ]
    if US.name in result["rows"]:
        blocks.append(table(TARGETS, _targets(result)))
    if "no key" in result:
        blocks.append(
            f"With no key, the ratio is {_interval(result['no key'], 3)}. The control, a second "
            f"copy of the bare view,\nmeasures {_interval(result['control'], 3)}.\n"
        )
        if result["control"]["high"] - result["control"]["low"] > NOISE_LIMIT:
            blocks.insert(0, ".. warning:: This run was too short or too noisy to rely on.\n")
    return "\n".join(blocks)


def ranked(result: dict[str, Any]) -> list[tuple[str, Any]]:
    return sorted(result["rows"].items(), key=lambda item: item[1]["first"]["median"])


def _targets(result: dict[str, Any]) -> list[list[str]]:
    measured = result["rows"]
    peers = [peer for peer in PEERS if peer.name in measured]
    rows = []
    for kind, figure, group, rivals in (
        ("first", "First request", "SQL peer", [each for each in peers if each.store != REDIS]),
        ("first", "First request", "Redis peer", [each for each in peers if each.store == REDIS]),
        ("replay", "Replay", "peer", peers),
    ):
        if rivals:
            ours = measured[US.name][kind]
            best = min((measured[each.name][kind] for each in rivals), key=itemgetter("median"))
            rows.append(target(figure, ours["median"], best["median"], why=f"best {group}"))
            if ours["low"] <= best["high"] and best["low"] <= ours["high"]:
                rows[-1][-1] = "level"  # The run cannot tell them apart.
    for kind, figure in (("first", "First request"), ("replay", "Replay")):
        rows.append(target(figure, measured[US.name][kind]["median"], AIMS[kind], why="the aim"))
    if "no key" in result:
        rows.append(target("No key", result["no key"]["median"] - 1, NO_KEY_LIMIT, "{:+.1%}"))
    return sorted(rows, key=lambda row: ["First request", "Replay", "No key"].index(row[0]))


def _interval(ratio: dict[str, float] | None, digits: int = 2) -> str:
    if not ratio:
        return ""
    return "{median:.{n}f} [{low:.{n}f}, {high:.{n}f}]".format(n=digits, **ratio)
