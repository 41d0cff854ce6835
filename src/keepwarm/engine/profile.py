"""What one request's cache promises and charges, under the settings in force."""

from dataclasses import dataclass

from keepwarm.engine.conversations import IdlePeriod
from keepwarm.engine.protocol import Target
from keepwarm.engine.settings import Settings
from keepwarm.learning.idle_times import IdleKind, IdleTimes
from keepwarm.learning.knowledge import CacheKnowledge, Knowledge
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.money import Money
from keepwarm.providers.pricing import Price, with_own_rates

LONGEST_MARGIN_S = 20.0


@dataclass(slots=True)
class CacheProfile:
    target: Target
    price: Price | None
    stated_s: float | None
    """The user's lifetime, else the lab's, else the documented one."""
    known: CacheKnowledge

    @property
    def belief(self) -> LifetimeBelief:
        return self.known.belief(self.stated_s, self.target.estimate_s)

    def idle_times(self, kind: IdleKind) -> IdleTimes:
        return self.known.idle_times(self.stated_s, kind)

    def margin_s(self, lifetime_s: float) -> float:
        """How early a probe leaves."""
        usual_s = min(lifetime_s / 10, LONGEST_MARGIN_S)
        return max(usual_s, min(1.5 * self.known.round_trip_s, lifetime_s / 4))

    def premium(self, prompt_tokens: int) -> Money:
        """What one token costs to write again, above reading it."""
        if self.price is None:
            return 0
        price = self.price.at(prompt_tokens)
        is_long = self.target.rules.is_long(self.target.cache.tier)
        return max(0, (price.write_long if is_long else price.write) - price.read)

    def probe_price(self, period: IdlePeriod) -> Money:
        """What a probe costs if it hits. The tokens past the last whole block are never cached."""
        if self.price is None or period.capture is None:
            return 0
        price, block = self.price.at(period.tokens), self.target.rules.block
        read = period.cacheable - (period.cacheable % block if block else 0)
        output = period.capture.output_tokens * price.output
        return read * price.read + (period.tokens - read) * price.input + output


def profile_of(target: Target, settings: Settings, knowledge: Knowledge) -> CacheProfile:
    known = knowledge.of(target.cache)
    documented_s = target.rules.lifetimes.get(target.cache.tier)
    lifetime = known.lifetime(settings.route(target.route).lifetime_s, documented_s)
    price = with_own_rates(target.list_price, settings.prices.get(target.cache.model, {}))
    return CacheProfile(target, price, lifetime.seconds if lifetime else None, known)
