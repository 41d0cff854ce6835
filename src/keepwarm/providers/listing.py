"""List prices: keepwarm's own small table first, then genai-prices."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache

from keepwarm.providers.catalog import DATED, PROVIDERS, Provider
from keepwarm.providers.price import Price

_TABLE = {model: entry for p in PROVIDERS.values() for model, entry in p.prices.items()}
_GENAI_RATES = {
    "input": "input_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_long": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_HALF_HOUR = 1800


def list_price(provider: Provider, model: str, at: float | None = None) -> Price | None:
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
