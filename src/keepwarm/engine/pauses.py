"""When users come back from a pause.

For each kind of pause, a smooth prior gives the rate of return at each moment. The user's own
pauses then scale that rate up or down, in bands that each last twice as long as the one before.
Working with rates lets every pause count, however it ended: one cut short by an exit or a rewind,
or one that never ends, adds its waiting time and no return.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import accumulate, pairwise, product
from operator import mul, truediv


class PauseKind(StrEnum):
    """What the agent is waiting for. These names are stored."""

    TOOL = "tool"
    USER = "user"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class ReturnRate:
    """Returns per second, `t` into a pause: `pull / ((t + soon_s) * (1 + t / gone_s))`.

    The rate is level up to about `soon_s` and then falls as 1/t. Past `gone_s` it falls so fast
    that some users never return.
    """

    pull: float
    soon_s: float
    gone_s: float

    def total(self, t_s: float) -> float:
        """The rate's integral from zero."""
        ratio = (1 + t_s / self.soon_s) / (1 + t_s / self.gone_s)
        return self.pull * math.log(ratio) / (1 - self.soon_s / self.gone_s)

    def between(self, times_s: tuple[float, ...]) -> list[float]:
        return [end - start for start, end in pairwise(map(self.total, times_s))]


# Fitted by scripts/fit_prior.py on the traces of github.com/callanjfox/kv-cache-tester
# (Copyright 2024 Callan Fox, from research at WEKA, Apache-2.0).
PRIOR = {
    PauseKind.TOOL: ReturnRate(pull=1.25, soon_s=30, gone_s=600),
    PauseKind.USER: ReturnRate(pull=0.6, soon_s=150, gone_s=1250),
    PauseKind.UNKNOWN: ReturnRate(pull=0.7, soon_s=10, gone_s=1000),
}
SHORTEST_S = 120.0  # Shorter pauses hardly ever need a probe, so nothing is learned from them.

# A lifetime of a few seconds belongs to a demo or a test, whose pauses are as short: they last a
# few lifetimes. No provider's cache is that brief, and real people's pauses would never repay it.
_STAGED = ReturnRate(pull=3, soon_s=1500, gone_s=15000)
_STAGED_BELOW_S, _STAGED_AS_S = 30.0, 300.0

_BANDS = 8
EDGES_S = tuple(SHORTEST_S * 2**band for band in range(_BANDS + 1))
_STEPS = 3  # Points on the curve for each band.
_EARLY_STEPS = 4 * _STEPS
_TIMES_S = (
    0.0,
    *(SHORTEST_S * 2 ** (i / _STEPS) for i in range(1 - _EARLY_STEPS, _BANDS * _STEPS + 1)),
)

# How a user may differ from the prior: factors on `pull` and on `gone_s`, each with its chance.
# An agent that reports its exit leaves few pauses that never end, hence the large factors.
_PULL_FACTORS = {0.5: 0.2, 1.0: 0.65, 1.6: 0.15}
_GONE_FACTORS = {0.4: 0.2, 1.0: 0.64, 3.0: 0.1, 12.0: 0.06}
_BAND_RETURNS = 12.0  # In each band, the user's overall habit weighs as much as this many returns.
_CONVERSATION_RETURNS = 10.0  # In one conversation, the user's curve weighs as much as this many.
_EVIDENCE = 0.5  # Pauses come in like-minded runs, so each proves less than an independent one.
_MEMORY = 0.999  # Habits change: each pause fades those before it.
_REDRAW_AFTER = 0.02  # The curve is dear to draw, so it waits for this share of new evidence.
_LARGEST_TOTAL = 30.0  # Keeps every chance above zero, since plans divide by them.


