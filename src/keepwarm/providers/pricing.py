"""What tokens cost, and whose figures say so."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from keepwarm.money import Money, per_token
from keepwarm.providers.catalog import DATED, PROVIDERS, Provider
from keepwarm.wire.usage import Usage

RATES = ("input", "read", "write", "write_long", "output")


class TokenCosts(NamedTuple):
    cached: Money
    uncached: Money
    written: Money
    output: Money

    @property
    def total(self) -> Money:
        return sum(self)

    @property
    def estimated(self) -> bool:
        return False


Bill = TokenCosts


@dataclass(frozen=True, slots=True)
class Price:
    """Money for each token. A write's price replaces the input price; it is not added to it."""

    input: Money
    read: Money
    write: Money
    write_long: Money
    output: Money
    source: str = ""
    """Where the figures come from, and their date."""
    above: "tuple[int, Price] | None" = None
    """The dearer price of prompts with more than this many tokens."""
    assumed: bool = False
    """No list has the model, so these are cautious figures from its family."""

    @classmethod
    def from_usd(cls, usd_per_million: Mapping[str, Decimal], source: str = "") -> "Price":
        """Needs `input` and `read`. Writes and output cost as input does unless given."""
        rates = {name: per_token(usd) for name, usd in usd_per_million.items()}
        write = rates.get("write") or rates["input"]
        output = rates.get("output", rates["input"])
        long = rates.get("write_long") or write
        return cls(rates["input"], rates["read"], write, long, output, source)

    def at(self, prompt_tokens: int) -> "Price":
        if self.above and prompt_tokens > self.above[0]:
            return self.above[1].at(prompt_tokens)
        return self

    def bill(self, usage: Usage) -> Bill:
        return self.token_costs(usage)

    def as_billed(self, usage: Usage) -> "Price":
        """The price at whose rates a repeat of this call would be billed."""
        return self

    def token_costs(self, usage: Usage) -> TokenCosts:
        price = self.at(usage.prompt)
        short = usage.written - usage.written_long
        return TokenCosts(
            cached=(usage.cached or 0) * price.read,
            uncached=usage.uncached * price.input,
            written=short * price.write + usage.written_long * price.write_long,
            output=usage.output * price.output,
        )


def with_own_rates(listed: Price | None, own: Mapping[str, Decimal]) -> Price | None:
    """The listed price under the rates that the user set; None if together they are too few."""
    if not own:
        return listed
    source = "your settings"
    if listed is None:
        return Price.from_usd(own, source) if {"input", "read"} <= own.keys() else None
    rates = {name: per_token(usd) for name, usd in own.items()}
    if "input" in rates and listed.write == listed.input:
        rates.setdefault("write", rates["input"])
    if rates.get("write") == 0:  # Price lists write 0 for "no premium".
        rates["write"] = rates.get("input", listed.input)
    rates = {name: rates.get(name, getattr(listed, name)) for name in RATES}
    return Price(**rates, source=source, above=None, assumed=False)


def how_to_price(model: str) -> str:
    rates = " ".join(f"price.{model}.{rate}=USD" for rate in ("input", "read", "output"))
    return f"{model} has no price; give one, per million tokens, with `keepwarm set {rates}`"


_TABLE = {model: entry for p in PROVIDERS.values() for model, entry in p.prices.items()}
_GENAI_RATES = {
    "input": "input_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_long": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_HALF_HOUR = 1800


def price_for(
    provider: Provider,
    model: str,
    own_rates: Mapping[str, Mapping[str, Decimal]],
    at: float | None = None,
    *,
    url: str = "",
    assume: bool = True,
) -> Price | None:
    """A model's price, given the user's own rates for each model."""
    listed = list_price(provider, model, at, url=url, assume=assume)
    return with_own_rates(listed, own_rates.get(model, {}))


def list_price(
    provider: Provider,
    model: str,
    at: float | None = None,
    *,
    url: str = "",
    agent_rates: Mapping[str, float] | None = None,
    assume: bool = True,
) -> Price | None:
    """The price of exactly this model, or None: a sibling's price is never taken as a guess.

    `at` is a Unix time, since some prices follow the clock; by default, noon on the table's date.
    """
    if at is None:
        at = datetime(DATED.year, DATED.month, DATED.day, 12, tzinfo=UTC).timestamp()
    return _list_price(provider.name, model, int(at // _HALF_HOUR * _HALF_HOUR))


@lru_cache(maxsize=256)
def _list_price(provider_name: str, model: str, at: int) -> Price | None:
    entry = _TABLE.get(model)
    if isinstance(entry, str):
        entry = _TABLE[entry]
    if isinstance(entry, dict):
        return Price.from_usd(entry, f"list price of {DATED}")
    provider = PROVIDERS[provider_name]
    return _genai_price(provider, model, at) if provider.price_source else None


def _genai_price(provider: Provider, model: str, at: int) -> Price | None:
    import genai_prices  # Slow to import, and Kimi's users never need it.
    from genai_prices.types import TieredPrices

    try:
        listed = genai_prices.calc_price(
            genai_prices.Usage(input_tokens=0),
            model,
            provider_id=provider.price_source,
            genai_request_timestamp=datetime.fromtimestamp(at, UTC),
        ).model_price
    except LookupError:
        return None
    rates = {name: getattr(listed, field, None) for name, field in _GENAI_RATES.items()}
    if rates["input"] is None:
        return None
    tiered = [rate for rate in rates.values() if isinstance(rate, TieredPrices)]

    def past(start: int) -> Price:
        usd: dict[str, Decimal] = {}
        for name, rate in rates.items():
            if isinstance(rate, TieredPrices):
                usd[name] = [rate.base, *(t.price for t in rate.tiers if t.start <= start)][-1]
            elif rate is not None:
                usd[name] = rate
        usd.setdefault("read", usd["input"])
        if provider.long_write_multiple and "write" in usd:
            usd.setdefault("write_long", usd["input"] * provider.long_write_multiple)
        price = Price.from_usd(usd, f"genai-prices {genai_prices.__version__}")
        later = [tier.start for rate in tiered for tier in rate.tiers if tier.start > start]
        return replace(price, above=(min(later), past(min(later)))) if later else price

    return past(0)
