"""Pauses a route and model whose probes have clearly lost money, or must not be repeated.

A probe is a bet: it costs a little, and now and then wins a rescue. At fair odds the net drifts
with a variance of cost times rescue, so a loss is clear once it lies well outside that drift.
"""

import math
from collections.abc import Iterable
from itertools import accumulate

from keepwarm.engine.calls import Call
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.reasons import Reason, Why
from keepwarm.learning.knowledge import Balance
from keepwarm.learning.lessons import CacheId, Lesson, NetChanged, RoutePaused
from keepwarm.money import Money, format_usd

_DEVIATIONS = 2.5
_GO_ON = "`keepwarm resume` goes on"
REPEATED = Reason(
    Why.REPEATED, f"paused: the host answers probes from its own store, not the cache; {_GO_ON}"
)
PAID_WORK = Reason(
    Why.PAID_WORK, f"paused: a probe was billed for a server tool or an extra pass; {_GO_ON}"
)
UNKNOWN_TIER = Reason(
    Why.NO_PRICE, f"paused: a probe was served at a tier whose price is unknown; {_GO_ON}"
)


def objection(context: PlanningContext) -> Reason | None:
    pause = _balance(context).paused
    return Reason(Why(pause.why), pause.text) if pause else None


def losing(context: PlanningContext, open_bets: Iterable[Money]) -> Reason | None:
    balance = _balance(context)
    beyond_doubt = -balance.net - _DEVIATIONS * math.sqrt(balance.variance)
    if any(won >= beyond_doubt for won in accumulate(open_bets, initial=0)):
        return None
    lost, model = format_usd(round(-balance.net)), context.profile.target.cache.model
    return Reason(Why.LOSING, f"paused: probes of {model} here have lost {lost}; {_GO_ON}")


def net_changed(call: Call, net: Money, miss_cost: Money = 0) -> list[Lesson]:
    cache = _all_tiers(call.target.cache)
    return [NetChanged(cache, net, miss_cost, call.origin.payer)] if net else []


def paused(context: PlanningContext, reason: Reason | None) -> RoutePaused:
    """Returns the lesson that pauses this route and model or, with no reason, resumes them."""
    why, text = (reason.why.value, reason.text) if reason else ("", "")
    return RoutePaused(_all_tiers(context.profile.target.cache), why, text, context.payer)


def _balance(context: PlanningContext) -> Balance:
    known = context.profile.knowledge.of(_all_tiers(context.profile.target.cache))
    return known.balances.get(context.payer) or Balance()


def _all_tiers(cache: CacheId) -> CacheId:
    return CacheId(cache.upstream, cache.model)
