"""What one cache's history cost, by the logs alone: nothing here is simulated."""

from functools import cache, cached_property
from statistics import median_low
from typing import Literal, NamedTuple

from keepwarm.agents.logs import LoggedCall
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import CacheKnowledge, Knowledge
from keepwarm.learning.lessons import CacheId
from keepwarm.money import Money
from keepwarm.providers.bills import Price
from keepwarm.providers.pricing import on_list_day, price_for
from keepwarm.replay.trace import Recording, TraceRow
from keepwarm.whatif.history import CachedConversation, CacheKey, LoggedRequest
from keepwarm.whatif.lifetime import SHORTEST_S, ImpliedLifetime
from keepwarm.wire.endpoints import upstream_of
from keepwarm.wire.usage import Usage

LONG_TIER = "1h"
_ENOUGH_QUICK_RETURNS = 5
_DOUBTED_RETURNS = 20  # Added to a count of returns, so that one miss in two is not "half".
_QUARTER_HOUR_S = 900

Cause = Literal["breaks", "subagents", "changed_prefixes"]
OBSTACLES = {
    "no_cache_hits": "a cache that misses even on quick returns",
    "login": "a Claude or ChatGPT login, except under a hold in Claude Code",
    "plan": "a coding plan",
    "unknown_host": "a host that is not known to bill by the token",
    "unbounded": "calls whose probes could cost anything",
    "no_price": "a model with no price",
    "no_discount": "a cache with no discount",
}
"""Where keepwarm sends no probe, by the word for it in JSON."""


class Loss(NamedTuple):
    """The tokens that one request wrote again."""

    cause: Cause
    tokens: int
    cost: Money
    request: LoggedRequest
    conversation: CachedConversation


class Total(NamedTuple):
    times: int
    tokens: int
    cost: Money

    @classmethod
    def of(cls, losses: list[Loss]) -> "Total":
        return cls(len(losses), sum(one.tokens for one in losses), sum(one.cost for one in losses))


