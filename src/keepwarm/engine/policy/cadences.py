"""The two modes that probe at a steady pace."""

import math
from dataclasses import dataclass

from keepwarm.engine.policy.mode import (
    SHORTEST_USUAL_LIFETIME_S,
    CadenceMode,
    PlanningContext,
    starting_cadence_s,
)
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.learning.lessons import BackedOff, CacheId, Lesson, SmartCadence


class Fixed(CadenceMode):
    def quiet_s(self, profile: CacheProfile) -> float:
        return min(_floor_s(profile), profile.settings.interval_s or math.inf)

    def cadence(self, context: PlanningContext) -> tuple[float, str]:
        profile, interval_s = context.profile, context.settings.interval_s
        chosen_s = interval_s or starting_cadence_s(profile)
        if _back_off(context) in profile.known.back_offs and chosen_s > _floor_s(profile):
            return _floor_s(profile), "fixed, backed off after a miss"
        if profile.stated_s and chosen_s >= profile.stated_s:
            return chosen_s, "fixed; warning: interval is not below the cache's lifetime"
        return chosen_s, "fixed"

    def judge(self, context: PlanningContext, plan: Plan, *, hit: bool) -> list[Lesson]:
        if hit or plan.cadence_s <= _floor_s(context.profile):
            return []
        # The miss has rebuilt the entry, so probing goes on, sooner.
        return [_back_off(context)]


def _back_off(context: PlanningContext) -> BackedOff:
    return BackedOff(context.profile.target.cache, context.settings.interval_s, context.payer)


def _floor_s(profile: CacheProfile) -> float:
    floor_s = min(SHORTEST_USUAL_LIFETIME_S, starting_cadence_s(profile))
    return max(floor_s, profile.shortest_cadence_s)


STEP_S = 30.0
HITS_TO_CONFIRM = 3
LARGEST_PROMPT_TO_RISK = 200_000


@dataclass(slots=True)
class _Trial:
    """A cadence that is not confirmed yet, and so is not stored."""

    after: SmartCadence | None
    cadence_s: float
    hits: int = 0


class Smart(CadenceMode):
    def __init__(self) -> None:
        self._trials: dict[tuple[CacheId, str], _Trial] = {}

    def quiet_s(self, profile: CacheProfile) -> float:
        return _floor_s(profile)

    def pause(self, context: PlanningContext) -> Reason | None:
        stored = context.profile.known.smart.get(context.payer)
        if stored and stored.parked:
            return Reason(Why.PARKED, "parked after a miss; set mode=smart to go on")
        return None

    def cadence(self, context: PlanningContext) -> tuple[float, str]:
        profile = context.profile
        if context.request.tokens > LARGEST_PROMPT_TO_RISK:
            return starting_cadence_s(profile), "smart, no growth above 200k tokens"
        if profile.stated_s:
            return starting_cadence_s(profile), "smart, kept under the known lifetime"
        trial = self._trial(context)
        return trial.cadence_s, f"smart, {trial.hits} of {HITS_TO_CONFIRM} hits"

    def judge(self, context: PlanningContext, plan: Plan, *, hit: bool) -> list[Lesson]:
        profile, cache, payer = context.profile, context.profile.target.cache, context.payer
        floor_s = starting_cadence_s(profile)
        trial = self._trials[cache, payer] = self._trial(context)
        if not hit:
            stepped_back_s = max(floor_s, plan.cadence_s - STEP_S)
            return [SmartCadence(cache, stepped_back_s, parked=True, payer=payer)]
        if profile.stated_s or (trial.after and trial.after.parked):
            return []
        if context.request.tokens > LARGEST_PROMPT_TO_RISK:
            trial.hits = 0
            back_to_floor = SmartCadence(cache, floor_s, parked=False, payer=payer)
            return [back_to_floor] if trial.cadence_s > floor_s else []
        if plan.cadence_s == trial.cadence_s:
            trial.hits += 1
        if trial.hits < HITS_TO_CONFIRM:
            return []
        confirmed = SmartCadence(cache, trial.cadence_s, parked=False, payer=payer)
        self._trials[cache, payer] = _Trial(confirmed, trial.cadence_s + STEP_S)
        return [confirmed]

    def _trial(self, context: PlanningContext) -> _Trial:
        """Returns the trial in progress. Any newer lesson, from any process, ends it."""
        profile, key = context.profile, (context.profile.target.cache, context.payer)
        stored, trial = profile.known.smart.get(context.payer), self._trials.get(key)
        if trial is None or trial.after is not stored:
            cadence_s = max(starting_cadence_s(profile), stored.confirmed_s if stored else 0)
            trial = _Trial(stored, cadence_s)
        return trial
