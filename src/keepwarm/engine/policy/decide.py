"""The policy: from one idle period at one moment, to its next probe or the reason for none.

The proxy's schedule and the replay both ask here, and do nothing but keep the time.
"""

import math
from dataclasses import replace

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import IdlePeriod, Phase
from keepwarm.engine.policy import breaker, guardrails, rebuilt
from keepwarm.engine.policy.auto import Auto
from keepwarm.engine.policy.cadences import Fixed, Smart
from keepwarm.engine.policy.hold import Held
from keepwarm.engine.policy.mode import Mode, PlanningContext
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import EXPIRED, Plan, Reason, UnsentRun, Why

MODES: dict[str, type[Mode]] = {"fixed": Fixed, "smart": Smart, "auto": Auto}
_LIMITS = {Why.CAP, Why.DAILYCAP, Why.MAXIDLE}


def decide(mode: Mode, context: PlanningContext) -> Plan | Reason:
    """The hold's plan or the mode's, inside the guardrails."""
    plan = guardrails.forbidden(context) or context.period.paused or _plan(mode, context)
    if isinstance(plan, Plan):
        plan = guardrails.bounded(plan, context, context.retry_at)
    return plan if isinstance(plan, Reason) or context.request.has_credential else EXPIRED


def quiet_until(mode: Mode, period: IdlePeriod, profile: CacheProfile) -> float:
    """No probe is due before this, unless the user has given a hold."""
    return max(period.request.started, period.renewed) + mode.quiet_s(profile)


def decide_again_at(mode: Mode, decision: Plan | Reason, context: PlanningContext) -> float:
    """When a decision is due to be made afresh. Infinity once it is final."""
    if isinstance(decision, Plan):
        return decision.at
    # By the time that it expires, someone else may have moved its clock.
    moments = context.last_use + mode.quiet_s(context.profile), context.expires
    return next((moment for moment in moments if moment > context.now), math.inf)


def unsent_run(mode: Mode, reason: Reason, context: PlanningContext) -> UnsentRun | None:
    """The run that a limit has just stopped, if there would have been one."""
    period, profile = context.period, context.profile
    if period.phase is Phase.DONE or {reason.why, (period.paused or reason).why} - _LIMITS:
        return None
    unlimited = replace(profile, settings=replace(profile.settings, cap=0, maxidle_s=0))
    plan = _plan(mode, context._replace(profile=unlimited))
    if isinstance(plan, Reason) or context.now >= plan.deadline or plan.at > context.expires:
        return None
    idle_s = 0.0 if period.finished is None else plan.at - period.finished
    conversation, settings = context.conversation, profile.settings
    return UnsentRun(
        conversation.session.name, conversation.id, conversation.requests, context.payer,
        reason.why.value, context.now, plan.at, idle_s, plan.cadence_s, plan.probes,
        context.probe_price, conversation.session.spent,
        settings.cap, settings.dailycap, 0 if plan.held else settings.maxidle_s,
    )  # fmt: skip


def pause(mode: Mode, context: PlanningContext, *, held: bool) -> Reason | None:
    """The breaker's pause, the mode's or the price's. A hold passes one for losing money."""
    tripped = rebuilt.objection(context, held=held) or breaker.objection(context)
    if held and tripped and tripped.why is Why.LOSING:
        tripped = None
    return tripped or mode.pause(context) or guardrails.overpriced(context, held=held)


def _plan(mode: Mode, context: PlanningContext) -> Plan | Reason:
    conversation, held_until = context.conversation, context.conversation.session.held_until
    if conversation.role is Role.MAIN and held_until > context.now:
        held = Held().until(held_until, context)
        if held.probes:
            return pause(mode, context, held=True) or held
        if context.request.only_held:
            return rebuilt.OUTLASTS_HOLD
    return pause(mode, context, held=False) or mode.plan(context)
