"""What one cache promises and charges, under the settings in force."""

from dataclasses import dataclass, replace

from keepwarm.engine.calls import Call, Target
from keepwarm.engine.entries import Use
from keepwarm.engine.settings import SHORTEST_REMOTE_CADENCE_S, Settings
from keepwarm.learning.idle_times import IdleKind, IdleTimes
from keepwarm.learning.knowledge import CacheKnowledge, Knowledge, KnownLifetime
from keepwarm.learning.lifetime import GRACE, LifetimeBelief
from keepwarm.money import Money
from keepwarm.providers.bills import Price
from keepwarm.providers.pricing import with_own_rates
from keepwarm.wire.usage import Usage

LONGEST_MARGIN_S = 20.0
_SHORTEST_REMOTE_LIFETIME_S, _SHORTEST_LOCAL_LIFETIME_S = 60.0, 1.0


@dataclass(slots=True)
class CacheProfile:
    target: Target
    price: Price | None
    """At the speed and tier at which the conversation was last served."""
    lifetime: KnownLifetime | None
    known: CacheKnowledge
    settings: Settings
    knowledge: Knowledge

    @classmethod
    def of(
        cls, target: Target, settings: Settings, knowledge: Knowledge, billed: Usage | None = None
    ) -> "CacheProfile":
        known = knowledge.of(target.cache)
        documented_s = target.rules.lifetimes.get(target.cache.tier)
        lifetime = known.lifetime(settings.route(target.route).lifetime_s, documented_s)
        own_rates = settings.prices.get(target.cache.model, {})
        price = with_own_rates(target.list_price, own_rates, settings.prices)
        price = price.as_billed(billed) if price and billed else price
        return cls(target, price, lifetime, known, settings, knowledge)

    def at_tier(self, tier: str) -> "CacheProfile":
        """Returns another tier's profile. The user's lifetime holds for no longer tier."""
        target, own = self.target, self.target.cache.tier
        if tier == own:
            return self
        is_longer = target.rules.lifetimes.get(tier, 0) > target.rules.lifetimes.get(own, 0)
        route = "" if is_longer or target.rules.is_long(own) else target.route
        target = replace(target, route=route, cache=target.cache._replace(tier=tier))
        return self.of(target, self.settings, self.knowledge)

    @property
    def user_lifetime_s(self) -> float | None:
        return self.settings.route(self.target.route).lifetime_s

    @property
    def stated_s(self) -> float | None:
        """The user's lifetime, else the lab's, else the documented one."""
        return self.lifetime.seconds if self.lifetime else None

    @property
    def belief(self) -> LifetimeBelief:
        return self.known.belief(self.stated_s, self.target.estimate_s)

    @property
    def lifetime_s(self) -> float:
        """The best guess, even where little is known."""
        return self.belief.median_s

    @property
    def safe_age_s(self) -> float:
        """The age above which a miss is put down to expiry."""
        if self.belief.known:
            return min(self.lifetime_s, self.stated_s or self.lifetime_s)
        return _SHORTEST_LOCAL_LIFETIME_S if self.target.local else _SHORTEST_REMOTE_LIFETIME_S

    @property
    def shortest_cadence_s(self) -> float:
        return 0.0 if self.target.local else SHORTEST_REMOTE_CADENCE_S

    @property
    def smallest(self) -> int:
        """The fewest tokens that are probed, and whose misses are explained."""
        return max(self.settings.token, self.target.rules.minimum)

    def expires(self, use: Use) -> float:
        return use.at + self.at_tier(use.tier).lifetime_s

    def idle_times(self, kind: IdleKind) -> IdleTimes:
        return self.known.idle_times(self.stated_s, kind)

    def margin_s(self, lifetime_s: float) -> float:
        """Returns how early a probe leaves."""
        usual_s = min(lifetime_s / 10, LONGEST_MARGIN_S)
        return max(usual_s, min(1.5 * self.known.round_trip_s, lifetime_s / 4))

    def rests_on_documents(self, gap_s: float) -> bool:
        """Whether only the provider's word says that an entry expires within this time."""
        if self.lifetime is None or self.lifetime.origin != "documented":
            return False
        promised_s = self.lifetime.seconds
        return not any(promised_s < age_s <= gap_s for age_s in self.known.missed_at_s)

    def can_verify(self, gap_s: float) -> bool:
        """Whether a rescue after this gap is credible. A documented lifetime is only a minimum."""
        grace = GRACE if self.rests_on_documents(gap_s) else 1
        return self.belief.known and gap_s > grace * (self.stated_s or 0)

    def premium(self, prompt_tokens: int, tier: str | None = None) -> Money:
        """Returns what one token costs to write again, above reading it."""
        if self.price is None:
            return 0
        price = self.price.at(prompt_tokens)
        is_long = self.target.rules.is_long(self.target.cache.tier if tier is None else tier)
        return max(0, (price.write_long if is_long else price.write) - price.read)

    def unmarked_cost(self, prompt_tokens: int, unread: int, unwritten: int) -> Money:
        """Returns what a marker would have saved on so many tokens, less the cost of writing."""
        if self.price is None:
            return 0
        price = self.price.at(prompt_tokens)
        return max(0, unread * (price.input - price.read) - unwritten * (price.write - price.input))

    def probe_price(self, tokens: int, cacheable: int, output_tokens: int) -> Money:
        """Returns what a hit costs, going by the last probe that cost more than was listed."""
        if (billed := self.known.probe_billed) is None:
            return self.listed_probe_price(tokens, cacheable, output_tokens)
        output_tokens = max(output_tokens, billed.output_tokens)
        return round(self.listed_probe_price(tokens, cacheable, output_tokens) * billed.multiple)

    def listed_probe_price(self, tokens: int, cacheable: int, output_tokens: int) -> Money:
        """Returns a hit's list price. The tokens past the last whole block are never cached."""
        read = cacheable - cacheable % (self.target.rules.block or 1)
        return self.price.hit_cost(tokens, read, output_tokens) if self.price else 0

    def bill(self, call: Call) -> None:
        if call.usage and self.price:
            bill = self.price.bill(call.usage)
            call.cost, call.estimated = bill.total, bill.estimated
            call.price_assumed = self.price.assumed and bill.charged is None
        elif call.usage and call.usage.charged is not None:
            call.cost, call.estimated = call.usage.charged, False
