"""When users come back from an idle period.

For each kind of idle period, a smooth prior gives the rate of return at each moment. The user's own
idle periods then scale that rate up or down: at each moment, by the returns seen around it over
those that the prior expected. Working with rates lets every one count, however it ended: one cut
short by an exit or a rewind, or one that never ends, adds its waiting time and no return.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate, pairwise
from operator import mul, truediv


class IdleKind(StrEnum):
    """What the agent is waiting for. These names are stored."""

    TOOL = "tool"
    USER = "user"
    UNKNOWN = "unknown"
    SUBAGENT = "subagent"
    TASK = "task"
    """A command in the background, which wakes the agent if it ever ends."""
    PARENT = "parent"
    """A subagent has finished, and only another message from its parent would resume it."""


@dataclass(frozen=True, slots=True)
class ReturnRate:
    """Returns per second, `t` into an idle period: `pull / ((t + soon_s) * (1 + t / gone_s))`.

    The rate is level up to about `soon_s` and then falls as 1/t. Past `gone_s` it falls so fast
    that some users never return.
    """

    pull: float
    soon_s: float
    gone_s: float
    guess_weight: float = field(default=0.0, repr=False)
    """For a rate that no trace was fitted on, how many of the user's returns it weighs."""

    def total(self, t_s: float) -> float:
        """Returns the rate's integral from zero."""
        ratio = (1 + t_s / self.soon_s) / (1 + t_s / self.gone_s)
        return self.pull * math.log(ratio) / (1 - self.soon_s / self.gone_s)

    @property
    def never(self) -> float:
        """The share of idle periods that do not end."""
        ratio = self.soon_s / self.gone_s
        return math.pow(ratio, self.pull / (1 - ratio))


# Fitted by scripts/fit_prior.py on the traces of github.com/callanjfox/kv-cache-tester
# (Copyright 2024 Callan Fox, from research at WEKA, Apache-2.0).
PRIOR = {
    IdleKind.TOOL: ReturnRate(pull=1.25, soon_s=30, gone_s=600),
    IdleKind.USER: ReturnRate(pull=0.6, soon_s=150, gone_s=1250),
    IdleKind.UNKNOWN: ReturnRate(pull=0.7, soon_s=10, gone_s=1000),
    # Guesses: a subagent nearly always ends, a task mostly does, and few subagents are resumed.
    IdleKind.SUBAGENT: ReturnRate(pull=2.5, soon_s=1500, gone_s=50_000, guess_weight=12),
    IdleKind.TASK: ReturnRate(pull=2.2, soon_s=1400, gone_s=8000, guess_weight=4),
    IdleKind.PARENT: ReturnRate(pull=0.05, soon_s=150, gone_s=1250, guess_weight=0.4),
}
SHORTEST_S = 120.0  # Shorter idle periods hardly ever need a probe, so they teach nothing.

# Idle time is reported in bands, each twice as long as the last. The curve has a few steps to each.
_BANDS, _STEPS = 8, 3
EDGES_S = tuple(SHORTEST_S * 2**band for band in range(_BANDS + 1))
_EARLY_STEPS = 4 * _STEPS
_TIMES_S = (
    0.0,
    *(SHORTEST_S * 2 ** (i / _STEPS) for i in range(1 - _EARLY_STEPS, _BANDS * _STEPS + 1)),
)

_PRIOR_RETURNS = 12.0  # At each step, the prior weighs as much as this many of the user's returns.
_SPREAD = 0.65  # Evidence at one step counts this much at the next.
_CONVERSATION_RETURNS = 10.0  # In one conversation, the user's curve weighs as much as this many.
_MEMORY = 0.999  # Habits change: each idle period fades those before it.
_LEAVING_MEMORY = 0.98
_FOLLOW_UP_PRIOR, _FOLLOW_UP_MEMORY = 5.0, 0.99
_LEFT_OPEN_AT_FIRST = 0.5
_LEFT_OPEN_WEIGHT = 2.0  # In prompt exits, which come cheap: a script leaves one with every run.
_REDRAW_AFTER = 0.02  # The curve is dear to draw, so it waits for this share of new evidence.
_LARGEST_TOTAL = 30.0  # Keeps every chance above zero, since plans divide by them.


