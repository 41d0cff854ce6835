"""What a probe's reply shows, and what it cost."""

from keepwarm.engine.calls import Call, Outcome
from keepwarm.engine.events import ProbeFinished
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import Survival
from keepwarm.engine.state import Hold

_GATEWAY_TIMEOUT = 504
_LONGEST_ROUND_TRIP_S = 90.0
"""A probe times out well before this, so one that seems slower was in flight during sleep."""


def settle(call: Call, event: ProbeFinished, hold: Hold, terms: Terms) -> Survival | None:
    """Bring the call and the hold up to date. Returns what was learned of the lifetime."""
    reply, target = event.reply, hold.target
    usage = call.usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
    duration_s = call.duration_s or 0.0
    if reply.failure or usage is None or usage.cached is None:
        # A refusal is free. Anything else may have been read and billed, so its estimate stands.
        refused = (reply.status or 0) >= 300 and reply.status != _GATEWAY_TIMEOUT
        if refused or not event.delivered:
            call.cost, call.estimated = 0, False
        else:
            call.cost = terms.probe_price(hold) or call.cost
            hold.age_is_sure = False
        call.outcome = Outcome.ERROR if reply.failure else Outcome.UNKNOWN
        hold.errors += 1
        hold.failed_at = call.started + duration_s
        return None

    if terms.price:
        call.cost, call.estimated = terms.price.bill(usage).total, False
    if not hold.counted:
        hold.count(usage)
    hit = target.rules.is_hit(usage.cached, hold.cacheable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    survival = Survival(target.cache, call.started - hold.last_use, hit)
    was_sure = hold.age_is_sure
    # A miss has written the entry anew, so either way its clock starts again.
    hold.last_use, hold.age_is_sure, hold.overslept = call.started, True, False
    hold.renewals += 1
    hold.errors, hold.failed_at = 0, None
    if hit:
        hold.misses = 0
    if hit and duration_s < _LONGEST_ROUND_TRIP_S:
        terms.known.round_trip_s = max(duration_s, terms.known.round_trip_s / 2)
    return survival if was_sure else None
