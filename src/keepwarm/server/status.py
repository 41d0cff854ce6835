"""A session's status: what the engine foresees, beside what the ledger has counted."""

import math

from keepwarm.control.status import ConversationStatus, Counters, SessionStatus
from keepwarm.engine import waits
from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Session
from keepwarm.engine.engine import Engine, Outlook
from keepwarm.engine.policy.hold import Held
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.reasons import Plan, Why
from keepwarm.money import to_usd
from keepwarm.providers.pricing import how_to_price
from keepwarm.server.totals import Totals
from keepwarm.store.rows import Sums, added
from keepwarm.why.culprits import kind_for
from keepwarm.why.remedies import WORTH_COMPACTING_TOKENS

_COMPACTION_PROMPT_TOKENS = 1500
_STATES = {
    Why.PROBING: "probing",
    Why.TURN_RUNNING: "active",
    Why.RELEASED: "released",
    Why.EXPIRED: "expired",
    **dict.fromkeys((Why.OFF, Why.UNSAFE, Why.ONLY_HELD, Why.NO_PRICE, Why.TOO_SMALL), "observing"),
    **dict.fromkeys((Why.CAP, Why.DAILYCAP, Why.MISSES, Why.ERRORS, Why.PARKED), "paused"),
    **dict.fromkeys((Why.LOGIN, Why.QUOTA, Why.REFUSED, Why.LEDGER), "paused"),
    **dict.fromkeys((Why.LOSING, Why.PAID_WORK, Why.REPEATED), "paused"),
}


def session_status(engine: Engine, totals: Totals, session: Session, now: float) -> SessionStatus:
    newest = sorted(session.conversations.values(), key=lambda c: -c.period.started)
    # A session may have hundreds of finished subagents, so only those being probed are listed.
    newest = [c for c in newest if isinstance(c.decision, Plan) or not waits.is_finished(c)]
    outlooks = {one.id: engine.outlook(one, now) for one in newest}
    whole = totals.of_session(session.name)
    sums = {id_: totals.of_conversation(id_) for id_ in outlooks}
    if main := next((one.id for one in newest if one.role is Role.MAIN), None):
        # A compaction, a subagent or an earlier run of the session may have had the rescue.
        others = added([Sums(), *(own for id_, own in sums.items() if id_ != main)])
        sums[main] = whole.less(others)._replace(requests=sums[main].requests)
    stopped = (_why_hold_stopped(outlooks[one.id]) for one in session.holdable)
    started = totals.started.get(session.name, session.started)
    return {
        "session": session.name,
        "agent": session.agent,
        "project": session.project,
        "enabled": engine.settings.is_enabled(session.name),
        "notional": any(one.request.prompt.target.notional for one in newest),
        "started_ago_s": None if started is None else round(now - started, 3),
        "hold_stopped": session.hold_ended or next(filter(None, stopped), None),
        "can_hold": engine.quote_hold(session.name, 0, now).objection is None,
        **_counters(whole),
        "conversations": [
            _conversation_status(outlooks[id_], sums[id_], totals) for id_ in outlooks
        ],
    }


def _conversation_status(outlook: Outlook, sums: Sums, totals: Totals) -> ConversationStatus:
    context, decision, warm_until = outlook
    conversation, period, request, profile, _, now, *_ = context
    model, held_for_s = request.outline.model, conversation.session.held_until - now
    miss, tool = conversation.last_miss or (None, "")
    cause, where = (miss.cause or "", miss.detail) if miss else ("", "")
    where = f"{where} ({tool})" if tool else where
    culprit = totals.culprits.get((conversation.id, cause)) or kind_for(cause)
    plan, why = (decision, None) if isinstance(decision, Plan) else (None, decision.why)
    is_known, lacks_price = profile.belief.known, why is Why.NO_PRICE and not profile.price
    return {
        "conversation": conversation.id,
        "role": conversation.role.value,
        "route": profile.target.route,
        "model": model,
        "prompt_tokens": request.tokens,
        "idle_s": 0.0 if period.finished is None else round(now - period.finished, 3),
        "state": _STATES.get(why, "idle") if why else "warm",
        "next_probe_s": round(max(0.0, plan.at - now), 3) if plan else None,
        "reason": why and why.value,
        "explanation": how_to_price(model or "MODEL") if lacks_price else decision.text,
        "expires_in_s": _seconds_until(context.expires, now) if is_known else None,
        "warm_for_s": _seconds_until(warm_until, now) if plan or is_known else None,
        "held_for_s": round(held_for_s, 3) if context.is_held else None,
        "price_assumed": bool(profile.price and profile.price.assumed),
        "miss_tokens": context.miss_tokens(),
        "miss_usd": to_usd(context.miss_cost) if profile.price else None,
        "compact_usd": _compaction_usd(context),
        **_counters(sums),
        "last_miss": ": ".join(filter(None, (cause, where))) or None,
        "last_miss_usd": to_usd(miss.extra) if miss and miss.extra else None,
        "last_miss_culprit": culprit if miss and culprit else None,
        "last_miss_ago_s": round(now - miss.started, 3) if miss and miss.extra else None,
    }


def _compaction_usd(context: PlanningContext) -> float | None:
    """Only Claude Code compacts from the warm cache, and only its plugin can be asked to."""
    request, price = context.request, context.profile.price
    is_ready = context.now < context.expires and not context.conversation.turn_running
    if not (price and is_ready and request.is_rebuilt) or request.tokens < WORTH_COMPACTING_TOKENS:
        return None
    price = price.at(request.tokens)
    new = _COMPACTION_PROMPT_TOKENS + (request.billed.last_pass.output if request.billed else 0)
    return to_usd(request.tokens * price.read + new * price.write)


def _why_hold_stopped(outlook: Outlook) -> str:
    context, decision, _ = outlook
    until = context.conversation.session.held_until
    if isinstance(decision, Plan) or decision.why is Why.PROBING or until <= context.now:
        return ""
    return decision.text if Held().until(until, context).probes else ""


def _seconds_until(moment: float, now: float) -> float | None:
    return None if math.isinf(moment) else round(moment - now, 3)


def _counters(sums: Sums) -> Counters:
    return {
        "requests": sums.requests,
        "probes": sums.probes,
        "hits": sums.probe_hits,
        "misses": sums.probe_misses,
        "errors": sums.probes - sums.probe_hits - sums.probe_misses,
        "probe_tokens": sums.probe_tokens,
        "spent_usd": to_usd(sums.spent),
        "saved_usd": to_usd(sums.saved),
        "net_usd": to_usd(sums.net),
        "unverified_usd": to_usd(sums.unverified),
    }
