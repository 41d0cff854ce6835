"""A price, and the one answer to "what did this call cost?"."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from keepwarm.money import Money, per_token
from keepwarm.wire.usage import TIER_MULTIPLES, Conditions, Usage

RATES = ("input", "read", "write", "write_long", "output")
_FREE_TOOLS = ("web_fetch",)
_CREDIBLE_MULTIPLE = 20


class TokenCosts(NamedTuple):
    cached: Money
    uncached: Money
    written: Money
    output: Money

    @property
    def total(self) -> Money:
        return sum(self)


class Bill(NamedTuple):
    tokens: TokenCosts
    fees: Money = 0
    """For the tools that the provider ran."""
    charged: Money | None = None
    """What the reply says it cost, where that outranks the rates."""
    doubts: tuple[str, ...] = ()

    @property
    def total(self) -> Money:
        return self.tokens.total + self.fees if self.charged is None else self.charged

    @property
    def estimated(self) -> bool:
        return bool(self.doubts)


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
    own: bool = False
    """The user gave it, so it outranks what a reply says it cost."""
    fees: tuple[tuple[str, Money], ...] = ()
    """For one use of each server tool."""
    doubts: tuple[str, ...] = ()
    """Why it may not be what a call under these conditions pays."""
    reprice: "Callable[[Conditions], Price] | None" = field(default=None, compare=False, repr=False)
    """Asks the same origin again, for other conditions."""

    @classmethod
    def from_usd(cls, usd_per_million: Mapping[str, Decimal], source: str = "") -> "Price":
        """Builds a price from `input` and `read`. Writes and output default to `input`."""
        rates = {name: per_token(usd) for name, usd in usd_per_million.items()}
        write = rates.get("write") or rates["input"]
        output = rates.get("output", rates["input"])
        long = rates.get("write_long") or write
        return cls(rates["input"], rates["read"], write, long, output, source)

    @property
    def rates(self) -> dict[str, Money]:
        return {name: getattr(self, name) for name in RATES}

    @property
    def thresholds(self) -> list[int]:
        return [self.above[0], *self.above[1].thresholds] if self.above else []

    @property
    def premium(self) -> Money:
        """What one token costs to write again, above reading it."""
        return max(0, self.write - self.read)

    @property
    def break_even_probes(self) -> float | None:
        """How many probes that hit cost as much as one miss; None where reads are free."""
        return self.premium / self.read if self.read else None

    def at(self, prompt_tokens: int) -> "Price":
        if self.above and prompt_tokens > self.above[0]:
            _, dearer = self.above
            return replace(dearer.at(prompt_tokens), assumed=self.assumed)
        return self

    def with_rates(self, rates: Mapping[str, Money]) -> "Price":
        input_, read, write, write_long, output = ({**self.rates, **rates}[name] for name in RATES)
        return replace(
            self, input=input_, read=read, write=write, write_long=write_long, output=output
        )

    def writing_at(self, rate: str) -> "Price":
        """Returns the price of a conversation that pays the named rate for all it does not read."""
        above = self.above and (self.above[0], self.above[1].writing_at(rate))
        return replace(self, write=self.rates[rate], above=above)

    def hit_cost(self, prompt_tokens: int, read: int, output_tokens: int) -> Money:
        """Returns the cost of a call that writes nothing, such as a probe that hits."""
        price, unread = self.at(prompt_tokens), prompt_tokens - read
        return read * price.read + unread * price.input + output_tokens * price.output

    def times(self, multiple: Fraction | int) -> "Price":
        above = self.above and (self.above[0], self.above[1].times(multiple))
        rates = {name: round(rate * multiple) for name, rate in self.rates.items()}
        return replace(self.with_rates(rates), above=above)

    def doubting(self, doubt: str) -> "Price":
        return replace(self, doubts=(*self.doubts, doubt))

    def guessing_tier(self, tier: str) -> "Price":
        """Returns what a speed or service tier that no list prices usually costs."""
        multiple = TIER_MULTIPLES.get(tier, Fraction(1))
        taken = "the standard rates" if multiple == 1 else f"{float(multiple):g} times the rates"
        return self.times(multiple).doubting(f"the tier '{tier}' has no listed price; took {taken}")

    def under(self, conditions: Conditions) -> "Price":
        if conditions == Conditions():
            return self
        reprice = self.reprice or self._guessed_under
        return replace(reprice(conditions), reprice=reprice)

    def _guessed_under(self, conditions: Conditions) -> "Price":
        price = self
        for tier in filter(None, (conditions.speed, conditions.service_tier)):
            price = price.guessing_tier(tier)
        if conditions.region:
            return price.doubting(f"the region '{conditions.region}' may carry a premium")
        return price

    def token_costs(self, usage: Usage) -> TokenCosts:
        """Returns the costs at these very rates, whatever the conditions of the call."""
        price = self.at(usage.prompt)
        short = usage.written - usage.written_long
        return TokenCosts(
            cached=(usage.cached or 0) * price.read,
            uncached=usage.uncached * price.input,
            written=short * price.write + usage.written_long * price.write_long,
            output=usage.output * price.output,
        )

    def bill(self, usage: Usage) -> Bill:
        """Bills each pass at its own model's rates and its own size, and adds fees for tools."""
        served = self.under(usage.conditions)
        doubts, costs = [*usage.doubts, *served.doubts], []
        for each in usage.passes or (usage,):
            price, model = served, each.conditions.model
            if model and model != usage.conditions.model:
                price = self.under(usage.conditions._replace(model=model))
                doubts += price.doubts
            costs.append(price.token_costs(each))
        tokens = TokenCosts(*map(sum, zip(*costs, strict=True)))

        fee_of = dict.fromkeys(_FREE_TOOLS, 0) | dict(served.fees)
        fees = sum(fee_of.get(tool, 0) * times for tool, times in usage.tool_uses)
        unpriced = [tool for tool, _ in usage.tool_uses if tool not in fee_of]
        doubts += (f"the fee for the server tool {tool} is unknown" for tool in unpriced)

        if usage.charged is None or self.own:
            return Bill(tokens, fees, None, tuple(dict.fromkeys(doubts)))
        if not unpriced and usage.charged > _CREDIBLE_MULTIPLE * (tokens.total + fees) > 0:
            doubt = "the reply's own cost is far above the list's, and may not be in dollars"
            return Bill(tokens, fees, usage.charged, (doubt,))
        return Bill(tokens, fees, usage.charged)

    def as_billed(self, usage: Usage) -> "Price":
        """Returns the price at whose rates a repeat of this call would be billed.

        A gateway's rates differ by upstream, so what it charged scales the listed ones.
        """
        price = self.under(usage.conditions)
        if not usage.charged or self.own or usage.did_paid_work:
            return price
        listed = price.token_costs(usage).total
        if not listed or listed == usage.charged:
            return price
        scaled = price.times(Fraction(usage.charged, listed))
        return replace(scaled, source=f"{price.source}, scaled to the reply's own cost")
