"""The run of probes with the best expected net for one idle period.

A run is a cadence and a count. Each likely lifetime, less its margin, is a candidate cadence. A
probe is worth the chance that the user returns in the extra time that it buys, times what a rescue
saves. It costs its price, or a rebuild's if it misses, and only if the user is still away. A run
may include probes that lose, if those after them make up for it: some users always return late.
"""

import math
from collections.abc import Callable
from operator import attrgetter
from typing import NamedTuple

from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.money import Money

# The chances are estimates, so a probe that barely breaks even is all risk.
_LEAST_RETURN = 1.05
_FAR_LONGER = 1.5
_MOST_PROBES = 100  # How far a run is followed; it is planned again before every probe.


class IdleForecast(NamedTuple):
    """One idle period as it stands now."""

    belief: LifetimeBelief
    away: Callable[[float], float]
    """The chance that the user is still away at each moment of the idle period."""
    age_s: float
    """Since the entry was last used."""
    idle_s: float
    """Since the idle period began. All times in a run are on this clock."""
    probe: Money
    """The price of a probe that hits."""
    miss_cost: Money
    """What a rescue saves, which is also what a miss adds to a probe's price."""


class Limits(NamedTuple):
    """What the route and the guardrails leave to work with."""

    margin_s: Callable[[float], float]
    shortest_cadence_s: float = 0.0
    window_s: float = math.inf
    """No probe may leave later than this from now."""
    probes: float = math.inf


class ProbeRun(NamedTuple):
    lifetime_s: float
    """The lifetime that it is timed for."""
    probes: int
    rescue_chance: float
    spent: Money
    """An expected value: the user may return before any probe leaves."""
    pays: bool
    expected_net: float
    """With what the run may save later by proving a slower cadence safe."""


def best_run(forecast: IdleForecast, limits: Limits) -> ProbeRun | None:
    """Returns the best run, even if it loses, or None if the limits or the age leave none."""
    runs = []
    for index, (lifetime_s, _) in enumerate(forecast.belief.likely()):
        margin_s = limits.margin_s(lifetime_s)
        cadence_s = lifetime_s - margin_s
        # A late timer or a retry may use up most of the margin, but never all of it.
        in_time = forecast.age_s <= lifetime_s - margin_s / 4
        allowed = limits.shortest_cadence_s <= cadence_s <= forecast.age_s + limits.window_s
        if in_time and allowed and limits.window_s >= 0 and limits.probes >= 1:
            runs.append(_run(forecast, limits, index, cadence_s))
    return max(runs, key=attrgetter("pays", "expected_net"), default=None)


def _run(forecast: IdleForecast, limits: Limits, index: int, cadence_s: float) -> ProbeRun:
    belief, away, idle_s = forecast.belief, forecast.away, forecast.idle_s
    shorter, longer = belief.likely()[:index], belief.likely()[index:]
    lifetime_s, gain = longer[0][0], forecast.miss_cost * (1 - belief.stray)

    def outlasts(use_s: float) -> float:
        """Returns the chance that the user outstays an entry used then, and this cadence hits."""
        chance = 0.0
        for span_s, share in longer:  # Quicker than `sum`, and a replay spends most time here.
            chance += share * away(use_s + span_s)
        return chance

    used_s = idle_s - forecast.age_s
    probe_s = max(idle_s, used_s + cadence_s)
    first_hit, next_hit = belief.hit_chances(probe_s - used_s)
    waiting, lost = away(probe_s), outlasts(probe_s)
    # Under a shorter lifetime the first probe misses. That ends the run, but rebuilds the entry.
    rebuilt = sum([share * (waiting - away(probe_s + span_s)) for span_s, share in shorter])
    rescued = outlasts(used_s) - lost + rebuilt
    spent = waiting * (forecast.probe + (1 - first_hit) * forecast.miss_cost)

    # A safe cadence hides a longer lifetime, so the risk of one miss may be repaid later.
    spared = belief.close_calls() * (1 - shorter[0][0] / cadence_s) if shorter else 0
    insight = waiting * first_hit * max(0, spared) * forecast.probe
    excused = min(insight, waiting * (1 - belief.stray - first_hit) * forecast.miss_cost)
    # Not probing tests the lifetime for free, so while it may be far longer, ask for more.
    doubt = sum([share for span_s, share in longer if span_s > _FAR_LONGER * lifetime_s])
    hurdle = _LEAST_RETURN + doubt / 2

    best, price = (1, rescued, spent), forecast.probe + (1 - next_hit) * forecast.miss_cost
    deficit, never = 0.0, outlasts(math.inf)
    could_pay = (rescued + lost - never) * gain > hurdle * (spent - excused)
    for sent in range(1, int(min(limits.probes, _MOST_PROBES)) if could_pay else 1):
        probe_s += cadence_s
        if probe_s > idle_s + limits.window_s or deficit >= (lost - never) * gain:
            break
        still_lost = outlasts(probe_s)
        more_rescued = next_hit**sent * (lost - still_lost)
        more_spent = first_hit * next_hit ** (sent - 1) * away(probe_s) * price
        lost, rescued, spent = still_lost, rescued + more_rescued, spent + more_spent
        deficit += hurdle * more_spent - more_rescued * gain
        if deficit < 0:
            best, deficit = (sent + 1, rescued, spent), 0.0

    probes, rescued, spent = best
    now, saved = away(idle_s), max(0.0, rescued) * gain
    return ProbeRun(
        lifetime_s,
        probes,
        rescue_chance=max(0.0, rescued) / now,
        spent=round(spent / now),
        pays=saved > hurdle * (spent - excused),
        expected_net=(saved + insight - spent) / now,
    )
