"""Pauses a route and model whose probes have clearly lost money, or must not be repeated.

A probe is a bet: it costs a little, and now and then wins a rescue. At fair odds the net drifts
with a variance of cost times prize, so a loss is clear once it lies well outside that drift.
"""

import math
from collections.abc import Iterable

from keepwarm.engine.calls import Call
from keepwarm.engine.reasons import Reason, Why
from keepwarm.learning.knowledge import Balance, Knowledge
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


class Breaker:
    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge = knowledge

    def objection(self, cache: CacheId, payer: str) -> Reason | None:
        paused = self._balance(cache, payer).paused
        return Reason(Why(paused.why), paused.text) if paused else None

    def losing(self, call: Call, open_prizes: Iterable[Money]) -> Reason | None:
        """`open_prizes` are the rescues that may yet come of entries that probes keep warm."""
        balance = self._balance(call.target.cache, call.origin.payer)
        beyond_doubt = -balance.net - _DEVIATIONS * math.sqrt(balance.variance)
        if beyond_doubt <= 0:
            return None
        for prize in open_prizes:
            if (beyond_doubt := beyond_doubt - prize) <= 0:
                return None
        lost, model = format_usd(round(-balance.net)), call.target.cache.model
        return Reason(Why.LOSING, f"paused: probes of {model} here have lost {lost}; {_GO_ON}")

    def _balance(self, cache: CacheId, payer: str) -> Balance:
        return self._knowledge.of(_all_tiers(cache)).balances.get(payer) or Balance()


def net_changed(call: Call, net: Money, prize: Money = 0) -> list[Lesson]:
    cache = _all_tiers(call.target.cache)
    return [NetChanged(cache, net, prize, call.origin.payer)] if net else []


def paused(cache: CacheId, payer: str, reason: Reason | None) -> RoutePaused:
    """With no reason, the user has resumed."""
    why, text = (reason.why.value, reason.text) if reason else ("", "")
    return RoutePaused(_all_tiers(cache), why, text, payer)


def _all_tiers(cache: CacheId) -> CacheId:
    return cache._replace(tier="")
