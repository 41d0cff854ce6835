"""Whose figures price a model: the user's, the agent's, a list's, or those of its family."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache, partial

import msgspec

from keepwarm.money import Money, per_token
from keepwarm.providers.bills import RATES, Price
from keepwarm.providers.catalog import (
    DATED,
    PROVIDERS,
    Provider,
    identify,
    vendor_id,
    zone_multiple,
)
from keepwarm.providers.lists import DEAREST_USD, ListedModel, PriceList, price_lists, undated
from keepwarm.wire.usage import Conditions

OWN_RATES = (*RATES, "above", "above_input", "above_output")
"""What a user can set. `above` is the prompt size past which the last two apply, or 0 for none."""

_LIST_TIME = datetime(DATED.year, DATED.month, DATED.day, 12, tzinfo=UTC).timestamp()
_EARLIEST_TIME = datetime(2023, 1, 1, tzinfo=UTC).timestamp()
_QUARTER_HOUR, _DAY_S = 900, 86400
_RECENT_MODELS = 3
_VERSION = re.compile(r"\d{1,4}(?:-\d{1,4}(?![a-z\d]))*")
_TABLE = {undated(model): entry for p in PROVIDERS.values() for model, entry in p.prices.items()}


def price_for(
    provider: Provider,
    model: str,
    own_rates: Mapping[str, Mapping[str, Decimal]],
    at: float | None = None,
    *,
    url: str = "",
    assume: bool = True,
) -> Price | None:
    """Returns a model's price, given the user's own rates for each model."""
    listed = list_price(provider, model, at, url=url, assume=assume)
    return with_own_rates(listed, own_rates.get(model, {}), own_rates)


def list_price(
    provider: Provider,
    model: str,
    at: float | None = None,
    *,
    url: str = "",
    agent_rates: Mapping[str, object] | None = None,
    assume: bool = True,
) -> Price | None:
    """Returns the price before the user's own rates. `agent_rates` is like Pi's `model.cost`.

    `at` is a Unix time, since some prices follow the clock; by default, noon on the table's date.
    """
    zone = provider.zone(model, url)
    query = _PriceQuery(price_lists(), provider.name, model, _rounded(at), zone, assume)
    listed = _listed(query)
    if agent_rates and (rates := _agents_rates(agent_rates)):
        # An agent knows nothing of long-lived writes.
        if multiple := query.vendor.long_write_multiple:
            rates["write_long"] = rates["input"] * multiple
        elif listed and listed.input:
            rates["write_long"] = rates["input"] * listed.write_long / listed.input
        return _overlaid(listed, rates, "the agent's own list")
    return listed


def with_own_rates(
    listed: Price | None,
    own: Mapping[str, Decimal],
    by_model: Mapping[str, Mapping[str, Decimal]] | None = None,
) -> Price | None:
    """Returns the listed price under the user's rates, or None if together they are too few.

    `by_model` serves for a reply that bills another model as well.
    """
    if own:
        return _overlaid(listed, own, "your settings", own=True, by_model=by_model or {})
    if listed and by_model:
        return replace(listed, reprice=partial(_or_own, listed, by_model))
    return listed


def how_to_price(model: str) -> str:
    """Returns the command that gives a price, with every rate that this model's family has."""
    provider = identify(model=model)
    keys = ["input=USD", "read=USD", "write=USD", "output=USD"]
    if len(provider.rules_for(model).lifetimes) > 1:
        keys.insert(3, "write_long=USD")
    if (kin := list_price(provider, model)) and kin.above:
        keys += [f"above={kin.above[0]}", "above_input=USD", "above_output=USD"]
    rates = " ".join(f"price.{model}.{key}" for key in keys)
    return (
        f"{model} has no price; try `keepwarm prices update`, or give one, per million tokens, "
        f"with `keepwarm set {rates}`"
    )


def on_list_day(at: float) -> float:
    """Returns the same time of day on the table's date, so that an old call gets today's price."""
    return _LIST_TIME - _LIST_TIME % _DAY_S + at % _DAY_S


def _rounded(at: float | None) -> float:
    """A made-up time, such as a test server's, would choose the prices of long ago."""
    return _LIST_TIME if at is None or at < _EARLIEST_TIME else at - at % _QUARTER_HOUR


