"""`auto`: probe only while that is expected to pay, under what has been learned so far."""

import math

from keepwarm.durations import format_duration
from keepwarm.engine import guardrails
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.modes.mode import Mode, Situation, Verdict
from keepwarm.engine.pauses import PauseKind
from keepwarm.engine.planner import Limits, Outlook, Run, best_run
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.settings import SHORTEST_REMOTE_CADENCE_S
from keepwarm.engine.state import Hold
from keepwarm.money import format_usd

_WAITING_FOR = {
    PauseKind.TOOL: "the turn is running",
    PauseKind.USER: "the turn has ended",
    PauseKind.UNKNOWN: "the turn may have ended",
}


class Auto(Mode):
    def quiet_s(self, terms: Terms) -> float:
        shortest_s, _ = terms.belief.likely()[0]
        return shortest_s - terms.margin_s(shortest_s)

    def plan(self, situation: Situation) -> Plan | Reason:
        hold, terms = situation.conversation.hold, situation.terms
        outlook = _outlook(situation)
        run = best_run(outlook, _limits(situation, outlook))
        if run is None or not run.pays:
            return _why_not(situation, outlook, run)
        cadence = format_duration(run.lifetime_s - terms.margin_s(run.lifetime_s))
        probes = f"up to {run.probes} probes" if run.probes > 1 else "one probe"
        text = f"{_WAITING_FOR[hold.pause_kind]}: {probes} at {cadence}, {_odds(outlook, run)}"
        return _timed_for(run.lifetime_s, situation, f"{text}; {_belief(terms)}")

    def judge(self, situation: Situation, probed: Hold, plan: Plan, *, hit: bool) -> Verdict:
        return Verdict(counts_as_miss=not hit)


def _outlook(situation: Situation) -> Outlook:
    hold, terms, now = situation.conversation.hold, situation.terms, situation.now
    return Outlook(
        terms.belief,
        situation.conversation.paces[hold.pause_kind].applied_to(terms.absence(hold.pause_kind)),
        age_s=now - hold.last_use,
        # A long generation is waited for like a tool that began with the request.
        idle_s=now - (hold.started if hold.finished is None else hold.finished),
        probe=terms.probe_price(hold),
        rescue=hold.cacheable * terms.premium(hold.tokens),
    )


def _limits(situation: Situation, outlook: Outlook) -> Limits:
    conversation, terms, settings, now, login_expires = situation
    window_s = probes = math.inf
    if settings.maxidle_s and conversation.hold.finished is not None:
        window_s = settings.maxidle_s - outlook.idle_s
    if login_expires is not None:
        window_s = min(window_s, login_expires - now)
    if settings.cap and outlook.probe:
        probes = (settings.cap - conversation.session.tally.spent) // outlook.probe
    shortest_s = 0.0 if terms.target.local else SHORTEST_REMOTE_CADENCE_S
    return Limits(terms.margin_s, shortest_s, window_s, probes)


def _timed_for(lifetime_s: float, situation: Situation, text: str = "") -> Plan:
    last_use, margin_s = situation.conversation.hold.last_use, situation.terms.margin_s(lifetime_s)
    cadence_s = lifetime_s - margin_s
    return Plan(last_use + cadence_s, margin_s, last_use + lifetime_s, cadence_s, text)


def _why_not(situation: Situation, outlook: Outlook, run: Run | None) -> Reason:
    hold, terms = situation.conversation.hold, situation.terms
    usual = _timed_for(terms.belief.median_s, situation)
    if not terms.target.local and usual.cadence_s < SHORTEST_REMOTE_CADENCE_S:
        limit = format_duration(SHORTEST_REMOTE_CADENCE_S)
        text = f"a remote route is probed at most every {limit}, too seldom for this cache"
        return Reason(Why.NOT_WORTH_IT, f"{text}; {_belief(terms)}")
    if situation.now >= usual.deadline and not hold.overslept and hold.failed_at is None:
        return Reason(Why.EXPIRED, f"the entry has probably expired; {_belief(terms)}")
    if isinstance(stopped := guardrails.bounded(usual, situation, hold.started), Reason):
        return stopped
    if run is None or situation.now > usual.deadline - usual.margin_s / 4:
        return Reason(Why.EXPIRED, f"too late for a probe to arrive in time; {_belief(terms)}")
    text = f"{_WAITING_FOR[hold.pause_kind]}: a probe would not pay, {_odds(outlook, run)}"
    return Reason(Why.NOT_WORTH_IT, f"{text}; {_belief(terms)}")


def _odds(outlook: Outlook, run: Run) -> str:
    return (
        f"about {format_usd(run.spent)} for a {run.rescue_chance:.0%} chance"
        f" to save {format_usd(outlook.rescue)}"
    )


def _belief(terms: Terms) -> str:
    # The lab sends requests of its own, which only an API key allows.
    can_measure = not terms.belief.known and not terms.target.notional
    hint = "; `keepwarm lab lifetime` measures it" if can_measure else ""
    return terms.belief.describe() + hint
