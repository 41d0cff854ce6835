"""What one choice of settings would have netted.

The real engine decides when to probe. A rescue is then worth only what that return's miss cost in
the logs, so no trial can save what was never lost.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal, NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.learning.idle_times import SHORTEST_S
from keepwarm.money import Money
from keepwarm.replay import Cache, Recording, TraceRow, replay
from keepwarm.replay.provider import Entry
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.history import LoggedRequest, Stretch

# The engine neither probes in so short a gap nor learns from it, unless `interval` is shorter.
_BURST_GAP_S = 45.0
_FEWEST_DAYS = 3
_BURST_SHARE = 0.4  # Of a stated lifetime. A hit so far inside it is no news either.


Guess = Literal["low", "middle", "high"]


class Trial(NamedTuple):
    settings: Settings
    guess: Guess = "middle"
    """Where in its interval to put each lifetime that is in doubt."""
    exits: bool = True
    """Logs show none, but under `run` an agent reports its exit."""


@dataclass(slots=True)
class TrialResult:
    probes: int = 0
    spent: Money = 0
    saved: Money = 0
    spent_at_ends: Money = 0
    """After a conversation's last response."""
    plan_probe_tokens: int = 0
    plan_saved_tokens: int = 0
    plan_net: Money = 0
    """The notional part of `net`."""

    @property
    def net(self) -> Money:
        return self.saved - self.spent


class _Stake(NamedTuple):
    """What a live entry was worth to the request that began a row."""

    gap_s: float
    tokens: int
    premium: Money


class _Script(NamedTuple):
    """One stretch, as the replay takes it. It is kept small, since workers get a copy."""

    caches: dict[Guess, Cache]
    notional: bool
    recording: Recording
    stakes: list[_Stake]

    @property
    def day(self) -> float:
        return self.recording.rows[0].t_start_s // 86_400

    @property
    def at_stake(self) -> Money:
        late = (one for one in self.stakes if one.gap_s > self.caches["middle"].lifetime_s)
        return sum(stake.tokens * stake.premium for stake in late)


class Trials:
    """Past `most_rows`, only one day in a few is replayed, and the result is scaled up."""

    def __init__(
        self, caches: Sequence[LoggedCache], settings: Settings, most_rows: float = math.inf
    ) -> None:
        self._scripts: list[_Script] = []
        for cache in caches:
            simulated = _simulated(cache)
            burst_gap_s = min(_burst_gap_s(cache), settings.interval_s or math.inf)
            for stretch in cache.history.stretches:
                rows, returns = _folded(stretch, burst_gap_s)
                recording = Recording(str(len(self._scripts)), rows, "user", "", stretch.subagent)
                stakes = [_Stake(r.gap_s, cache.rescuable(r), cache.premium(r)) for r in returns]
                self._scripts.append(_Script(simulated, cache.notional, recording, stakes))
        self.one_day_in, self._scale = 1, 1.0
        if self.rows > most_rows:
            self._thin_out(math.ceil(self.rows / most_rows))

    def _thin_out(self, one_day_in: int) -> None:
        """Whole days are kept, so that the daily cap binds as it would have."""
        days = set(sorted({script.day for script in self._scripts})[::one_day_in])
        kept = [script for script in self._scripts if script.day in days]
        if len(days) >= _FEWEST_DAYS and (at_stake := sum(script.at_stake for script in kept)):
            self._scale = sum(script.at_stake for script in self._scripts) / at_stake
            self._scripts, self.one_day_in = kept, one_day_in

    @property
    def rows(self) -> int:
        return sum(len(script.recording.rows) for script in self._scripts)

    def run(self, trial: Trial) -> TrialResult:
        history = [(script.recording, script.caches[trial.guess]) for script in self._scripts]
        # Own prices and lifetimes are already part of each cache.
        result = replay(history, replace(trial.settings, routes={}, prices={}), exits=trial.exits)
        outcome = TrialResult()
        for script, entry in zip(self._scripts, result.entries, strict=True):
            _add(outcome, script, entry)
        return TrialResult(*(round(figure * self._scale) for figure in astuple(outcome)))


def _burst_gap_s(cache: LoggedCache) -> float:
    if cache.lifetime.basis != "stated":
        return _BURST_GAP_S
    return min(_BURST_SHARE * cache.lifetime.assumed_s, SHORTEST_S)


def _simulated(cache: LoggedCache) -> dict[Guess, Cache]:
    assert cache.price
    name, lifetime = " ".join(map(str, cache.key)), cache.lifetime
    middle = Cache(
        name, cache.price, lifetime.assumed_s, lifetime.stated_s, cache.strays.cold_share
    )
    if lifetime.basis != "guess":
        return {"low": middle, "middle": middle, "high": middle}
    low, high = (replace(middle, lifetime_s=end_s) for end_s in (lifetime.low_s, lifetime.high_s))
    return {"low": low, "middle": middle, "high": high}


def _folded(stretch: Stretch, burst_gap_s: float) -> tuple[list[TraceRow], list[LoggedRequest]]:
    """One row for each burst of requests, which is far quicker to replay, and who began it.

    Idle periods keep their length, so a conversation's later rows come early by its bursts' length.
    """
    rows: list[TraceRow] = []
    returns: list[LoggedRequest] = []
    early_s = 0.0
    for request in stretch.requests:
        call = request.call
        if rows and request.gap_s < burst_gap_s and call.prompt_tokens >= rows[-1].reusable_tokens:
            early_s += request.gap_s
            start_s, _, _, reusable, _, _ = rows.pop()
        else:
            start_s, reusable = call.start - early_s, request.reusable
            returns.append(request)
        tokens = call.prompt_tokens, reusable, call.output_tokens
        rows.append(TraceRow(start_s, call.duration, *tokens, call.ended_with))
    if stretch.left_at is not None:  # An empty prompt releases the capture, as the move did.
        rows.append(TraceRow(stretch.left_at - early_s, 0.0, 0, 0, 0, "end_turn"))
    return rows, returns


def _add(outcome: TrialResult, script: _Script, entry: Entry) -> None:
    rows, times_s = script.recording.rows, entry.probe_times_s
    if not times_s:
        return
    rescues = list(_rescued(script, entry))
    saved = sum(stake.tokens * stake.premium for stake in rescues)
    ended_s = rows[-1].t_start_s + rows[-1].duration_s
    outcome.probes += len(times_s)
    outcome.spent += entry.spent
    outcome.saved += saved
    outcome.spent_at_ends += (len(times_s) - bisect_left(times_s, ended_s)) * entry.probe_price()
    if script.notional:
        starts_s = [row.t_start_s for row in rows]
        probed = (rows[max(0, bisect_left(starts_s, t_s) - 1)] for t_s in times_s)
        outcome.plan_probe_tokens += sum(row.prompt_tokens for row in probed)
        outcome.plan_saved_tokens += sum(stake.tokens for stake in rescues)
        outcome.plan_net += saved - entry.spent


def _rescued(script: _Script, entry: Entry) -> Iterator[_Stake]:
    """The returns that came too late by themselves, but soon enough after a probe."""
    for row, stake in zip(script.recording.rows, script.stakes, strict=False):
        earlier = bisect_left(entry.probe_times_s, row.t_start_s)
        age_s = row.t_start_s - entry.probe_times_s[earlier - 1] if earlier else math.inf
        if entry.alive(age_s) and not entry.alive(stake.gap_s):
            yield stake
