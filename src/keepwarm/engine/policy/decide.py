"""The policy: from one idle period at one moment, to its next probe or the reason for none.

The proxy's schedule and the replay both ask here, and do nothing but keep the time.
"""

import math

from keepwarm.engine.conversations import IdlePeriod
from keepwarm.engine.policy import breaker, guardrails, rebuilt
from keepwarm.engine.policy.auto import Auto
from keepwarm.engine.policy.cadences import Fixed, Smart
from keepwarm.engine.policy.hold import Held
from keepwarm.engine.policy.mode import Mode, PlanningContext
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import EXPIRED, Plan, Reason, Why

MODES: dict[str, type[Mode]] = {"fixed": Fixed, "smart": Smart, "auto": Auto}


def decide(mode: Mode, context: PlanningContext) -> Plan | Reason:
    """Returns the hold's plan or the mode's, inside the guardrails."""
    forbidden = guardrails.forbidden(context, held=context.is_held)
    plan = forbidden or context.period.paused or _plan(mode, context)
    if isinstance(plan, Plan):
        plan = guardrails.bounded(plan, context, context.retry_at)
    return plan if isinstance(plan, Reason) or context.request.has_credential else EXPIRED


def quiet_until(mode: Mode, period: IdlePeriod, profile: CacheProfile) -> float:
    """Returns the time before which no probe is due, unless the user has given a hold."""
    return max(period.request.started, period.renewed) + mode.quiet_s(profile)


def decide_again_at(mode: Mode, decision: Plan | Reason, context: PlanningContext) -> float:
    """Returns when a decision is due to be made afresh. Infinity once it is final."""
    if isinstance(decision, Plan):
        return decision.at
    # By the time that it expires, someone else may have moved its clock.
    moments = context.last_use + mode.quiet_s(context.profile), context.expires
    return next((moment for moment in moments if moment > context.now), math.inf)


def pause(mode: Mode, context: PlanningContext, *, held: bool) -> Reason | None:
    """Returns the breaker's pause, the mode's or the price's. A hold passes one for losing."""
    tripped = rebuilt.objection(context, held=held) or breaker.objection(context)
    if held and tripped and tripped.why is Why.LOSING:
        tripped = None
    return tripped or mode.pause(context) or guardrails.overpriced(context, held=held)


def _plan(mode: Mode, context: PlanningContext) -> Plan | Reason:
    if context.is_held:
        held = Held().until(context.conversation.session.held_until, context)
        if held.probes:
            return pause(mode, context, held=True) or held
        if context.request.only_held:
            return rebuilt.OUTLASTS_HOLD
    return pause(mode, context, held=False) or mode.plan(context)