class IdleTimes:
    """The chance that the user is still away, as an idle period of one kind goes on."""

    def __init__(self, prior: ReturnRate, speed: float = 1.0) -> None:
        self._prior = prior
        self._speed = speed
        self._times_s = [t_s / speed for t_s in _TIMES_S]
        self._band_ends_s = [*(edge_s / speed for edge_s in EDGES_S[1:]), math.inf]
        self._totals = [prior.total(t_s) for t_s in _TIMES_S]
        self._returns = [0.0] * (len(_TIMES_S) - 1)
        self._expected = list(self._returns)  # The returns that the prior expected meanwhile.
        self._tokens = self._stretches = 0.0
        self._closed = self._left = 0.0
        self._pending = 0
        self._away: list[float] = []

    def at(self, t_s: float) -> float:
        away, times_s = self._away or self._curve(), self._times_s
        after = bisect_right(times_s, t_s)
        if not 0 < after < len(times_s):
            return away[-1] if after else 1.0
        start_s, start = times_s[after - 1], away[after - 1]
        return start + (t_s - start_s) / (times_s[after] - start_s) * (away[after] - start)

    def teaches(self, t_s: float) -> bool:
        return t_s * self._speed > SHORTEST_S

    def band_end_s(self, t_s: float) -> float:
        """Returns when the band that is running at this time ends; infinity after the last."""
        return self._band_ends_s[bisect_right(self._band_ends_s, t_s, hi=_BANDS)]

    def observe(self, start_s: float, end_s: float, tokens: int, reused: float) -> None:
        """Learn from a stretch of an idle period, timed from the end of a response.

        `reused` is the share of the prompt that a request reused at `end_s`, or zero if none came.
        Large prompts weigh more, as they do in the bill.
        """
        totals = self._totals
        start, end = (self._prior.total(t_s * self._speed) for t_s in (start_s, end_s))
        first = max(bisect_right(totals, start) - 1, _EARLY_STEPS)
        for step in range(first, min(bisect_left(totals, end), len(self._returns))):
            low, high = totals[step], totals[step + 1]
            waited, came = min(end, high) - max(start, low), reused if end <= high else 0.0
            self._expected[step] = self._expected[step] * _MEMORY + tokens * waited
            self._returns[step] = self._returns[step] * _MEMORY + tokens * came
        self._tokens = self._tokens * _MEMORY + tokens
        self._stretches = self._stretches * _MEMORY + 1
        self._note_evidence()

    def observe_leaving(self, promptly: bool) -> None:
        """Learn how a conversation was left: by an exit soon after its last reply, or open.

        The prior's users never report an exit. One who does is likelier to be back if none came.
        """
        if self._prior.guess_weight:
            return
        self._closed = self._closed * _LEAVING_MEMORY + (1 if promptly else 0)
        self._left = self._left * _LEAVING_MEMORY + (1 if promptly else _LEFT_OPEN_WEIGHT)
        self._note_evidence()

    def _note_evidence(self) -> None:
        self._pending += 1
        if self._pending > _REDRAW_AFTER * self._stretches:
            self._away, self._pending = [], 0

    def _curve(self) -> list[float]:
        gone_at_once = self._prior.never * self._closed / (self._left + _LEFT_OPEN_AT_FIRST)
        staying = (math.exp(-total) - gone_at_once for total in self._totals)
        rates = [math.log(before / after) for before, after in pairwise(staying)]
        raised = map(truediv, rates, (end - start for start, end in pairwise(self._totals)))

        weight = self._prior.guess_weight or _PRIOR_RETURNS
        tokens = weight * (self._tokens / self._stretches if self._tokens else 1)
        seen, due = _blurred(self._returns), _blurred(list(map(mul, self._expected, raised)))
        scales = ((tokens + some) / (tokens + of) for some, of in zip(seen, due, strict=True))
        totals = accumulate(map(mul, rates, scales), initial=0.0)
        self._away = [math.exp(-min(total, _LARGEST_TOTAL)) for total in totals]
        return self._away


def _blurred(values: list[float]) -> list[float]:
    """Returns each value with its neighbours added, the further the fainter."""

    def carried(so_far: float, value: float) -> float:
        return so_far * _SPREAD + value

    forward, backward = accumulate(values, carried), list(accumulate(reversed(values), carried))
    return [a + b - own for a, b, own in zip(forward, reversed(backward), values, strict=True)]


@dataclass(slots=True)
class Pace:
    """How much sooner the user comes back to one conversation than to the others."""

    returns: float = 0.0
    expected: float = 0.0

    def observe(self, idle_times: IdleTimes, length_s: float, reused: float) -> None:
        counted_from_s = idle_times.band_end_s(0)
        if length_s > counted_from_s:
            self.returns += reused
            self.expected += math.log(idle_times.at(counted_from_s) / idle_times.at(length_s))

    def applied_to(self, idle_times: IdleTimes) -> Callable[[float], float]:
        factor = (_CONVERSATION_RETURNS + self.returns) / (_CONVERSATION_RETURNS + self.expected)
        at = idle_times.at
        return at if factor == 1 else lambda t_s: at(t_s) ** factor


@dataclass(slots=True)
class FollowUps:
    """How many of a program's conversations get a second request. A script's seldom do."""

    opened: float = 0.0
    continued: float = 0.0

    def note(self, request_number: int) -> None:
        if request_number == 1:
            self.opened = self.opened * _FOLLOW_UP_MEMORY + 1
            self.continued *= _FOLLOW_UP_MEMORY
        elif request_number == 2:
            self.continued += 1

    @property
    def chance(self) -> float:
        """The chance of a return after a first request, as a share of the usual chance."""
        return min(1.0, (self.continued + _FOLLOW_UP_PRIOR + 1) / (self.opened + _FOLLOW_UP_PRIOR))


def fresh_idle_times(stated_s: float | None) -> dict[IdleKind, IdleTimes]:
    """Returns what is assumed of a new user.

    A cache that is briefer than any idle period the prior learns from serves a program or a
    person who is as much quicker, so time is scaled to it.
    """
    speed = max(1.0, SHORTEST_S / stated_s) if stated_s else 1.0
    return {kind: IdleTimes(PRIOR[kind], speed) for kind in IdleKind}
