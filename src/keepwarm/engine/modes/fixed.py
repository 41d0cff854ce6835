"""`fixed`: the cadence that the user set, until a miss drops it to a safe floor."""

from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import BackedOff
from keepwarm.engine.modes.mode import (
    SHORTEST_USUAL_LIFETIME_S,
    CadenceMode,
    Situation,
    Verdict,
    starting_cadence_s,
)
from keepwarm.engine.reasons import Plan
from keepwarm.engine.settings import SHORTEST_REMOTE_CADENCE_S
from keepwarm.engine.state import Hold


class Fixed(CadenceMode):
    def cadence(self, situation: Situation) -> tuple[float, str]:
        terms, interval_s = situation.terms, situation.settings.interval_s
        chosen_s = interval_s or starting_cadence_s(terms)
        if _back_off(situation) in terms.known.back_offs and chosen_s > _floor_s(terms):
            return _floor_s(terms), "fixed, backed off after a miss"
        if terms.stated_s and chosen_s >= terms.stated_s:
            return chosen_s, "fixed; warning: interval is not below the cache's lifetime"
        return chosen_s, "fixed"

    def judge(self, situation: Situation, probed: Hold, plan: Plan, *, hit: bool) -> Verdict:
        if hit:
            return Verdict()
        if plan.cadence_s <= _floor_s(situation.terms):
            return Verdict(counts_as_miss=True)
        # The miss has rebuilt the entry, so probing goes on, sooner.
        return Verdict([_back_off(situation)])


def _back_off(situation: Situation) -> BackedOff:
    return BackedOff(situation.terms.target.cache, situation.settings.interval_s, situation.payer)


def _floor_s(terms: Terms) -> float:
    floor_s = min(SHORTEST_USUAL_LIFETIME_S, starting_cadence_s(terms))
    return floor_s if terms.target.local else max(floor_s, SHORTEST_REMOTE_CADENCE_S)
