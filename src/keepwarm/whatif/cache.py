"""What one cache's history cost, by the logs alone: nothing here is simulated."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from keepwarm.agents.logs import LoggedCall
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import CacheKnowledge, Knowledge
from keepwarm.learning.lessons import CacheId
from keepwarm.money import Money
from keepwarm.providers.pricing import Price, on_list_day, price_for
from keepwarm.whatif.history import CachedConversation, CacheKey, History, LoggedRequest
from keepwarm.whatif.lifetime import (
    SHORTEST_S,
    ImpliedLifetime,
    Strays,
    implied_lifetime,
    strays_within,
)
from keepwarm.wire.endpoints import upstream_of
from keepwarm.wire.usage import Usage

LONG_TIER = "1h"
_ENOUGH_QUICK_RETURNS = 5
_QUARTER_HOUR_S = 900

Cause = Literal["breaks", "subagents", "changed_prefixes"]
Obstacle = Literal[
    "no_cache_hits", "login", "plan", "unknown_host", "unbounded", "no_price", "no_discount"
]
OBSTACLES: dict[Obstacle, str] = {
    "no_cache_hits": "a cache that misses even on quick returns",
    "login": "a Claude or ChatGPT login, except under a hold in Claude Code",
    "plan": "a coding plan",
    "unknown_host": "a host that is not known to bill by the token",
    "unbounded": "calls whose probes could cost anything",
    "no_price": "a model with no price",
    "no_discount": "a cache with no discount",
}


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


@dataclass(frozen=True, eq=False)
class LoggedCache:
    history: History
    listed: Price | None
    lifetime: ImpliedLifetime
    _prices: dict[float, Price] = field(default_factory=dict)

    @classmethod
    def of(cls, history: History, settings: Settings, knowledge: Knowledge) -> "LoggedCache":
        key = history.key
        lifetime = implied_lifetime(history.returns(), _stated_s(key, settings, knowledge))
        return cls(history, price_for(key.provider, key.model, settings.prices), lifetime)

    @cached_property
    def price(self) -> Price | None:
        """Its `write` is what the bill charges for a token that was not read."""
        return self.price_on(self.key.tier)

    def price_on(self, tier: str) -> Price | None:
        if self.listed is None:
            return None
        return self.listed.under(self.key.conditions).writing_at(self._write_rate(tier))

    def _write_rate(self, tier: str) -> str:
        if tier == self.key.tier and not self._counts_writes:
            return "input"
        return "write_long" if self.key.rules.is_long(tier) else "write"

    @cached_property
    def _counts_writes(self) -> bool:
        return any(each.call.written_tokens for each in self.history.requests())

    @property
    def key(self) -> CacheKey:
        return self.history.key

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
        is_claudes = self.key.provider_name == "anthropic" and "claude" in self.history.agents
        is_bounded = bool(self.price) and not self.key.conditions.unknown_tier
        return self.obstacle == "login" and is_claudes and is_bounded

    @property
    def may_be_login(self) -> bool:
        return self.key.payer == "unknown"

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why keepwarm would send no probe here."""
        quick = [each.hit for each in self.history.returns() if each.gap_s <= SHORTEST_S]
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
    def strays(self) -> Strays:
        return strays_within(self.history.returns(), self._lifetime_s)

    @cached_property
    def losses(self) -> list[Loss]:
        """A miss that came in time counts as a changed prefix, since few logs name every change."""
        losses = []
        for part in self.history.conversations if self.obstacle != "no_cache_hits" else ():
            for request in (each for each in part.requests if each.changed or each.lost):
                cause: Cause = "changed_prefixes"
                tokens = request.changed or request.lost
                if request.lost and self.is_late(request):
                    cause = "subagents" if part.subagent else "breaks"
                    tokens = self.rescuable(request)
                losses.append(Loss(cause, tokens, tokens * self.premium(request), request, part))
        return losses

    @cached_property
    def expired(self) -> Total:
        return Total.of([loss for loss in self.losses if loss.cause != "changed_prefixes"])

    def is_late(self, request: LoggedRequest) -> bool:
        return request.gap_s > self._lifetime_s

    @cached_property
    def bill(self) -> Money:
        """For input. Output costs the same whatever the cache does."""
        if self.listed is None:
            return 0
        return sum(self._input_cost(each.call) for each in self.history.requests())

    def _input_cost(self, call: LoggedCall) -> Money:
        """A log's parts may add up to more than its prompt."""
        cached = min(call.cached_tokens, call.prompt_tokens)
        written = min(call.written_tokens, call.prompt_tokens - cached)
        counts = call.prompt_tokens, cached, 0, written, min(call.written_long_tokens, written)
        usage = Usage(*counts, passes=call.passes, conditions=call.conditions)
        price = self._served(call)
        costs = price.bill(usage).tokens if call.passes else price.token_costs(usage)
        return costs.total - costs.output

    def _served(self, call: LoggedCall) -> Price:
        """Today's price at the call's time of day, which some prices follow."""
        at = on_list_day(call.start - call.start % _QUARTER_HOUR_S)
        if at not in self._prices:
            assert self.listed
            self._prices[at] = self.listed.under(self.key.conditions._replace(at=at))
        return self._prices[at]

    def premium(self, request: LoggedRequest) -> Money:
        if self.listed is None:
            return 0
        served = self._served(request.call).at(request.call.prompt_tokens)
        return served.writing_at(self._write_rate(self.key.tier)).premium

    def rescuable(self, request: LoggedRequest) -> int:
        """The tokens that a live entry would have spared a late return, strays apart."""
        # Where a keepalive ran, the question is what keepwarm would have done in its place.
        tokens = request.lost
        if request.kept_warm and request.hit:
            tokens = max(0, request.reusable - self._shared_opening)
        return round(tokens * (1 - self.strays.lost_share))

    def reads(self, request: LoggedRequest) -> tuple[int, int]:
        """The tokens that it would read if its entry had expired, and if it had not."""
        cached = request.call.cached_tokens
        if not self.is_late(request):
            return min(cached, self._shared_opening), cached
        if request.kept_warm and request.hit:
            cached = min(cached, self._shared_opening)
        return cached, cached + self.rescuable(request)

    @cached_property
    def _lifetime_s(self) -> float:
        return self.lifetime.assumed_s

    @cached_property
    def _shared_opening(self) -> int:
        return self.history.shared_opening(self._lifetime_s)


def _stated_s(key: CacheKey, settings: Settings, knowledge: Knowledge) -> float | None:
    """Logs name no URL, so a lab result counts if it is for one of the provider's own hosts."""
    routes = key.provider.routes
    own_s = next(filter(None, (settings.route(name).lifetime_s for name in routes)), None)
    caches = [CacheId(upstream_of(url), key.model, key.tier) for url in routes.values()]
    known = next((one for cache in caches if (one := knowledge.of(cache)).measured_s), None)
    lifetime = (known or CacheKnowledge()).lifetime(own_s, key.rules.lifetimes.get(key.tier))
    return lifetime.seconds if lifetime else None