class Absence:
    """The chance that the user is still away, as a pause of one kind goes on."""

    def __init__(self, prior: ReturnRate, speed: float = 1.0) -> None:
        self._prior = prior
        self._speed = speed
        self._times_s = [t_s / speed for t_s in _TIMES_S]
        self._band_ends_s = [edge_s / speed for edge_s in EDGES_S[1:]]
        self._steps = prior.between(_TIMES_S)
        self._totals = [prior.total(edge_s) for edge_s in EDGES_S]
        self._habits = _habits(prior)
        self._returns = [0.0] * _BANDS
        self._expected = [0.0] * _BANDS  # The returns that the prior expected in the time waited.
        self._tokens = self._stretches = 0.0
        self._pending = 0
        self._away: list[float] = []

    def at(self, t_s: float) -> float:
        away, times_s = self._away or self._curve(), self._times_s
        after = bisect_right(times_s, t_s)
        if after == 0:
            return 1.0
        if after == len(times_s):
            return away[-1]
        part = (t_s - times_s[after - 1]) / (times_s[after] - times_s[after - 1])
        return away[after - 1] + part * (away[after] - away[after - 1])

    def teaches(self, t_s: float) -> bool:
        return t_s * self._speed > SHORTEST_S

    def band_end_s(self, t_s: float) -> float:
        """When the band that is running at this time ends; infinity after the last."""
        return next((end_s for end_s in self._band_ends_s if end_s > t_s), math.inf)

    def observe(self, start_s: float, end_s: float, tokens: int, reused: float) -> None:
        """Learn from a stretch of a pause, timed from the end of a response.

        `reused` is the share of the prompt that a request reused at `end_s`, or zero if none came.
        Large prompts weigh more, as they do in the bill.
        """
        start, end = (
            self._prior.total(start_s * self._speed),
            self._prior.total(end_s * self._speed),
        )
        for band, (low, high) in enumerate(pairwise(self._totals)):
            if start < high and end > low:
                waited, came = min(end, high) - max(start, low), reused if end <= high else 0.0
                self._expected[band] = self._expected[band] * _MEMORY + tokens * waited
                self._returns[band] = self._returns[band] * _MEMORY + tokens * came
        self._tokens = self._tokens * _MEMORY + tokens
        self._stretches = self._stretches * _MEMORY + 1
        self._pending += 1
        if self._pending > _REDRAW_AFTER * self._stretches:
            self._away, self._pending = [], 0

    def _curve(self) -> list[float]:
        # Each band's scale holds at its middle, and glides from there to the next band's.
        bands = self._scales()
        scales = [bands[0]] * (_EARLY_STEPS + _STEPS // 2)
        for scale, following in pairwise([*bands, bands[-1]]):
            scales += (scale * (following / scale) ** (i / _STEPS) for i in range(_STEPS))
        rates = map(mul, self._steps, scales)
        self._away = [
            math.exp(-min(total, _LARGEST_TOTAL)) for total in accumulate(rates, initial=0.0)
        ]
        return self._away

    def _scales(self) -> list[float]:
        """The user's rate over the prior's in each band: a gamma-Poisson model under each habit."""
        per_token = _EVIDENCE * self._stretches / self._tokens if self._tokens else 0.0
        pairs = zip(self._returns, self._expected, strict=True)
        bands = [(seen * per_token, due * per_token) for seen, due in pairs]
        scores, estimates = [], []
        for score, scales in self._habits:
            estimate = []
            for (seen, due), scale in zip(bands, scales, strict=True):
                shape, rate = _BAND_RETURNS + seen, _BAND_RETURNS / scale + due
                score -= shape * math.log(rate) + _BAND_RETURNS * math.log(scale)
                estimate.append(shape / rate)
            scores.append(score)
            estimates.append(estimate)
        best = max(scores)
        weights = [math.exp(score - best) for score in scores]
        return [
            sum(map(mul, weights, band)) / sum(weights) for band in zip(*estimates, strict=True)
        ]


@cache
def _habits(prior: ReturnRate) -> list[tuple[float, list[float]]]:
    """Each habit's log chance, and its rate over the prior's in each band."""
    habits = []
    for (pull, p), (gone, q) in product(_PULL_FACTORS.items(), _GONE_FACTORS.items()):
        habit = ReturnRate(prior.pull * pull, prior.soon_s, prior.gone_s * gone)
        scales = map(truediv, habit.between(EDGES_S), prior.between(EDGES_S))
        habits.append((math.log(p * q), list(scales)))
    return habits


@dataclass(slots=True)
class Pace:
    """How much sooner the user comes back to one conversation than to the others."""

    returns: float = 0.0
    expected: float = 0.0

    def observe(self, absence: Absence, length_s: float, reused: float) -> None:
        counted_from_s = absence.band_end_s(0)
        if length_s > counted_from_s:
            self.returns += reused
            self.expected += math.log(absence.at(counted_from_s) / absence.at(length_s))

    def applied_to(self, absence: Absence) -> Callable[[float], float]:
        factor = (_CONVERSATION_RETURNS + self.returns) / (_CONVERSATION_RETURNS + self.expected)
        return lambda t_s: math.pow(absence.at(t_s), factor)


def fresh_absences(stated_s: float | None) -> dict[PauseKind, Absence]:
    """What is assumed of a new user, in front of a cache with this stated lifetime."""
    if stated_s is not None and stated_s < _STAGED_BELOW_S:
        return {kind: Absence(_STAGED, _STAGED_AS_S / stated_s) for kind in PauseKind}
    return {kind: Absence(PRIOR[kind]) for kind in PauseKind}
