"""What is believed about how long one cache's entries live.

The belief is a weight on each of some fifty survival curves. Most are cliffs, where every entry
lives equally long; a few are slopes, for caches that lose entries gradually. Each hit or miss
reweighs them by Bayes' rule. Apart from its age, any use may miss by chance: a stray miss.
"""

import math
from bisect import bisect_left
from itertools import accumulate, groupby
from operator import mul

from keepwarm.durations import format_duration

# Steps of about an eighth, so that little is lost when the truth lies between two of them.
_MINUTES = (
    *(1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 6.5, 7, 7.5, 8, 9, 10, 11, 12, 13.5),
    *(15, 17.5, 20, 22.5, 25, 30, 35, 40, 45, 50, 60, 75, 90, 120, 180, 360, 720, 1440),
)
_LIFETIMES_S = tuple(60.0 * minutes for minutes in _MINUTES)
# The part of the prior that goes to the lifetimes that providers are known to choose.
_USUAL = {300.0: 0.2, 600.0: 0.07, 1800.0: 0.05, 3600.0: 0.08}
_TYPICAL_S = 900.0
_SLOPES_SHARE = 0.1
_STATED_SHARE = 0.95
_ESTIMATE_SHARE = 0.6

# No curve falls below this part of its prior weight, so a change of lifetime is soon noticed.
_FLOOR = 0.003
_LATE_HIT = 0.01  # An expired entry may still hit, if another conversation shares its prefix.
_STRAY_PRIOR, _STRAY_PRIOR_USES, _STRAY_MEMORY_USES, _STRAY_MOST = 0.02, 30, 500, 0.4
_QUANTILES = tuple(1 - (step + 0.5) / 20 for step in range(20))
_SURE_WITHIN = 3.0  # The lifetime counts as known once its likely range spans at most this factor.


