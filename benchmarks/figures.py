"""The statistics of a run."""

import math
from collections.abc import Sequence
from statistics import median
from typing import TypedDict


class Ratio(TypedDict):
    median: float
    low: float
    high: float


def ratio(times: Sequence[float], baseline: Sequence[float]) -> Ratio:
    """The median of each round's ratio, and its 95% confidence interval by order statistics."""
    ratios = sorted(time / base for time, base in zip(times, baseline, strict=True))
    outside = max(0, math.floor(len(ratios) / 2 - 0.98 * math.sqrt(len(ratios))) - 1)
    return {"median": median(ratios), "low": ratios[outside], "high": ratios[-1 - outside]}


def p99(times: Sequence[float]) -> float:
    return sorted(times)[math.ceil(0.99 * len(times)) - 1]
