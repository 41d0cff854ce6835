"""Exact small-sample statistics. None assumes a distribution."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, median
from typing import NamedTuple

CONFIDENCE = 0.95


class Median(NamedTuple):
    value: float
    low: float
    high: float
    confidence: float


def share_interval(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's interval."""
    z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
    middle = successes + z * z / 2
    spread = z * sqrt(successes * (trials - successes) / trials + z * z / 4)
    return max(0.0, (middle - spread) / (trials + z * z)), (middle + spread) / (trials + z * z)


def median_interval(values: Sequence[float]) -> Median:
    """By the sign test. Below six values, even their whole range falls short of 95%."""
    ordered, n = sorted(values), len(values)
    enough = (cut for cut in range(n // 2) if 1 - 2 * at_most_heads(cut, n) >= CONFIDENCE)
    cut = max(enough, default=0)
    return Median(median(ordered), ordered[cut], ordered[-1 - cut], 1 - 2 * at_most_heads(cut, n))


def at_most_heads(heads: int, tosses: int) -> float:
    return sum(comb(tosses, k) for k in range(heads + 1)) / (1 << tosses)


def fisher(treated: int, untreated: int, each: int) -> float:
    """The chance of so large a lead for one of two equal groups, if the treatment did nothing."""
    both = treated + untreated
    ways = sum(comb(each, k) * comb(each, both - k) for k in range(treated, both + 1))
    return ways / comb(2 * each, both)