class LoggedCache:
    def __init__(
        self, key: CacheKey, parts: list[CachedConversation], settings: Settings, known: Knowledge
    ) -> None:
        self.key, self.conversations = key, parts
        self.agents = sorted({part.agent for part in parts})
        self.requests = [request for part in parts for request in part.requests]
        self._returns = [each for each in self.requests if each.reusable and not each.kept_warm]
        self.lifetime = ImpliedLifetime(self._returns, _stated_s(key, settings, known))

        listed = price_for(key.provider, key.model, settings.prices)
        self.listed = listed and listed.under(key.conditions)
        counts_writes = any(each.call.written_tokens for each in self.requests)
        self._write_rate = write_rate(key, key.tier) if counts_writes else "input"
        self.price = self.listed and self.listed.writing_at(self._write_rate)
        """Its `write` is what the bill charges for a token that was not read."""
        self._price_at = cache(self._price_at_time)

        # No probe prevents a miss inside the lifetime, and such strays would befall probes too.
        # Prompts change more often across idle periods than in bursts, so only those count.
        timely = [r for r in self._returns if r.gap_s > SHORTEST_S and not self.is_late(r)]
        weight = len(timely) + _DOUBTED_RETURNS
        self.stray_share = sum(each.lost > 0.9 * each.reusable for each in timely) / weight
        """The share of uses that found next to nothing, as a probe might."""
        lost_share = sum(r.lost for r in timely) / max(1, sum(r.reusable for r in timely))
        self._kept_share = 1 - lost_share * len(timely) / weight

    @property
    def notional(self) -> bool:
        """A plan has no price per token, and the agent's files may not say whether one paid."""
        return self.key.payer != "key" or self.key.provider.subscription

    @property
    def paid_by(self) -> Literal["plan", "token", "unpriced"]:
        if self.key.payer == "login" or self.key.provider.subscription or self.obstacle == "plan":
            return "plan"
        return "token" if self.price else "unpriced"

    @property
    def can_hold(self) -> bool:
        """Whether it is on a Claude login, where Claude Code probes for the length of a hold."""
        is_claudes = self.key.provider_name == "anthropic" and "claude" in self.agents
        is_bounded = bool(self.price) and not self.key.conditions.unknown_tier
        return self.obstacle == "login" and is_claudes and is_bounded

    @property
    def may_be_login(self) -> bool:
        return self.key.payer == "unknown"

    @cached_property
    def obstacle(self) -> str | None:
        """One of `OBSTACLES`."""
        quick = [each.hit for each in self._returns if each.gap_s <= SHORTEST_S]
        if len(quick) >= _ENOUGH_QUICK_RETURNS and sum(quick) < len(quick) / 2:
            return "no_cache_hits"
        if self.key.payer == "login":
            return "login"
        if self.key.objection:
            return "unknown_host" if self.key.command else "plan"
        if self.key.conditions.unknown_tier or not self.key.rules.can_bound_reasoning:
            return "unbounded"
        if self.price is None:
            return "no_price"
        return None if self.price.premium else "no_discount"

    @cached_property
    def losses(self) -> list[Loss]:
        """A miss that came in time counts as a changed prefix, since few logs name every change."""
        losses = []
        for part in self.conversations if self.obstacle != "no_cache_hits" else ():
            for request in (each for each in part.requests if each.changed or each.lost):
                cause: Cause = "changed_prefixes"
                tokens = request.changed or request.lost
                if request.lost and self.is_late(request):
                    cause = "subagents" if part.subagent else "breaks"
                    tokens = self._rescuable(request)
                losses.append(Loss(cause, tokens, tokens * self._premium(request), request, part))
        return losses

    @cached_property
    def expired(self) -> Total:
        return Total.of([loss for loss in self.losses if loss.cause != "changed_prefixes"])

    def is_late(self, request: LoggedRequest) -> bool:
        return request.gap_s > self.lifetime.assumed_s

    @cached_property
    def bill(self) -> Money:
        """For input. Output costs the same whatever the cache does."""
        return sum(self._input_cost(each.call) for each in self.requests) if self.price else 0

    def _input_cost(self, call: LoggedCall) -> Money:
        counts = call.prompt_tokens, call.cached_tokens, 0, call.written_tokens
        usage = Usage(
            *counts, call.written_long_tokens, passes=call.passes, conditions=call.conditions
        )
        price = self._served(call)
        costs = price.bill(usage).tokens if call.passes else price.token_costs(usage)
        return costs.cached + costs.uncached + costs.written

    def _served(self, call: LoggedCall) -> Price:
        """Returns today's price at the call's time of day, which some prices follow."""
        return self._price_at(on_list_day(call.start // _QUARTER_HOUR_S * _QUARTER_HOUR_S))

    def _price_at_time(self, at: float) -> Price:
        assert self.listed
        return self.listed.under(self.key.conditions._replace(at=at))

    def _premium(self, request: LoggedRequest) -> Money:
        served = self.price and self._served(request.call).at(request.call.prompt_tokens)
        return max(0, served.rates[self._write_rate] - served.read) if served else 0

    def _rescuable(self, request: LoggedRequest) -> int:
        """Returns the tokens that a live entry would have spared a late return, strays apart."""
        # Where a keepalive ran, the question is what keepwarm would have done in its place.
        tokens = request.lost
        if request.kept_warm and request.hit:
            tokens = max(0, request.reusable - self._shared_opening)
        return round(tokens * self._kept_share)

    @cached_property
    def recordings(self) -> dict[CachedConversation, Recording]:
        """Each row says what it read in the logs, so no replay can save what was never lost."""
        found = {}
        for number, part in enumerate(self.conversations):
            rows = list(map(self._row, part.requests))
            if part.left_at is not None:  # An empty prompt ends the probes, as the move did.
                rows.append(TraceRow(part.left_at, 0.0, 0, 0, 0, "end_turn"))
            found[part] = Recording(str(number), rows, "user", "", part.subagent)
        return found

    def _row(self, request: LoggedRequest) -> TraceRow:
        call = request.call
        cold, warm = min(call.cached_tokens, self._shared_opening), call.cached_tokens
        if self.is_late(request):
            cold = cold if request.kept_warm and request.hit else warm
            warm = cold + self._rescuable(request)
        counts = call.prompt_tokens, request.reusable, call.output_tokens
        return TraceRow(call.start, call.duration, *counts, call.ended_with, (cold, warm))

    @cached_property
    def _shared_opening(self) -> int:
        """The tokens that even an expired return reads, since other conversations share them."""
        late = [each for each in self._returns if self.is_late(each) and not each.hit]
        firsts = [part.requests[0] for part in self.conversations]
        return median_low(each.call.cached_tokens for each in late or firsts)


def write_rate(key: CacheKey, tier: str) -> str:
    return "write_long" if key.rules.is_long(tier) else "write"


def _stated_s(key: CacheKey, settings: Settings, knowledge: Knowledge) -> float | None:
    """Logs name no URL, so a lab result counts if it is for one of the provider's own hosts."""
    routes = key.provider.routes
    own_s = next(filter(None, (settings.route(name).lifetime_s for name in routes)), None)
    caches = [CacheId(upstream_of(url), key.model, key.tier) for url in routes.values()]
    known = next((one for cache in caches if (one := knowledge.of(cache)).measured_s), None)
    lifetime = (known or CacheKnowledge()).lifetime(own_s, key.rules.lifetimes.get(key.tier))
    return lifetime.seconds if lifetime else None
