"""`auto`: probe only while that is expected to pay, under what has been learned so far."""

import math
from collections.abc import Callable
from dataclasses import replace

from keepwarm.durations import format_duration
from keepwarm.engine import waits
from keepwarm.engine.policy import guardrails
from keepwarm.engine.policy.mode import Mode, PlanningContext
from keepwarm.engine.policy.planner import IdleForecast, Limits, ProbeRun, best_run
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.learning.idle_times import IdleKind
from keepwarm.money import format_usd

_WAITING_FOR = {
    IdleKind.TOOL: "the turn is running",
    IdleKind.USER: "the turn has ended",
    IdleKind.UNKNOWN: "the turn may have ended",
    IdleKind.SUBAGENT: "a subagent is at work",
    IdleKind.TASK: "a background task is running",
    IdleKind.PARENT: "the subagent has finished",
}
_WAKE_UP_FAILS = 0.02
_NO_PROBE = Reason(Why.NOT_WORTH_IT, "")


class Auto(Mode):
    def quiet_s(self, profile: CacheProfile) -> float:
        shortest_s, _ = profile.belief.likely()[0]
        return shortest_s - profile.margin_s(shortest_s)

    def plan(self, context: PlanningContext) -> Plan | Reason:
        profile = context.profile
        forecast, (latest, affordable) = _forecast(context), guardrails.room(context)
        limits = profile.margin_s, profile.shortest_cadence_s, latest - context.now, affordable
        run = best_run(forecast, Limits(*limits))
        if run is None or not run.pays:
            return _why_not(context, forecast, run) if context.explains else _NO_PROBE
        plan = _timed_for(run.lifetime_s, context, run.probes)
        if not context.explains:
            return plan
        every = format_duration(plan.cadence_s)
        probes = f"up to {run.probes} probes, one every {every}," if run.probes > 1 else "one probe"
        text = f"{_waiting_for(context)}: {probes} {_odds(forecast, run)}; {_belief(profile)}"
        return replace(plan, text=text)


def _forecast(context: PlanningContext) -> IdleForecast:
    period, profile, now = context.period, context.profile, context.now
    # A long generation is waited for like a tool that began with the request.
    began = period.started if period.finished is None else period.finished
    age_s, price = now - context.last_use, context.probe_price
    # A stray miss also rewrites the opening that others keep warm, which no rescue can save.
    opening = context.request.cacheable - context.miss_tokens()
    price += round(profile.belief.stray * opening * profile.premium(context.request.tokens))
    away = _away(context, began)
    return IdleForecast(profile.belief, away, age_s, now - began, price, context.miss_cost)


def _away(context: PlanningContext, began: float) -> Callable[[float], float]:
    """Returns the chance that no request has come, by the seconds since the idle period began."""
    conversation, now = context.conversation, context.now
    kind = waits.waits_for(conversation, context.period, now)
    usual = conversation.paces[kind].applied_to(context.profile.idle_times(kind))
    chance, woken_s = context.return_chance, waits.woken_by(conversation, now) - began
    if chance == 1 and woken_s == math.inf:
        return usual
    return lambda t_s: (1 - chance + chance * usual(t_s)) * (_WAKE_UP_FAILS if t_s > woken_s else 1)


def _waiting_for(context: PlanningContext) -> str:
    conversation, now = context.conversation, context.now
    text = _WAITING_FOR[waits.waits_for(conversation, context.period, now)]
    if waits.woken_by(conversation, now) < math.inf:
        due_in_s = max(0, round(conversation.session.wakes_at - now))
        text += f", and a wake-up is due in {format_duration(due_in_s)}"
    return text


def _timed_for(lifetime_s: float, context: PlanningContext, probes: int = 1) -> Plan:
    last_use, margin_s = context.last_use, context.profile.margin_s(lifetime_s)
    cadence_s = lifetime_s - margin_s
    return Plan(last_use + cadence_s, margin_s, last_use + lifetime_s, cadence_s, "", probes)


def _why_not(context: PlanningContext, forecast: IdleForecast, run: ProbeRun | None) -> Reason:
    period, profile = context.period, context.profile
    usual = _timed_for(profile.belief.median_s, context)
    if usual.cadence_s < profile.shortest_cadence_s:
        limit = format_duration(profile.shortest_cadence_s)
        text = f"a remote route is probed at most every {limit}, too seldom for this cache"
        return Reason(Why.NOT_WORTH_IT, f"{text}; {_belief(profile)}")
    if (
        context.now >= usual.deadline
        and not period.overslept
        and period.last_probe_failed_at is None
    ):
        return Reason(Why.EXPIRED, f"the entry has probably expired; {_belief(profile)}")
    if isinstance(stopped := guardrails.bounded(usual, context, period.started), Reason):
        return stopped
    if not forecast.miss_cost:
        return Reason(Why.NOT_WORTH_IT, "other requests keep this prefix warm")
    if guardrails.left_in_period(context) < forecast.probe:
        spent, miss = format_usd(period.spent), format_usd(forecast.miss_cost)
        return Reason(Why.NOT_WORTH_IT, f"probes have cost {spent}, and the miss would cost {miss}")
    if run is None or context.now > usual.deadline - usual.margin_s / 4:
        return Reason(Why.EXPIRED, f"too late for a probe to arrive in time; {_belief(profile)}")
    text = f"{_waiting_for(context)}: a probe would not pay, {_odds(forecast, run)}"
    return Reason(Why.NOT_WORTH_IT, f"{text}; {_belief(profile)}")


def _odds(forecast: IdleForecast, run: ProbeRun) -> str:
    return (
        f"at {format_usd(forecast.probe)} a probe, for a chance of {run.rescue_chance:.0%}"
        f" to save {format_usd(forecast.miss_cost)}"
    )


def _belief(profile: CacheProfile) -> str:
    # The lab sends requests of its own, which only an API key allows.
    can_measure = not profile.belief.known and not profile.target.notional
    hint = "; `keepwarm lab lifetime` measures it" if can_measure else ""
    return profile.belief.describe() + hint