@dataclass(frozen=True, slots=True)
class _PriceQuery:
    lists: tuple[PriceList, ...]
    """The one that counts first."""
    provider_name: str
    model: str
    at: float
    zone: str
    assume: bool
    speed: str = ""
    service_tier: str = ""

    @property
    def vendor(self) -> Provider:
        return identify(model=vendor_id(self.model))

    @property
    def sellers(self) -> list[tuple[str, str]]:
        """Where to look, and under which name: a reseller's list, then the maker's."""
        provider, name = PROVIDERS[self.provider_name], vendor_id(self.model)
        if isinstance(alias := _TABLE.get(undated(name)), str):
            return [(seller, alias) for seller in identify(model=alias).price_sources]
        own = [(s, each) for s in provider.price_sources for each in (self.model, name)]
        return own + [(seller, name) for seller in self.vendor.price_sources]

    def under(self, conditions: Conditions) -> Price:
        """Returns the price under these conditions, for a query that has an answer."""
        asked = replace(
            self,
            at=_rounded(conditions.at) if conditions.at else self.at,
            zone=self.zone or ("regional" if conditions.region == "us" else ""),
            speed=conditions.speed,
            service_tier=conditions.service_tier,
        )
        price = _listed(asked) or _listed(self)
        assert price is not None
        if conditions.region not in ("", "us"):
            price = price.doubting(f"the region '{conditions.region}' may carry a premium")
        served = conditions.model
        if not served or _is_same(served, self.model):
            return price
        other = _listed(replace(asked, model=served))
        return other or price.doubting(f"{served} answered, but is priced as {self.model}")


def _is_same(served: str, asked: str) -> bool:
    served, asked = (undated(vendor_id(model)) for model in (served, asked))
    return served == asked or isinstance(_TABLE.get(asked), str)


@lru_cache(maxsize=512)
def _listed(query: _PriceQuery) -> Price | None:
    price = _exact(query) or (_assumed(query) if query.assume else None)
    if price is None:
        return None
    if query.zone:
        price = price.times(Fraction(zone_multiple(query.zone, query.model)))
    return replace(price, reprice=query.under)


def _exact(query: _PriceQuery) -> Price | None:
    provider = PROVIDERS[query.provider_name]
    for prices in query.lists:
        # A gateway's own rate for a model counts before its maker's.
        if prices.is_bundled and not provider.sets_own_prices and (price := _from_table(query)):
            return price
        for seller, name in query.sellers:
            if (found := prices.of(seller).find(name)) and (price := _from(found, prices, query)):
                return price
    return _from_table(query)


def _from_table(query: _PriceQuery) -> Price | None:
    entry = _TABLE.get(undated(vendor_id(query.model)))
    entry = _TABLE[undated(entry)] if isinstance(entry, str) else entry
    if not isinstance(entry, dict | list):
        return None
    price = _stepped(entry if isinstance(entry, list) else [entry])
    for tier in filter(None, (query.speed, query.service_tier)):
        price = price.guessing_tier(tier)
    return price


def _stepped(steps: Sequence[Mapping[str, Decimal]]) -> Price:
    first, *later = steps
    price = Price.from_usd(first, f"list price of {DATED}")
    return replace(price, above=(int(later[0]["above"]), _stepped(later))) if later else price


def _from(model: ListedModel, prices: PriceList, query: _PriceQuery) -> Price | None:
    if (standard := model.price(query.at, prices.source)) is None:
        return None
    price = standard
    for kind, tier in (("speed", query.speed), ("service_tier", query.service_tier)):
        when = {"processing" if tier == "batch" else kind: tier}
        if tier and (offer := model.price(query.at, prices.source, when)):
            price = offer if price is standard else _in_proportion(price, standard, offer)
        elif tier:
            price = price.guessing_tier(tier)
    return _with_long_writes(price, query.vendor.long_write_multiple)


def _with_long_writes(price: Price, multiple: Decimal | None) -> Price:
    """Lists often give one write rate where the maker has two."""
    if multiple is None or price.write_long != price.write or price.write == price.input:
        return price
    above = price.above and (price.above[0], _with_long_writes(price.above[1], multiple))
    return replace(price, write_long=round(price.input * multiple), above=above)


def _assumed(query: _PriceQuery) -> Price | None:
    """Prices a new model of a known family so that a probe looks no better than it is."""
    family, version = _family(query.model)
    names = [*_TABLE, *(n for prices in query.lists for n in _names_in(prices, query))]
    versions = {v: name for name in names for f, v in [_family(name)] if f == family and v}
    recent = sorted(versions)[-_RECENT_MODELS:]
    if not recent or version <= recent[0]:
        return None
    kin = [price for v in recent if (price := _exact(replace(query, model=versions[v])))]
    if not kin:
        return None
    source = f"assumed from {', '.join(versions[v] for v in recent)}"
    return replace(_most_cautious(kin), source=source, fees=kin[-1].fees, doubts=kin[-1].doubts)


def _names_in(prices: PriceList, query: _PriceQuery) -> Iterator[str]:
    for seller in query.vendor.price_sources:
        yield from (model.id for model in prices.of(seller).models)


def _family(model: str) -> tuple[str, tuple[int, ...]]:
    """The name without its version, and the version."""
    name = undated(vendor_id(model))
    found = _VERSION.search(name)
    version = tuple(map(int, found[0].split("-"))) if found else ()
    return _VERSION.sub("#", name, count=1), version


