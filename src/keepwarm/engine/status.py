"""The engine's state as plain data, which `status --json` and the dashboard show."""

import math
from typing import Any

from keepwarm.engine.conversations import Conversation, Session, Tally
from keepwarm.engine.policy import guardrails
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.schedule import Schedule
from keepwarm.money import to_usd

_STATES = {
    Why.PROBING: "probing",
    Why.TURN_RUNNING: "active",
    Why.RELEASED: "released",
    Why.EXPIRED: "expired",
    **dict.fromkeys((Why.OFF, Why.UNSAFE, Why.NO_PRICE, Why.TOO_SMALL), "observing"),
    **dict.fromkeys((Why.CAP, Why.DAILYCAP, Why.MISSES, Why.ERRORS, Why.PARKED), "paused"),
    **dict.fromkeys((Why.LOGIN, Why.QUOTA, Why.REFUSED, Why.LEDGER), "paused"),
    **dict.fromkeys((Why.LOSING, Why.PAID_WORK, Why.REPEATED), "paused"),
}


def session_status(schedule: Schedule, session: Session, now: float) -> dict[str, Any]:
    """With its newest conversations first."""
    newest = sorted(session.conversations.values(), key=lambda c: -c.period.started)
    return {
        "session": session.name,
        "agent": session.agent,
        "project": session.project,
        "enabled": schedule.settings.enabled if session.enabled is None else session.enabled,
        "notional": any(conversation.period.target.notional for conversation in newest),
        **_counters(session.tally),
        "conversations": [_conversation_status(schedule, c, now) for c in newest],
    }


def _conversation_status(
    schedule: Schedule, conversation: Conversation, now: float
) -> dict[str, Any]:
    decision = schedule.decide(conversation, now)
    # The belief may have moved since the last review, and what is shown must also happen.
    schedule.act_on(decision, conversation, now)
    period, miss = conversation.period, conversation.costly_miss
    return {
        "conversation": conversation.id,
        "role": conversation.role.value,
        "route": period.target.route,
        "model": period.outline.model,
        "prompt_tokens": period.tokens,
        "idle_s": 0.0 if period.finished is None else round(now - period.finished, 3),
        **_forecast(decision, now),
        **_warmth(decision, schedule.context(conversation, now)),
        **_counters(conversation.tally),
        "last_miss": conversation.last_miss or None,
        "last_miss_usd": to_usd(miss.extra) if miss else None,
        "last_miss_ago_s": round(now - miss.started, 3) if miss else None,
    }


def _warmth(decision: Plan | Reason, context: PlanningContext) -> dict[str, Any]:
    """`expires_in_s` is with no further probe, and below zero once the entry has expired."""
    conversation, profile, now = context.conversation, context.profile, context.now
    period, held_for_s = conversation.period, conversation.session.held_until - now
    expires = period.last_use + profile.belief.median_s if profile.belief.known else None
    warm_until = guardrails.warm_until(decision, context) if isinstance(decision, Plan) else expires
    miss_tokens = context.at_risk(period, profile)
    return {
        "expires_in_s": _seconds_until(expires, now),
        "warm_for_s": _seconds_until(warm_until, now),
        "held_for_s": round(held_for_s, 3) if held_for_s > 0 else None,
        "price_assumed": bool(profile.price and profile.price.assumed),
        "miss_tokens": miss_tokens,
        "miss_usd": to_usd(miss_tokens * profile.premium(period.tokens)) if profile.price else None,
    }


def _seconds_until(moment: float | None, now: float) -> float | None:
    return None if moment is None or math.isinf(moment) else round(moment - now, 3)


def _forecast(decision: Plan | Reason, now: float) -> dict[str, Any]:
    if isinstance(decision, Plan):
        state, in_s, reason = "warm", round(max(0.0, decision.at - now), 3), None
    else:
        state, in_s, reason = _STATES.get(decision.why, "idle"), None, decision.why.value
    return {"state": state, "next_probe_s": in_s, "reason": reason, "explanation": decision.text}


def _counters(tally: Tally) -> dict[str, Any]:
    return {
        "requests": tally.requests,
        "probes": tally.probes,
        "hits": tally.hits,
        "misses": tally.misses,
        "errors": tally.errors,
        "probe_tokens": tally.probe_tokens,
        "spent_usd": to_usd(tally.spent),
        "saved_usd": to_usd(tally.saved),
        "net_usd": to_usd(tally.saved - tally.spent),
        "unverified_usd": to_usd(tally.unverified),
    }
