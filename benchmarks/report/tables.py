"""Each part's figures as text, for the console and for the manual."""

from collections import defaultdict
from typing import Any

from benchmarks.contenders import CONTENDERS
from benchmarks.report import ratios
from benchmarks.report.text import interval, milliseconds, size, table

KINDS = {
    "bare": "Bare view",
    "first": "First request",
    "no savepoint": "With savepoint=False",
    "replay": "Replay",
}
BODIES = {"json": "JSON", "upload": "Upload"}
SCALE_KINDS = {
    "first": "First request",
    "recent replay": "Replay of a recent key",
    "replay": "Replay of an old key",
}


def scale(result: dict[str, Any]) -> str:
    key = result["size"]
    rows = [[label, interval(result[kind])] for kind, label in SCALE_KINDS.items()]
    return (
        f"{table(['Request', 'Time, full table over empty'], rows)}\n"
        f"The full table held {result['keys']:,} keys in {size(result['bytes'])}; the empty one "
        f"ended with the run's own {result['empty']:,}.\nOver {key['keys']:,} requests, a key took "
        f"{key['table']:.0f} bytes of table and {key['indexes']:.0f} of indexes, of which "
        f"{key['response']:.0f} were the stored response.\n"
    )


def purge(result: dict[str, Any]) -> str:
    (few, many), quiet, busy = result["memory"], result["quiet"], result["busy"]
    return (
        f"The purge took {result['purge']:.2f} s for {result['keys']:,} keys, and one bare "
        f"``DELETE`` {result['delete']:.2f} s (medians of {result['rounds']}).\n"
        f"The p99 of live requests was {milliseconds(quiet['p99'])} before it "
        f"({quiet['requests']:,} requests) and {milliseconds(busy['p99'])} during it "
        f"({busy['requests']:,}).\n"
        f"The process peaked at {size(many)} of memory, and at {size(few)} for a tenth of the "
        "keys.\n"
    )


def outbox(result: dict[str, Any]) -> str:
    seconds = {way: milliseconds(each) for way, each in result["seconds"].items()}
    return (
        f"A transaction with one insert took {seconds['no task']} with no task, "
        f"{seconds['delay_on_commit']} with ``delay_on_commit()`` and {seconds['enqueue']} with "
        f"``enqueue()``,\nwhich is {interval(result['ratio'])} times as long. One relay sent a "
        f"backlog of {result['backlog']:,} at {result['rate']:,.0f} messages a second.\n"
    )


def fingerprint(result: dict[str, Any]) -> str:
    rows = [
        [
            f"{label}, {size(each['bytes'])}",
            milliseconds(each["seconds"]),
            f"{each['seconds'] / each['bytes'] * 1e9:.1f} ns",
            size(each["memory"]),
        ]
        for kind, label in BODIES.items()
        for each in result[kind]
    ]
    return table(["Body", "Time", "A byte", "Peak memory"], rows)


def throughput(result: dict[str, Any]) -> str:
    rows = [
        [
            CONTENDERS[name].label if name in CONTENDERS else "bare view",
            f"{row['rate']:,.0f}",
            f"{row['ratio']['median']:.0%}",
            ", ".join(f"{n} (HTTP {code})" for code, n in row["refused"].items()) or "none",
        ]
        for name, row in result["rows"].items()
    ]
    return (
        f"{table(['Server', 'Requests a second', 'Of the bare view', 'Refused'], rows)}\n"
        f"{result['workers']} sync workers and {result['clients']} clients.\n"
    )


def profile(result: dict[str, Any]) -> str:
    """A row for each step, and a column for each kind of request."""
    columns: list[dict[str, float]] = []
    for steps in result["steps"].values():
        column: dict[str, float] = defaultdict(float)
        for step, seconds in steps:
            column[step] += seconds
        columns.append({**column, "Total": sum(column.values())})
    # The longest request has the steps in their order. Any that it lacks go before the sums.
    names = dict.fromkeys(name for each in sorted(columns, key=len, reverse=True) for name in each)
    rows = [
        [name, *(f"{each[name] * 1e6:,.0f} µs" if name in each else "" for each in columns)]
        for name in sorted(names, key=lambda name: name in ("Python", "Total"))
    ]
    return table(["Step", *(KINDS[kind] for kind in result["steps"])], rows)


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
    "commits": ratios.commits,
    "scale": scale,
    "purge": purge,
    "outbox": outbox,
    "fingerprint": fingerprint,
    "throughput": throughput,
    "profile": profile,
}
