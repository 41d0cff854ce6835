"""The lifetimes that a cache might have, and their chances before anything has been observed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

_MINUTES = (
    *(1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 12, 15, 17.5, 20, 25, 30, 35, 40, 45, 50),
    *(60, 75, 90, 120, 180, 360, 720, 1440),
)
_GRID_S = tuple(60.0 * minutes for minutes in _MINUTES)
# Providers choose round numbers, so these take a share of their own, in a cell a hair wide.
_ROUND = {180.0: 0.01, 300.0: 0.2, 600.0: 0.07, 900.0: 0.02, 1800.0: 0.05, 3600.0: 0.08}
_HAIR_S = 1e-4
_TYPICAL_S = 900.0
_SLOPES_SHARE = 0.1
_STATED_SHARE = 0.95
_ESTIMATE_SHARE = 0.6


class StartingPoint(NamedTuple):
    edges_s: list[float]
    half_lives_s: list[float]
    weights: list[float]
    """One for the cell that begins at each edge, then one for the slope with each half-life."""


def starting_point(stated_s: float | None, estimate_s: float | None) -> StartingPoint:
    grid_s = _grid(stated_s or estimate_s)
    exact_s = {*_ROUND, stated_s} if stated_s else set(_ROUND)
    edges_s, half_lives_s = sorted({*grid_s, *(s + _HAIR_S for s in exact_s)}), grid_s[2:-2:3]

    cliffs, slopes = _around(_TYPICAL_S, 1.2, edges_s), _around(_TYPICAL_S, 1.2, half_lives_s)
    cliffs = _blend(cliffs, [_ROUND.get(s, 0.0) for s in edges_s], sum(_ROUND.values()))
    if estimate_s:
        cliffs = _blend(cliffs, _around(estimate_s, 0.4, edges_s), _ESTIMATE_SHARE)
        slopes = _blend(slopes, _around(estimate_s, 0.6, half_lives_s), _ESTIMATE_SHARE)
    weights = _blend(cliffs + [0.0] * len(slopes), [0.0] * len(cliffs) + slopes, _SLOPES_SHARE)
    if stated_s:
        # What is stated is a minimum: it is far more often exceeded than missed.
        spans = zip(weights, edges_s + half_lives_s, strict=True)
        others = [weight if span_s > stated_s else weight / 5 for weight, span_s in spans]
        stated = [float(s == stated_s) for s in edges_s] + [0.0] * len(slopes)
        weights = _blend(others, stated, _STATED_SHARE)
    return StartingPoint(edges_s, half_lives_s, weights)


def _grid(named_s: float | None) -> list[float]:
    """The usual grid, with a named lifetime on it and with cells on both sides of that."""
    if not named_s:
        return list(_GRID_S)
    nearby = (named_s * factor for factor in (0.5, 0.75, 1.5, 2, 3, 5, 10))
    beyond = (s for s in nearby if not _GRID_S[0] <= s <= _GRID_S[-1])
    return sorted({named_s, *beyond, *_GRID_S})


def _around(centre_s: float, width: float, edges_s: Sequence[float]) -> list[float]:
    """A heavy-tailed bell over the logarithm of time, shared out among unevenly wide cells."""
    logs = [math.log(edge_s / centre_s) for edge_s in edges_s]
    cells = zip(logs, [*logs[1:], logs[-1] + 1], strict=True)
    return [(end - start) / (1 + ((start + end) / width / 4) ** 2) ** 2.5 for start, end in cells]


def _blend(first: list[float], second: list[float], share: float) -> list[float]:
    """Each side is scaled to its share of one."""
    one, other = (1 - share) / sum(first), share / sum(second)
    return [one * a + other * b for a, b in zip(first, second, strict=True)]
