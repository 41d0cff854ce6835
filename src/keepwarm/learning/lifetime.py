"""What is believed about how long one cache's entries live.

The belief is a weight on each of some sixty survival curves. Most are cliffs: every entry lives
equally long, and that lifetime lies somewhere in one cell of a grid. A few are slopes, for caches
that lose entries gradually. Each hit or miss reweighs them by Bayes' rule, and splits the cell that
it falls in, so the grid grows fine around the truth. Any use may also miss by chance: a stray miss.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Sequence
from itertools import accumulate, groupby
from operator import mul
from typing import NamedTuple

from keepwarm.durations import format_duration

_MINUTES = (
    *(1, 1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9, 10, 12, 15, 17.5, 20, 25, 30, 35, 40, 45, 50),
    *(60, 75, 90, 120, 180, 360, 720, 1440),
)
_GRID_S = tuple(60.0 * minutes for minutes in _MINUTES)
# Providers choose round numbers, so these take a share of their own, in a cell a hair wide.
_ROUND = {180.0: 0.01, 300.0: 0.2, 600.0: 0.07, 900.0: 0.02, 1800.0: 0.05, 3600.0: 0.08}
_HAIR_S = 1e-4
_TYPICAL_S = 900.0
GRACE = 1.2
"""Anthropic's entries of five minutes have been seen alive at 311 s, and never at 360."""
_SLOPES_SHARE = 0.1
_STATED_SHARE, _SLIGHTLY_MORE = 0.95, 0.35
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
        # What is stated is a minimum: it is far more often exceeded than missed, mostly by little.
        spans = zip(weights, edges_s + half_lives_s, strict=True)
        others = [weight if span_s > stated_s else weight / 100 for weight, span_s in spans]
        shares = {stated_s: 1 - _SLIGHTLY_MORE, stated_s + _HAIR_S: _SLIGHTLY_MORE}
        stated = [shares.get(s, 0.0) for s in edges_s] + [0.0] * len(slopes)
        weights = _blend(others, stated, _STATED_SHARE)
    return StartingPoint(edges_s, half_lives_s, weights)


def shortest_lifetime_s(stated_s: float | None) -> float:
    """Returns the least lifetime that can be believed. A use at a lesser age teaches nothing."""
    return _grid(stated_s)[0]


def _grid(named_s: float | None) -> list[float]:
    """Returns the usual grid, with a named lifetime on it and cells on both sides of that."""
    if not named_s:
        return list(_GRID_S)
    nearby = (named_s * factor for factor in (0.5, 0.75, 1.5, 2, 3, 5, 10))
    beyond = (s for s in nearby if not _GRID_S[0] <= s <= _GRID_S[-1])
    return sorted({named_s, *beyond, *_GRID_S})


def _around(centre_s: float, width: float, edges_s: Sequence[float]) -> list[float]:
    """Returns a heavy-tailed bell over the logarithm of time, shared among uneven cells."""
    logs = [math.log(edge_s / centre_s) for edge_s in edges_s]
    cells = zip(logs, [*logs[1:], logs[-1] + 1], strict=True)
    return [(end - start) / (1 + ((start + end) / width / 4) ** 2) ** 2.5 for start, end in cells]


def _blend(first: list[float], second: list[float], share: float) -> list[float]:
    """Each side is scaled to its share of one."""
    one, other = (1 - share) / sum(first), share / sum(second)
    return [one * a + other * b for a, b in zip(first, second, strict=True)]


# No curve falls below this part of its prior weight, so a change of lifetime is soon noticed.
_FLOOR = 0.003
_FOREGONE = _FLOOR / 10  # An outcome so sure weakens only curves that are at the floor already.
_LATE_HIT = 0.01  # An expired entry may still hit, if another conversation shares its prefix.
_STRAY_PRIOR, _STRAY_PRIOR_USES, _STRAY_MEMORY_USES, _STRAY_MOST = 0.02, 30.0, 500, 0.4
_SPLIT_ABOVE_WEIGHT, _SPLIT_ABOVE_RATIO, _MOST_CELLS = 0.03, 1.01, 120
_HITS_KEPT = 2000
_QUANTILES = tuple(1 - (step + 0.5) / 20 for step in range(20))
_SURE_WITHIN = 3.0  # The lifetime counts as known once its likely range spans at most this factor.


