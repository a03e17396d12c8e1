"""reStructuredText that also reads well in a terminal."""

from collections.abc import Sequence
from typing import Any


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = [rule, header, rule, *rows, rule]
    return "".join("  ".join(map(str.ljust, line, widths)).rstrip() + "\n" for line in lines)


def interval(ratio: dict[str, float] | None, digits: int = 2) -> str:
    if not ratio:
        return ""
    return "{median:.{n}f} [{low:.{n}f}, {high:.{n}f}]".format(n=digits, **ratio)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.2f} ms"


def size(count: float) -> str:
    if count >= 999_500_000:
        return f"{count / 1e9:.3g} GB"
    return f"{count / 1e6:,.3g} MB" if count >= 999_500 else f"{count / 1e3:.3g} KB"


def conditions(result: dict[str, Any]) -> str:
    return (
        f"a round trip took {milliseconds(result['round trip'])} and a durable commit "
        f"{milliseconds(result['commit'])}; the load average at the start was {result['load']:.1f}"
    )
