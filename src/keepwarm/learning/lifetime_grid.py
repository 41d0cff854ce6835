"""What reads at known ages say about a cache's lifetime.

An entry's chance to hit is (1 - stray) * S(age). S is a logistic curve in the logarithm of age:
its middle is the lifetime, and its width runs from a cliff to a slow fade. All three parameters lie
on a grid, and each read reweighs the grid by Bayes' rule.

This serves a finished set of reads, as from the lab or from logs. `LifetimeBelief` serves the
engine, which must answer in microseconds and forget. A bundle's figures are checked by running this
model again, so its arithmetic is part of that format.
"""

import math
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]

CONFIDENCE = 0.9

_POINTS = 400
_BEYOND_RANGE = 1.5  # The grid is wider than the ages, so that "longer than all" can be said.
_WIDTHS = {0.002: 0.7, 0.03: 0.1, 0.1: 0.07, 0.25: 0.07, 0.6: 0.06}  # Each with its prior weight.
_STRAYS = {0.002: 0.2, 0.02: 0.2, 0.05: 0.18, 0.1: 0.16, 0.15: 0.11, 0.22: 0.09, 0.35: 0.06}
_FADES_FROM_WIDTH = 0.1


class Estimate(NamedTuple):
    middle: float
    low: float
    high: float


class LifetimeGrid:
    def __init__(self, min_age_s: float, max_age_s: float, late_hit: float = 0.001) -> None:
        """`late_hit` is the chance that a read hits although its own entry has expired."""
        self._late_hit = late_hit
        self._ages = np.geomspace(min_age_s / _BEYOND_RANGE, max_age_s * _BEYOND_RANGE, _POINTS)
        self._widths = np.array(list(_WIDTHS))
        self._strays = np.array(list(_STRAYS))
        prior = np.outer(list(_WIDTHS.values()), list(_STRAYS.values()))
        # Lifetime x width x stray share.
        self._weights: Floats = np.tile(prior / _POINTS, (_POINTS, 1, 1))

    def observe(self, age_s: float, hit: bool) -> None:
        chance = self._hit_chance(age_s)
        self._weights *= chance if hit else 1 - chance
        self._weights /= self._weights.sum()

    def lifetime(self) -> Estimate:
        """Returns the age by which half of the entries have expired."""
        middle, low, high = _estimate(self._ages, self._weights.sum(axis=(1, 2)))
        # A cliff can stand anywhere between two points of the grid.
        step = float(self._ages[1] / self._ages[0])
        return Estimate(middle, low / step, high * step)

    def hit_chance(self, age_s: float) -> Estimate:
        return _estimate(self._hit_chance(age_s).ravel(), self._weights.ravel())

    @property
    def fades(self) -> bool:
        """Whether entries more likely go one by one than all at the same age."""
        return bool(self._weights[:, self._widths >= _FADES_FROM_WIDTH].sum() > 0.5)

    def unexpired(self, age_s: float) -> float:
        """Returns the chance that an entry reaches this age, stray misses apart."""
        return float((self._unexpired(age_s) * self._weights.sum(axis=2)).sum())

    def age_reached_by(self, share: float) -> float:
        """Returns the inverse of `unexpired`."""
        # Summed by hand: a matrix product would start BLAS threads for a millisecond's work.
        shares = np.einsum("ac,c->a", self._unexpired_on_grid, self._weights.sum(axis=2).ravel())
        return math.exp(np.interp(-share, -shares, np.log(self._ages)))

    @cached_property
    def _unexpired_on_grid(self) -> Floats:
        return np.stack([self._unexpired(age).ravel() for age in self._ages])

    def _unexpired(self, age_s: float) -> Floats:
        past = np.log(max(age_s, 1e-6) / self._ages)[:, None] / self._widths
        return np.asarray(0.5 - 0.5 * np.tanh(past / 2))

    def _hit_chance(self, age_s: float) -> Floats:
        alive: Floats = self._unexpired(age_s)[:, :, None] * (1 - self._strays - self._late_hit)
        return alive + self._late_hit


def _estimate(values: Floats, weights: Floats) -> Estimate:
    order = np.argsort(values)
    tail = (1 - CONFIDENCE) / 2
    places = np.searchsorted(np.cumsum(weights[order]), [0.5, tail, 1 - tail])
    return Estimate(*(float(value) for value in values[order][places]))
