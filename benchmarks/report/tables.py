"""Each part's results as text, with every figure beside its target."""

from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.report import ratios
from benchmarks.report.text import TARGETS, milliseconds, size, table, target

# Linear growth, as a number: the most that a byte of the largest body may cost over the cheapest.
LINEAR = 2
# Constant memory, likewise: the most that the peak may grow for ten times the keys.
CONSTANT = 1.1
KINDS = {"bare": "Bare view", "first": "First request", "replay": "Replay"}


def scale(result: dict[str, Any]) -> str:
    key = result["size"]
    labels = {
        "first": "First request",
        "recent replay": "Replay of a recent key",
        "replay": "Replay of an old key",
    }
    rows = [
        target(f"{label}, full table over empty", result[kind]["median"], 1.2)
        for kind, label in labels.items()
    ]
    beyond = key["table"] + key["indexes"] - key["response"]
    rows.append(target("A key beyond its response", beyond, 500, "{:.0f} bytes"))
    return (
        f"{table(TARGETS, rows)}\n"
        f"The full table held {result['keys']:,} keys in {size(result['bytes'])}; the empty one "
        f"ended with the run's own {result['empty']:,}.\nOver {key['keys']:,} requests, a key took "
        f"{key['table']:.0f} bytes of table and {key['indexes']:.0f} of indexes, of which "
        f"{key['response']:.0f} were the stored response.\n"
    )


def purge(result: dict[str, Any]) -> str:
    (few, many), quiet, busy = result["memory"], result["quiet"], result["busy"]
    growth = many["resident"] / few["resident"]
    rows = [
        target("Time, over one bare DELETE", result["ratio"]["median"], 3),
        target("Live p99, during over before", busy["p99"] / quiet["p99"], 2),
        target("Peak memory, over a tenth of the keys", growth, CONSTANT),
    ]
    return (
        f"{table(TARGETS, rows)}\n"
        f"The purge took {result['purge']:.2f} s for {result['keys']:,} keys, and the DELETE "
        f"{result['delete']:.2f} s (medians of {result['rounds']}).\n"
        f"The p99 was {milliseconds(quiet['p99'])} before ({quiet['requests']:,} requests) and "
        f"{milliseconds(busy['p99'])} during ({busy['requests']:,}).\n"
        f"The process peaked at {size(many['resident'])}. The purge's own Python objects peaked at "
        f"{size(many['python'])}, and at {size(few['python'])} for a tenth of the keys.\n"
    )


def fingerprint(result: dict[str, Any]) -> str:
    rows, targets = [], []
    for kind, label in (("json", "JSON"), ("upload", "Upload")):
        costs = [each["seconds"] / each["bytes"] for each in result[kind]]
        rows += [
            [
                f"{label}, {size(each['bytes'])}",
                milliseconds(each["seconds"]),
                f"{cost * 1e9:.1f} ns",
                size(each["memory"]),
            ]
            for each, cost in zip(result[kind], costs, strict=True)
        ]
        figure = f"{label}: time a byte, largest body over cheapest"
        targets.append(target(figure, costs[-1] / min(costs), LINEAR, why="linear"))
    return f"{table(['Body', 'Time', 'A byte', 'Peak memory'], rows)}\n{table(TARGETS, targets)}"


def throughput(result: dict[str, Any]) -> str:
    rows = [
        [
            CONTENDERS[name].label if name in CONTENDERS else "bare view",
            f"{row['rate']:,.0f}",
            f"{row['ratio']['median']:.0%}",
            ", ".join(f"{n} with {code}" for code, n in row["refused"].items()) or "none",
        ]
        for name, row in result["rows"].items()
    ]
    return (
        f"{table(['Server', 'Requests a second', 'Of the bare view', 'Refused'], rows)}\n"
        f"{result['workers']} sync workers and {result['clients']} clients.\n"
    )


def profile(result: dict[str, Any]) -> str:
    blocks = []
    for name, kinds in result["steps"].items():
        bare = sum(seconds for _, seconds in kinds["bare"])
        rows = []
        for kind, steps in kinds.items():
            total = sum(seconds for _, seconds in steps)
            for number, (step, seconds) in enumerate([("all", total), *steps]):
                cells = [step, f"{seconds * 1e6:,.0f} µs", f"{seconds / bare:.2f}"]
                # An escaped space, as a row with an empty first cell continues the one above.
                rows.append(["\\" if number else KINDS[kind], *cells])
        blocks.append(table([CONTENDERS[name].label, "Step", "Time", "Bare views"], rows))
    return "\n".join(blocks)


def functions(kinds: dict[str, Any]) -> str:
    """For tuning, and not for the docs: cProfile inflates these times."""
    return "\n".join(
        table(
            [f"{KINDS[kind]}, under cProfile", "With its calls outside the package"],
            [[name, f"{seconds * 1e6:,.0f} µs"] for name, seconds in times],
        )
        for kind, times in kinds.items()
    )


SECTIONS = {
    "table": ratios.section,
    "scale": scale,
    "purge": purge,
    "fingerprint": fingerprint,
    "throughput": throughput,
    "profile": profile,
}
