"""What one cache's history cost, by the logs alone: nothing here is simulated."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from msgspec import structs

from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import CacheKnowledge, Knowledge
from keepwarm.learning.lessons import CacheId
from keepwarm.money import Money
from keepwarm.providers.pricing import Price, price_for
from keepwarm.whatif.history import CacheKey, History, LoggedRequest, Stretch
from keepwarm.whatif.lifetime import (
    SHORTEST_S,
    ImpliedLifetime,
    Strays,
    exactly,
    implied_lifetime,
    strays_within,
)
from keepwarm.wire.endpoints import upstream_of

LONG_TIER = "1h"
_ENOUGH_QUICK_RETURNS = 5

Obstacle = Literal["no_cache_hits", "login", "no_price", "no_discount"]


@dataclass(frozen=True)
class LoggedCache:
    history: History
    price: Price | None
    """Its `write` is that of the tier in use."""
    listed: Price | None
    lifetime: ImpliedLifetime

    @classmethod
    def of(cls, history: History, settings: Settings, knowledge: Knowledge) -> "LoggedCache":
        key = history.key
        price = listed = price_for(key.provider, key.model, settings.prices)
        if price and key.rules.is_long(key.tier):
            price = _with_long_writes(price)
        lifetime = implied_lifetime(history.returns(), _stated_s(key, settings, knowledge))
        return cls(history, price, listed, lifetime)

    def on_short_tier(self, stretches: list[Stretch]) -> "LoggedCache":
        """These stretches as they would have gone on the default tier, with no probes."""
        tier = self.key.rules.default_tier
        lifetime_s, shared = self.key.rules.lifetimes[tier], self._shared_opening

        def shortened(request: LoggedRequest) -> LoggedRequest:
            call, expired = request.call, request.gap_s > lifetime_s
            cached = min(call.cached_tokens, shared) if expired else call.cached_tokens
            written = call.written_tokens + call.cached_tokens - cached
            call = structs.replace(
                call, cached_tokens=cached, written_tokens=written, written_long_tokens=0
            )
            return request._replace(call=call, hit=request.hit and not expired, kept_warm=False)

        moved = [replace(each, requests=list(map(shortened, each.requests))) for each in stretches]
        history = History(self.key._replace(tier=tier), moved)
        return LoggedCache(history, self.listed, self.listed, exactly(lifetime_s))

    @property
    def key(self) -> CacheKey:
        return self.history.key

    @property
    def notional(self) -> bool:
        """A plan has no price per token, and the agent's files may not say whether one paid."""
        return self.key.payer != "key" or self.key.provider.subscription

    @cached_property
    def obstacle(self) -> Obstacle | None:
        """Why keepwarm would send no probe here."""
        quick = [each.hit for each in self.history.returns() if each.gap_s <= SHORTEST_S]
        if len(quick) >= _ENOUGH_QUICK_RETURNS and sum(quick) < len(quick) / 2:
            return "no_cache_hits"
        if self.key.payer == "login":
            return "login"
        if self.price is None:
            return "no_price"
        return None if self.price.write > self.price.read else "no_discount"

    @cached_property
    def strays(self) -> Strays:
        return strays_within(self.history.returns(), self.lifetime.assumed_s)

    @cached_property
    def expired(self) -> list[LoggedRequest]:
        """The returns that came too late, and missed."""
        if self.obstacle == "no_cache_hits":
            return []
        late = (each for each in self.history.requests() if each.gap_s > self.lifetime.assumed_s)
        return [each for each in late if each.lost]

    @cached_property
    def bill(self) -> Money:
        """For input. Output costs the same whatever the cache does."""
        return sum(map(self.input_cost, self.history.requests()))

    @property
    def expired_tokens(self) -> int:
        return sum(map(self.rescuable, self.expired))

    @property
    def expiry(self) -> Money:
        return sum(self.premium(each) * self.rescuable(each) for each in self.expired)

    def input_cost(self, request: LoggedRequest) -> Money:
        if self.listed is None:
            return 0
        call = request.call
        price, long = self.listed.at(call.prompt_tokens), call.written_long_tokens
        plain = call.prompt_tokens - call.cached_tokens - call.written_tokens
        return (
            call.cached_tokens * price.read
            + (call.written_tokens - long) * price.write
            + long * price.write_long
            + plain * price.input
        )

    def premium(self, request: LoggedRequest) -> Money:
        """What one of its tokens costs to write again, above reading it."""
        if self.price is None:
            return 0
        price = self.price.at(request.call.prompt_tokens)
        return max(0, price.write - price.read)

    def rescuable(self, request: LoggedRequest) -> int:
        """The tokens that a live entry would have spared a late return, strays apart."""
        # Where a keepalive ran, the question is what keepwarm would have done in its place.
        tokens = request.lost
        if request.kept_warm and request.hit:
            tokens = max(0, request.reusable - self._shared_opening)
        return round(tokens * (1 - self.strays.lost_share))

    def change_cost(self, request: LoggedRequest) -> Money:
        """What its changed prefix cost, unless the entry had expired anyway."""
        alive = request.gap_s <= self.lifetime.assumed_s
        return request.changed * self.premium(request) * alive

    @cached_property
    def _shared_opening(self) -> int:
        return self.history.shared_opening(self.lifetime.assumed_s)

    def long_tier_net(self, requests: Iterable[LoggedRequest]) -> Money | None:
        """What the 1-hour tier would have saved on these, less its dearer writes."""
        rules = self.key.rules
        long_s = rules.lifetimes.get(LONG_TIER)
        if self.obstacle or not (self.price and long_s) or self.key.tier == LONG_TIER:
            return None
        net = 0
        for request in requests:
            call, price = request.call, self.price.at(request.call.prompt_tokens)
            if rules.markers == "required":
                written = call.written_tokens
            else:  # Every fresh token is written, though the usage may not say so.
                written = call.prompt_tokens - call.cached_tokens
            written -= call.written_long_tokens
            net -= written * (price.write_long - price.write)
            if request.reusable and self.lifetime.assumed_s < request.gap_s <= long_s:
                spared = self.rescuable(request)
                unwritten = min(spared, written) if request.lost else 0
                net += spared * self.premium(request)
                net += unwritten * (price.write_long - price.write)
        return net


def _stated_s(key: CacheKey, settings: Settings, knowledge: Knowledge) -> float | None:
    """Logs name no URL, so a lab result counts if it is for one of the provider's own hosts."""
    routes = key.provider.routes
    own_s = next(filter(None, (settings.route(name).lifetime_s for name in routes)), None)
    caches = [CacheId(upstream_of(url), key.model, key.tier) for url in routes.values()]
    known = next((one for cache in caches if (one := knowledge.of(cache)).measured_s), None)
    lifetime = (known or CacheKnowledge()).lifetime(own_s, key.rules.lifetimes.get(key.tier))
    return lifetime.seconds if lifetime else None


def _with_long_writes(price: Price) -> Price:
    above = price.above and (price.above[0], _with_long_writes(price.above[1]))
    return replace(price, write=price.write_long, above=above)
