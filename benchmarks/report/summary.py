"""The headline figures as one paragraph, for the README and the top of the manual's page."""

import textwrap
from typing import Any

from benchmarks.contenders import PEERS, REDIS, SQL_PEERS, US, Contender
from benchmarks.report.ratios import UNRELIABLE, is_unreliable


def paragraph(result: dict[str, Any]) -> str:
    def best(kind: str, contenders: list[Contender]) -> float:
        return float(min(result["rows"][each.name][kind]["median"] for each in contenders))

    bare = result["rows"][US.name]["seconds"]["bare"] * 1000
    first = best("first", [US])
    on_redis = [peer for peer in PEERS if peer.store == REDIS]
    words = (
        f"Against a DRF view that inserts one row into PostgreSQL in {bare:.1f} ms, a first "
        f"request takes {first:.2f} times as long, so a key adds {(first - 1) * bare:.1f} ms. If "
        "the view's own block is ``atomic(savepoint=False)``, it takes "
        f"{best('no savepoint', [US]):.2f} times as long. A replay takes "
        f"{best('replay', [US]):.2f} times as long. Of {len(PEERS)} set-ups of other packages, the "
        f"fastest first request takes {best('first', SQL_PEERS):.2f} times as long with keys in "
        f"SQL and {best('first', on_redis):.2f} with keys in Redis, and the fastest replay "
        f"{best('replay', PEERS):.2f}."
    )
    if is_unreliable(result):
        words += f" {UNRELIABLE}"
    return textwrap.fill(words, 100, break_on_hyphens=False) + "\n"