class LifetimeBelief:
    """How long one cache's entries live.

    `stated_s` is documented, named by the request, set by the user or measured by the lab.
    `estimate_s` is a vendor's weaker hint. Evidence can overrule either.
    """

    def __init__(self, stated_s: float | None = None, estimate_s: float | None = None) -> None:
        self._stated_s = stated_s
        # A cell runs from its edge to the next. The weights are the cells', then the slopes'.
        self._edges_s, self._half_lives_s, self._prior = starting_point(stated_s, estimate_s)
        self._weights = list(self._prior)
        self._strays, self._uses, self._prior_uses = 0.0, _STRAY_PRIOR_USES, _STRAY_PRIOR_USES
        self._hit_ages_s: deque[float] = deque()
        self._sorted_hit_ages_s: list[float] = []
        self._last_slopes: tuple[float, list[float]] = (math.nan, [])
        self._slopes_at = [self._slopes(edge_s) for edge_s in self._edges_s]
        self._survival: list[float] = []
        self._likely: list[tuple[float, float]] = []
        self._median_s = 0.0
        self._sum_up()

    def informative(self, age_s: float) -> bool:
        """Whether a use at this age teaches anything. One that every cliff survives does not.

        Misses are dropped together with hits: kept alone, they would inflate the stray share.
        """
        return age_s > self._edges_s[0]

    def observe(self, age_s: float, hit: bool) -> None:
        """Learn from one use of an entry that had been unused for `age_s`."""
        if not self.informative(age_s):
            return
        stray, surviving = self.stray, self._unexpired(age_s)
        spread = 1 - stray - _LATE_HIT
        base, gain = (_LATE_HIT, spread) if hit else (1 - _LATE_HIT, -spread)
        chance = base + gain * surviving
        if abs(hit - surviving) > _FOREGONE:
            self._split(age_s)
            self._reweigh([(base + gain * share) / chance for share in self._curves(age_s)])
        if hit:
            self._note_hit(age_s)
        was_alive = surviving * (1 - stray if hit else stray) / chance
        kept = 1 - was_alive / _STRAY_MEMORY_USES
        self._uses, self._prior_uses = self._uses * kept + was_alive, self._prior_uses * kept
        self._strays = self._strays * kept + (0 if hit else was_alive)

    @property
    def stray(self) -> float:
        """The chance that a use misses although its entry has not expired."""
        return self.stray_given(_STRAY_PRIOR)

    def stray_given(self, usual: float) -> float:
        """Returns that chance at a provider where it is usually so large."""
        return min((self._strays + usual * self._prior_uses) / self._uses, _STRAY_MOST)

    def alive(self, age_s: float) -> float:
        """Returns the chance that an entry unused for this long still hits."""
        return (1 - self.stray) * self._unexpired(age_s)

    def hit_chances(self, age_s: float) -> tuple[float, float]:
        """Returns the chances that a use at this age hits, and that another then does too."""
        slopes, lucky = self._slopes(age_s), 1 - self.stray
        sloped = list(map(mul, self._slope_weights, slopes))
        cliffs = self._cliffs_beyond(age_s)
        # A cliff that let one use through lets the next through too; a slope draws again.
        once, twice = cliffs + sum(sloped), cliffs + sum(map(mul, sloped, slopes))
        return lucky * once, lucky * twice / once if once else 0.0

    def likely(self) -> list[tuple[float, float]]:
        """Returns the belief in brief: a few lifetimes, shortest first, each with its chance."""
        if not self._likely:
            first_s, last_s = self._outlasted(_QUANTILES[0], _QUANTILES[-1])
            # Mostly it is sure, and then so are all the quantiles in between.
            ages_s = [first_s] if first_s == last_s else self._outlasted(*_QUANTILES)
            # To the millisecond, so that a round lifetime and the cell above it count as one.
            equal = groupby(ages_s, key=lambda at_s: round(at_s, 3))
            self._likely = [(at_s, len(list(same)) / len(ages_s)) for at_s, same in equal]
        return self._likely

    def close_calls(self) -> int:
        """Returns how many recent hits came near the shortest likely lifetime, as timed probes do.

        Zero where entries fade, since there is then no later edge to be found.
        """
        ages_s, near_s = self._sorted_hit_ages_s, 0.8 * self.likely()[0][0]
        return 0 if self._fades else len(ages_s) - bisect_right(ages_s, near_s)

    @property
    def median_s(self) -> float:
        self._median_s = self._median_s or self._outlasted(0.5)[0]
        return self._median_s

    def rescued_share(self, gap_s: float, age_s: float) -> float:
        """Returns the chance that a hit was due to probes alone. Ask before observing that hit.

        It came `gap_s` after the previous real request began, and `age_s` after the last probe.
        """
        if stated_s := self._upheld_s:
            return float(any(age_s <= span_s < gap_s for span_s in (stated_s, GRACE * stated_s)))
        probed = self._unexpired(age_s)
        return max(0.0, probed - self._unexpired(gap_s)) / (probed + _LATE_HIT * (1 - probed))

    @property
    def known(self) -> bool:
        """Whether the lifetime is stated or has been learned."""
        low_s, high_s = self._outlasted(0.9, 0.1)
        return high_s <= _SURE_WITHIN * low_s or bool(self._upheld_s) or self._fades

    def describe(self) -> str:
        """Returns the lifetime that it believes, and how sure it is."""
        if stated_s := self._upheld_s:
            return f"lifetime {format_duration(stated_s)} ({self._sureness(stated_s)})"
        low_s, middle_s, high_s = self._outlasted(0.9, 0.5, 0.1)
        if self._fades:
            return f"entries fade slowly, half of them by about {format_duration(middle_s)}"
        high_s = next((edge_s for edge_s in self._edges_s if edge_s > high_s), high_s)  # Its end.
        if high_s <= low_s * _SPLIT_ABOVE_RATIO:
            return f"lifetime {format_duration(middle_s)} ({self._sureness(middle_s)})"
        span = f"{format_duration(low_s)} to {format_duration(high_s)}"
        if self.known:
            return f"lifetime {span} (80% sure)"
        return f"still learning the lifetime ({span}, 80% sure)"

    @property
    def _upheld_s(self) -> float | None:
        """The stated lifetime, unless the evidence is against it."""
        if not self._stated_s:
            return None
        cell = bisect_left(self._edges_s, self._stated_s)
        exactly, slightly_more = self._weights[cell : cell + 2]
        return self._stated_s if exactly >= max(slightly_more, 0.5 - slightly_more) else None

    @property
    def _fades(self) -> bool:
        return sum(self._slope_weights) > 0.8

    def _sureness(self, lifetime_s: float) -> str:
        near = self._unexpired(lifetime_s / 1.02) - self._unexpired(lifetime_s * GRACE)
        return f"{min(near, 0.99):.0%} sure"

    def _reweigh(self, factors: list[float]) -> None:
        weights = [
            weighed if (weighed := weight * factor) > _FLOOR * prior else _FLOOR * prior
            for weight, factor, prior in zip(self._weights, factors, self._prior, strict=True)
        ]
        total = sum(weights)
        self._weights = [weight / total for weight in weights]
        self._sum_up()

    def _note_hit(self, age_s: float) -> None:
        self._hit_ages_s.append(age_s)
        insort(self._sorted_hit_ages_s, age_s)
        if len(self._hit_ages_s) > _HITS_KEPT:
            oldest_s = self._hit_ages_s.popleft()
            del self._sorted_hit_ages_s[bisect_left(self._sorted_hit_ages_s, oldest_s)]

    def _split(self, age_s: float) -> None:
        edges_s, cell = self._edges_s, bisect_left(self._edges_s, age_s) - 1
        if (
            cell + 1 < len(edges_s) < _MOST_CELLS
            and self._weights[cell] > _SPLIT_ABOVE_WEIGHT
            and edges_s[cell + 1] > edges_s[cell] * _SPLIT_ABOVE_RATIO
            and (beyond := self._share_beyond(cell, age_s))
        ):
            edges_s.insert(cell + 1, age_s)
            self._slopes_at.insert(cell + 1, self._slopes(age_s))
            for weights in (self._weights, self._prior):
                weights[cell : cell + 1] = weights[cell] * (1 - beyond), weights[cell] * beyond

    def _sum_up(self) -> None:
        count = len(self._edges_s)
        self._slope_weights = self._weights[count:]
        # Both run from the longest edge to the shortest, so that they rise.
        self._cliffs_from = list(accumulate(reversed(self._weights[:count])))
        self._survival, self._likely, self._median_s = [], [], 0.0

    def _outlasted(self, *chances: float) -> list[float]:
        """Returns, for each chance, the latest edge that an entry is that likely to reach."""
        if not self._survival:
            self._survival = list(self._cliffs_from)
            if sum(self._slope_weights) > _FLOOR:  # They are dear to add, and mostly ruled out.
                for place, shares in enumerate(reversed(self._slopes_at)):
                    self._survival[place] += sum(map(mul, self._slope_weights, shares))
        last = len(self._edges_s) - 1
        return [self._edges_s[last - bisect_left(self._survival, p, hi=last)] for p in chances]

    def _unexpired(self, age_s: float) -> float:
        sloped = sum(map(mul, self._slope_weights, self._slopes(age_s)))
        return min(1.0, self._cliffs_beyond(age_s) + sloped)

    def _cliffs_beyond(self, age_s: float) -> float:
        passed = bisect_left(self._edges_s, age_s)
        if passed == len(self._edges_s):
            return 0.0
        part = self._weights[passed - 1] * self._share_beyond(passed - 1, age_s) if passed else 0
        return self._cliffs_from[-1 - passed] + part

    def _curves(self, age_s: float) -> list[float]:
        """Returns the share of entries that reach this age, under each curve."""
        passed = bisect_left(self._edges_s, age_s)
        cliffs = [0.0] * passed + [1.0] * (len(self._edges_s) - passed)
        if 0 < passed < len(cliffs):
            cliffs[passed - 1] = self._share_beyond(passed - 1, age_s)
        return cliffs + self._slopes(age_s)

    def _share_beyond(self, cell: int, age_s: float) -> float:
        start_s, end_s = self._edges_s[cell : cell + 2]
        return (end_s - age_s) / (end_s - start_s)

    def _slopes(self, age_s: float) -> list[float]:
        if age_s != self._last_slopes[0]:  # Probes come at the same age again and again.
            self._last_slopes = age_s, [0.5 ** (age_s / h_s) ** 2 for h_s in self._half_lives_s]
        return self._last_slopes[1]
