"""What the project asks of each figure. For the console only: the manual gives just the figures.

A "must" is a requirement, and an "aim" is worth tuning for.
"""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.contenders import PEERS, SQL_PEERS, US, Contender
from benchmarks.figures import Ratio
from benchmarks.report import text
from benchmarks.report.ratios import COLUMNS
from benchmarks.report.tables import BODIES, SCALE_KINDS

Row = list[str]

NO_KEY_MUST, NO_KEY_AIM = 0.032, 0.01
NO_SAVEPOINT_AIM = 1.35
REPLAY_AIM = 0.45
REPLAY_MARGIN = 1.25  # Over the fastest peer.
# Linear growth, as a number: the most that a byte of the largest body may cost over the cheapest.
LINEAR = 2
# Constant memory, likewise: the most that the peak may grow for ten times the keys.
CONSTANT = 1.1


def check(part: str, result: dict[str, Any]) -> str:
    rows = list(CHECKS[part](result)) if part in CHECKS else []
    return text.table(["Figure", "Measured", "Kind", "Target", "Result"], rows) if rows else ""


def _table(result: dict[str, Any]) -> Iterator[Row]:
    rows = result["rows"]
    if US.name not in rows:
        return
    ours = rows[US.name]
    yield from _against(rows, "first", SQL_PEERS, "must")
    yield from _against(rows, "first", PEERS, "aim")
    yield from _against(rows, "no savepoint", PEERS, "must")
    yield _limit(COLUMNS["no savepoint"], ours["no savepoint"]["median"], NO_SAVEPOINT_AIM, "aim")
    yield from _against(rows, "replay", PEERS, "must", margin=REPLAY_MARGIN)
    yield _limit(COLUMNS["replay"], ours["replay"]["median"], REPLAY_AIM, "aim")
    if "no key" in result:
        for level, limit in (("must", NO_KEY_MUST), ("aim", NO_KEY_AIM)):
            yield _limit("No key", result["no key"]["median"] - 1, limit, level, "{:+.1%}")


def _commits(result: dict[str, Any]) -> Iterator[Row]:
    yield _limit("Writing commits", result["rows"][US.name]["commits"], 1, shape="{}")
    yield from _against(result["rows"], "first", SQL_PEERS, "must")


def _scale(result: dict[str, Any]) -> Iterator[Row]:
    for kind, label in SCALE_KINDS.items():
        yield _limit(f"{label}, full table over empty", result[kind]["median"], 1.2)
    key = result["size"]
    beyond = key["table"] + key["indexes"] - key["response"]
    yield _limit("A key beyond its response", beyond, 500, shape="{:.0f} bytes")


def _purge(result: dict[str, Any]) -> Iterator[Row]:
    few, many = result["memory"]
    yield _limit("Time, over one bare DELETE", result["ratio"]["median"], 3)
    yield _limit("Live p99, during over before", result["busy"]["p99"] / result["quiet"]["p99"], 2)
    yield _limit("Peak memory, over a tenth of the keys", many / few, CONSTANT)


def _fingerprint(result: dict[str, Any]) -> Iterator[Row]:
    for kind, label in BODIES.items():
        costs = [each["seconds"] / each["bytes"] for each in result[kind]]
        figure = f"{label}: time a byte, largest body over cheapest"
        yield _limit(figure, costs[-1] / min(costs), LINEAR)


def _limit(
    figure: str, value: float, limit: float, level: str = "must", shape: str = "{:.2f}"
) -> Row:
    verdict = "met" if value <= limit else "MISSED"
    return [figure, shape.format(value), level, f"at most {shape.format(limit)}", verdict]


def _against(
    rows: dict[str, Any], kind: str, peers: list[Contender], level: str, margin: float = 1
) -> Iterator[Row]:
    """Compare with the fastest of ``peers``. There is no row if the run had none of them."""
    rivals: dict[str, Ratio] = {
        peer.name: rows[peer.name][kind] for peer in peers if peer.name in rows
    }
    if not rivals:
        return
    name = min(rivals, key=lambda name: rivals[name]["median"])
    ours, best = rows[US.name][kind], rivals[name]
    row = _limit(COLUMNS[kind], ours["median"], best["median"] * margin, level)
    row[3] += f" ({name})" if margin == 1 else f" ({margin} times {name})"
    if ours["low"] <= best["high"] * margin and best["low"] * margin <= ours["high"]:
        row[4] += ", but the intervals overlap"
    yield row


CHECKS: dict[str, Callable[[dict[str, Any]], Iterator[Row]]] = {
    "table": _table,
    "commits": _commits,
    "scale": _scale,
    "purge": _purge,
    "fingerprint": _fingerprint,
}
