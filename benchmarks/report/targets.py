"""What the project asks of each figure. For the console only: the manual gives just the figures.

A "must" is a requirement, and an "aim" is worth tuning for.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks.contenders import PEERS, SQL_PEERS, US
from benchmarks.figures import Ratio
from benchmarks.report import text
from benchmarks.report.ratios import COLUMNS
from benchmarks.report.tables import BODIES, SCALE_KINDS

NO_KEY_MUST, NO_KEY_AIM = 0.032, 0.01  # What the mixin may add to a request that has no key.
NO_SAVEPOINT_AIM = 1.35
REPLAY_AIM = 0.45
REPLAY_MARGIN = 1.25  # Over the fastest peer.
# Linear growth, as a number: the most that a byte of the largest body may cost over the cheapest.
LINEAR = 2
# Constant memory, likewise: the most that the peak may grow for ten times the keys.
CONSTANT = 1.1
GROUPS = {"SQL peer": SQL_PEERS, "peer": PEERS}


class Verdict(NamedTuple):
    figure: str
    measured: str
    level: str
    target: str
    is_met: bool
    caveat: str = ""


def check(part: str, result: dict[str, Any]) -> list[Verdict]:
    return list(CHECKS[part](result)) if part in CHECKS else []


def table(verdicts: list[Verdict]) -> str:
    rows = [
        [
            each.figure,
            each.measured,
            each.level,
            each.target,
            ("met" if each.is_met else "MISSED") + each.caveat,
        ]
        for each in verdicts
    ]
    return text.table(["Figure", "Measured", "Kind", "Target", "Result"], rows)


def _table(result: dict[str, Any]) -> Iterator[Verdict]:
    rows = result["rows"]
    if US.name not in rows:
        return
    ours = rows[US.name]
    yield from _against(rows, "first", "SQL peer", "must")
    yield from _against(rows, "first", "peer", "aim")
    yield from _against(rows, "no savepoint", "peer", "must")
    yield _limit(COLUMNS["no savepoint"], ours["no savepoint"]["median"], NO_SAVEPOINT_AIM, "aim")
    yield from _against(rows, "replay", "peer", "must", margin=REPLAY_MARGIN)
    yield _limit(COLUMNS["replay"], ours["replay"]["median"], REPLAY_AIM, "aim")
    if "no key" in result:
        for level, limit in (("must", NO_KEY_MUST), ("aim", NO_KEY_AIM)):
            yield _limit("No key", result["no key"]["median"] - 1, limit, level, "{:+.1%}")


def _commits(result: dict[str, Any]) -> Iterator[Verdict]:
    rows = result["rows"]
    yield _limit("Commits in a first request", rows[US.name]["commits"], 1, shape="{}")
    for verdict in _against(rows, "first", "SQL peer", "must"):
        yield verdict._replace(figure="First request, slow commits")


def _scale(result: dict[str, Any]) -> Iterator[Verdict]:
    for kind, label in SCALE_KINDS.items():
        yield _limit(f"{label}, full table over empty", result[kind]["median"], 1.2)
    key = result["size"]
    beyond = key["table"] + key["indexes"] - key["response"]
    yield _limit("A key beyond its response", beyond, 500, shape="{:.0f} bytes")


def _purge(result: dict[str, Any]) -> Iterator[Verdict]:
    few, many = result["memory"]
    yield _limit("Purge time, over one bare DELETE", result["ratio"]["median"], 3)
    yield _limit(
        "Live p99, during a purge over before", result["busy"]["p99"] / result["quiet"]["p99"], 2
    )
    yield _limit("Purge memory, over a tenth of the keys", many / few, CONSTANT)


def _fingerprint(result: dict[str, Any]) -> Iterator[Verdict]:
    for kind, label in BODIES.items():
        costs = [each["seconds"] / each["bytes"] for each in result[kind]]
        figure = f"{label}, time a byte, largest over cheapest"
        yield _limit(figure, costs[-1] / min(costs), LINEAR)


def _limit(
    figure: str, value: float, limit: float, level: str = "must", shape: str = "{:.2f}"
) -> Verdict:
    in_words = f"at most {shape.format(limit)}"
    return Verdict(figure, shape.format(value), level, in_words, value <= limit)


def _against(
    rows: dict[str, Any], kind: str, group: str, level: str, margin: float = 1
) -> Iterator[Verdict]:
    """Compare with the fastest of a group. There is no verdict if the run had none of them."""
    peers = GROUPS[group]
    rivals: dict[str, Ratio] = {
        peer.name: rows[peer.name][kind] for peer in peers if peer.name in rows
    }
    if not rivals:
        return
    name = min(rivals, key=lambda name: rivals[name]["median"])
    ours, best = rows[US.name][kind], rivals[name]
    verdict = _limit(COLUMNS[kind], ours["median"], best["median"] * margin, level)
    times = "" if margin == 1 else f"{margin} times "
    caveat = "" if len(rivals) == len(peers) else ", of the peers that ran"
    if ours["low"] <= best["high"] * margin and best["low"] * margin <= ours["high"]:
        caveat += ", within the noise"
    yield verdict._replace(target=f"{verdict.target} ({times}best {group}, {name})", caveat=caveat)


CHECKS: dict[str, Callable[[dict[str, Any]], Iterator[Verdict]]] = {
    "table": _table,
    "commits": _commits,
    "scale": _scale,
    "purge": _purge,
    "fingerprint": _fingerprint,
}
