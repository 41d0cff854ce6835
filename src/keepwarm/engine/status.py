"""The engine's state as plain data, which `status --json` and the dashboard show."""

from typing import Any

from keepwarm.engine.conversations import Conversation, Session, Tally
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
}


def session_status(schedule: Schedule, session: Session, now: float) -> dict[str, Any]:
    """With its newest conversations first."""
    newest = sorted(session.conversations.values(), key=lambda c: -c.period.started)
    return {
        "session": session.name,
        "agent": session.agent,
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
    period = conversation.period
    return {
        "conversation": conversation.id,
        "role": conversation.role.value,
        "route": period.target.route,
        "model": period.outline.model,
        "prompt_tokens": period.tokens,
        "idle_s": 0.0 if period.finished is None else round(now - period.finished, 3),
        **_forecast(decision, now),
        **_counters(conversation.tally),
        "last_miss": conversation.last_miss or None,
    }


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