class Belief:
    """How long one cache's entries live.

    `stated_s` is documented, named by the request, set by the user or measured by the lab.
    `estimate_s` is a vendor's weaker hint. Evidence can overrule either.
    """

    def __init__(self, stated_s: float | None = None, estimate_s: float | None = None) -> None:
        self.stated_s = stated_s
        self.lifetimes_s = _candidates(stated_s or estimate_s)
        self._half_lives_s = self.lifetimes_s[2:-2:4]
        self._prior = self._starting_weights(estimate_s)
        self._weights = self._prior
        self._strays = _STRAY_PRIOR * _STRAY_PRIOR_USES
        self._uses = float(_STRAY_PRIOR_USES)
        self._slopes_at = [self._slopes(lifetime_s) for lifetime_s in self.lifetimes_s]
        self._survival: list[float] = []  # At each candidate, the longest first.
        self._likely: list[tuple[float, float]] = []

    def informative(self, age_s: float, hit: bool) -> bool:
        """False for ages that every curve survives.

        Misses are dropped together with hits: kept alone, they would inflate the stray share.
        """
        return age_s > self.lifetimes_s[0]

    def observe(self, age_s: float, hit: bool) -> None:
        """Learn from one use of an entry that had been unused for `age_s`."""
        if not self.informative(age_s, hit):
            return
        survives = self._curves(age_s)
        stray = self.stray
        spread = 1 - stray - _LATE_HIT
        base, gain = (_LATE_HIT, spread) if hit else (1 - _LATE_HIT, -spread)
        surviving = sum(map(mul, self._weights, survives))
        total = base + gain * surviving
        weights = [
            max(weight * (base + gain * share) / total, _FLOOR * prior)
            for weight, share, prior in zip(self._weights, survives, self._prior, strict=True)
        ]
        self._weights = _normalised(weights)
        self._survival, self._likely = [], []

        was_alive = surviving * (1 - stray if hit else stray) / total
        kept = 1 - was_alive / _STRAY_MEMORY_USES
        self._uses = self._uses * kept + was_alive
        self._strays = self._strays * kept + (0 if hit else was_alive)

    @property
    def stray(self) -> float:
        """The chance that a use misses although its entry has not expired."""
        return min(self._strays / self._uses, _STRAY_MOST)

    def alive(self, age_s: float) -> float:
        """The chance that an entry unused for this long still hits."""
        return (1 - self.stray) * self._unexpired(age_s)

    def hit_chances(self, age_s: float) -> tuple[float, float]:
        """The chance that a use at this age hits, and that another does once the first has."""
        survives = self._curves(age_s)
        once = list(map(mul, self._weights, survives))
        first, both = sum(once), sum(map(mul, once, survives))
        return (1 - self.stray) * first, (1 - self.stray) * (both / first if first else 0.0)

    def likely(self) -> list[tuple[float, float]]:
        """The belief in brief: a few lifetimes, shortest first, each with its chance."""
        if not self._likely:
            equal = groupby(self._outlasted(*_QUANTILES))
            self._likely = [(at_s, len(list(same)) / len(_QUANTILES)) for at_s, same in equal]
        return self._likely

    @property
    def median_s(self) -> float:
        return self._outlasted(0.5)[0]

    def rescued_share(self, gap_s: float, age_s: float) -> float:
        """The chance that a hit was due to probes alone. Ask before observing that hit.

        It came `gap_s` after the previous real request began, and `age_s` after the last probe.
        """
        if self.stated_s is not None and self._stated_holds:
            return float(age_s <= self.stated_s < gap_s)
        probed = self._unexpired(age_s)
        return max(0.0, probed - self._unexpired(gap_s)) / (probed + _LATE_HIT * (1 - probed))

    @property
    def known(self) -> bool:
        """False while the lifetime is still being learned."""
        if self._stated_holds:
            return True
        low_s, high_s = self._outlasted(0.9, 0.1)
        return high_s <= _SURE_WITHIN * low_s

    def describe(self) -> str:
        """The lifetime that it believes, and how sure it is."""
        if self.stated_s is not None and self._stated_holds:
            return f"lifetime {format_duration(self.stated_s)} as stated"
        low, middle, high = map(format_duration, self._outlasted(0.9, 0.5, 0.1))
        if sum(self._weights[len(self.lifetimes_s) :]) > 0.5:
            return f"entries fade slowly, half of them by {middle}"
        if not self.known:
            return f"still learning the lifetime ({low} to {high}, 80% sure)"
        if low != high:
            return f"lifetime {low} to {high} (80% sure)"
        return f"lifetime {middle} ({min(max(self._weights), 0.99):.0%} sure)"

    @property
    def _stated_holds(self) -> bool:
        if self.stated_s is None:
            return False
        return self._weights[self.lifetimes_s.index(self.stated_s)] >= 0.5

    def _outlasted(self, *chances: float) -> list[float]:
        """For each chance, the longest candidate that an entry is that likely to outlast."""
        if not self._survival:
            count = len(self.lifetimes_s)
            cliffs, slopes = accumulate(reversed(self._weights[:count])), self._weights[count:]
            self._survival = [
                cliff + sum(map(mul, slopes, shares))
                for cliff, shares in zip(cliffs, reversed(self._slopes_at), strict=True)
            ]
        last = len(self.lifetimes_s) - 1
        return [self.lifetimes_s[max(last - bisect_left(self._survival, p), 0)] for p in chances]

    def _unexpired(self, age_s: float) -> float:
        return min(1.0, sum(map(mul, self._weights, self._curves(age_s))))

    def _curves(self, age_s: float) -> list[float]:
        """The share of entries that reach this age, under each curve."""
        passed = bisect_left(self.lifetimes_s, age_s)
        return [0.0] * passed + [1.0] * (len(self.lifetimes_s) - passed) + self._slopes(age_s)

    def _slopes(self, age_s: float) -> list[float]:
        return [0.5 ** (age_s / half_life_s) ** 2 for half_life_s in self._half_lives_s]

    def _starting_weights(self, estimate_s: float | None) -> list[float]:
        cliffs = _around(_TYPICAL_S, 1.2, self.lifetimes_s)
        usual = [_USUAL.get(lifetime_s, 0.0) for lifetime_s in self.lifetimes_s]
        cliffs = _blend(cliffs, _normalised(usual), sum(usual))
        slopes = _around(_TYPICAL_S, 1.2, self._half_lives_s)
        if estimate_s:
            cliffs = _blend(cliffs, _around(estimate_s, 0.4, self.lifetimes_s), _ESTIMATE_SHARE)
            slopes = _blend(slopes, _around(estimate_s, 0.6, self._half_lives_s), _ESTIMATE_SHARE)
        weights = [(1 - _SLOPES_SHARE) * w for w in cliffs] + [_SLOPES_SHARE * w for w in slopes]
        if self.stated_s is None:
            return weights
        # What is stated is a minimum: it is far more often exceeded than missed.
        spans_s = (*self.lifetimes_s, *self._half_lives_s)
        others = [
            w if span_s > self.stated_s else w / 5
            for w, span_s in zip(weights, spans_s, strict=True)
        ]
        stated = [0.0] * len(weights)
        stated[self.lifetimes_s.index(self.stated_s)] = 1.0
        return _blend(_normalised(others), stated, _STATED_SHARE)


def _candidates(named_s: float | None) -> tuple[float, ...]:
    """The usual grid, with a named lifetime on it and with candidates on both sides of that."""
    if named_s is None:
        return _LIFETIMES_S
    nearby = (named_s * factor for factor in (0.5, 0.75, 1.5, 2, 3, 5, 10))
    beyond = [s for s in nearby if not _LIFETIMES_S[0] <= s <= _LIFETIMES_S[-1]]
    return tuple(sorted({named_s, *beyond, *_LIFETIMES_S}))


def _around(centre_s: float, width: float, spans_s: tuple[float, ...]) -> list[float]:
    """A heavy-tailed bell over the logarithm of time, shared out among unevenly spaced spans."""
    logs = [math.log(span_s / centre_s) for span_s in spans_s]
    neighbours = zip([logs[0], *logs], logs, [*logs[1:], logs[-1]], strict=False)
    return _normalised(
        [(above - below) / (1 + (at / width) ** 2 / 4) ** 2.5 for below, at, above in neighbours]
    )


def _blend(first: list[float], second: list[float], share: float) -> list[float]:
    return [(1 - share) * a + share * b for a, b in zip(first, second, strict=True)]


def _normalised(weights: list[float]) -> list[float]:
    total = sum(weights)
    return [weight / total for weight in weights]
