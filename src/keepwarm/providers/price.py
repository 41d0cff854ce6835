"""What tokens cost."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import NamedTuple

from keepwarm.money import Money, per_token
from keepwarm.wire.usage import Usage

RATES = ("input", "read", "write", "write_long", "output")


class Bill(NamedTuple):
    cached: Money
    uncached: Money
    written: Money
    output: Money

    @property
    def total(self) -> Money:
        return sum(self)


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
        price = self.at(usage.prompt)
        short = usage.written - usage.written_long
        return Bill(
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
    return replace(listed, source=source, above=None, **rates)


def how_to_price(model: str) -> str:
    rates = " ".join(f"price.{model}.{rate}=USD" for rate in ("input", "read", "output"))
    return f"{model} has no price; give one, per million tokens, with `keepwarm set {rates}`"