def _most_cautious(kin: Sequence[Price], tokens: int = 0) -> Price:
    """The dearest read and output, and the smallest saving of a read over each other rate."""
    prices = [price.at(tokens) for price in kin]
    read = max(price.read for price in prices)
    input_, write, write_long = (
        read + min(price.rates[name] - price.read for price in prices)
        for name in ("input", "write", "write_long")
    )
    start = min((s for price in kin for s in price.thresholds if s >= tokens), default=None)
    above = None if start is None else (start, _most_cautious(kin, start + 1))
    output = max(price.output for price in prices)
    return Price(input_, read, write, write_long, output, above=above, assumed=True)


class _AgentRates(msgspec.Struct, rename="camel"):
    input: float
    output: float
    cache_read: float
    cache_write: float = 0
    input_tokens_above: int = 0
    tiers: "list[_AgentRates]" = []


def _agents_rates(cost: Mapping[str, object]) -> dict[str, Decimal] | None:
    """An agent writes zero for what it does not know, and free reads invite endless probes."""
    try:
        known = msgspec.convert(cost, _AgentRates)
    except (msgspec.ValidationError, RecursionError):
        return None
    usd = {"input": known.input, "read": known.cache_read, "output": known.output}
    if known.cache_write:
        usd["write"] = known.cache_write
    for tier in sorted(known.tiers, key=lambda tier: tier.input_tokens_above)[:1]:
        usd |= {"above_input": tier.input, "above_output": tier.output}
    if not all(math.isfinite(rate) and 0 < rate <= DEAREST_USD for rate in usd.values()):
        return None
    if known.tiers:
        usd["above"] = max(0, min(tier.input_tokens_above for tier in known.tiers))
    return {name: Decimal(str(rate)) for name, rate in usd.items()}


def _overlaid(
    listed: Price | None,
    usd: Mapping[str, Decimal],
    source: str,
    *,
    own: bool = False,
    by_model: Mapping[str, Mapping[str, Decimal]] | None = None,
) -> Price | None:
    """Given rates in place of the listed ones. Dearer and cheaper tiers keep their proportion."""
    given = {name: usd[name] for name in RATES if name in usd}
    if listed is None or (listed.assumed and {"input", "read"} <= given.keys()):
        if not {"input", "read"} <= given.keys():
            return None
        return replace(_with_threshold(Price.from_usd(given, source), usd), own=own)

    def lay_over(price: Price) -> Price:
        rates = {name: per_token(rate) for name, rate in given.items()}
        # Price lists write 0 for "no premium".
        if rates.get("write") == 0 or (price.write == price.input and "write" not in rates):
            rates["write"] = rates.get("input", price.input)
        flat = replace(price, above=None)
        laid = _in_proportion(flat.with_rates(rates), flat, price)
        return replace(_with_threshold(laid, usd), source=source, own=own, reprice=None)

    def reprice(conditions: Conditions) -> Price:
        standard = listed.under(Conditions(at=conditions.at))
        if (
            conditions.model
            and listed.under(Conditions(conditions.model, conditions.at)) != standard
        ):
            other = _or_own(listed, by_model or {}, conditions)
            if not other.doubts:
                return other
        served = listed.under(conditions._replace(model=""))
        return replace(_in_proportion(lay_over(standard), standard, served), doubts=served.doubts)

    return replace(lay_over(listed), reprice=reprice)


def _or_own(
    listed: Price, by_model: Mapping[str, Mapping[str, Decimal]], conditions: Conditions
) -> Price:
    """The price of the model that served a call, under the user's rates for that one."""
    if not (own := by_model.get(conditions.model)):
        return listed.under(conditions)
    standard = listed.under(Conditions(conditions.model, conditions.at))
    priced = with_own_rates(None if standard.doubts else standard, own)
    return priced.under(conditions) if priced else listed.under(conditions)


def _with_threshold(price: Price, usd: Mapping[str, Decimal]) -> Price:
    """Past the threshold, reads and writes rise as input does."""
    start = int(usd.get("above", price.above[0] if price.above else 0))
    if not start:
        return replace(price, above=None)
    dearer = price.above[1] if price.above else price
    if "above_input" in usd and price.input:
        multiple = Fraction(per_token(usd["above_input"]), price.input)
        dearer = replace(price.times(multiple), output=dearer.output, above=None)
    if "above_output" in usd:
        dearer = replace(dearer, output=per_token(usd["above_output"]))
    return replace(price, above=(start, dearer))


def _in_proportion(price: Price, usual: Price, other: Price, tokens: int = 0) -> Price:
    """`price`, with each rate moved as it moves from `usual` to `other`, at every prompt size."""
    own, before, after = (each.at(tokens).rates for each in (price, usual, other))
    rates: dict[str, Money] = {
        name: round(Fraction(own[name] * after[name], before[name])) if before[name] else own[name]
        for name in RATES
    }
    later = [start for start in (*price.thresholds, *other.thresholds) if start >= tokens]
    above = (min(later), _in_proportion(price, usual, other, min(later) + 1)) if later else None
    return replace(price.with_rates(rates), above=above)
