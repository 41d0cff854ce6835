"""`smart`: a cadence that grows while probes hit, and parks at the first miss."""

from dataclasses import dataclass

from keepwarm.engine.lessons import CacheId, SmartCadence
from keepwarm.engine.modes.mode import CadenceMode, Situation, Verdict, starting_cadence_s
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.state import Hold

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

    def plan(self, situation: Situation) -> Plan | Reason:
        stored = situation.terms.known.smart.get(situation.payer)
        if stored and stored.parked:
            return Reason(Why.PARKED, "parked after a miss; set mode=smart to go on")
        return super().plan(situation)

    def cadence(self, situation: Situation) -> tuple[float, str]:
        terms = situation.terms
        if situation.conversation.hold.tokens > LARGEST_PROMPT_TO_RISK:
            return starting_cadence_s(terms), "smart, no growth above 200k tokens"
        if terms.stated_s:
            return starting_cadence_s(terms), "smart, held under the known lifetime"
        trial = self._trial(situation)
        return trial.cadence_s, f"smart, {trial.hits} of {HITS_TO_CONFIRM} hits"

    def judge(self, situation: Situation, probed: Hold, plan: Plan, *, hit: bool) -> Verdict:
        terms, cache, payer = situation.terms, probed.target.cache, situation.payer
        floor_s, trial = starting_cadence_s(terms), self._trial(situation)
        if not hit:
            stepped_back_s = max(floor_s, plan.cadence_s - STEP_S)
            return Verdict([SmartCadence(cache, stepped_back_s, parked=True, payer=payer)])
        if terms.stated_s or (trial.after and trial.after.parked):
            return Verdict()
        if probed.tokens > LARGEST_PROMPT_TO_RISK:
            trial.hits = 0
            back_to_floor = SmartCadence(cache, floor_s, parked=False, payer=payer)
            return Verdict([back_to_floor] if trial.cadence_s > floor_s else [])
        trial.hits += plan.cadence_s == trial.cadence_s
        if trial.hits < HITS_TO_CONFIRM:
            return Verdict()
        confirmed = SmartCadence(cache, trial.cadence_s, parked=False, payer=payer)
        self._trials[cache, payer] = _Trial(confirmed, trial.cadence_s + STEP_S)
        return Verdict([confirmed])

    def _trial(self, situation: Situation) -> _Trial:
        """The trial in progress. Any newer lesson, from this process or another, ends it."""
        terms, key = situation.terms, (situation.terms.target.cache, situation.payer)
        stored, trial = terms.known.smart.get(situation.payer), self._trials.get(key)
        if trial is None or trial.after is not stored:
            cadence_s = max(starting_cadence_s(terms), stored.confirmed_s if stored else 0)
            trial = self._trials[key] = _Trial(stored, cadence_s)
        return trial
