"""What the simulated provider charges. The product's prices are judged against this bill."""

from dataclasses import dataclass
from decimal import Decimal

_PER_SEARCH = Decimal("0.01")
_PREMIUMS = {"fast": "2", "priority": "2", "flex": "0.5", "us": "1.1", "regional": "1.1"}


@dataclass(frozen=True)
class MeteredPass:
    """One run of the model, in tokens. Each token of the prompt is in one of the first four."""

    uncached: int = 0
    cached: int = 0
    written_short: int = 0
    written_long: int = 0
    output: int = 0

    def __add__(self, other: "MeteredPass") -> "MeteredPass":
        return MeteredPass(
            self.uncached + other.uncached,
            self.cached + other.cached,
            self.written_short + other.written_short,
            self.written_long + other.written_long,
            self.output + other.output,
        )

    @property
    def written(self) -> int:
        return self.written_short + self.written_long

    @property
    def prompt(self) -> int:
        return self.uncached + self.cached + self.written


@dataclass(frozen=True)
class Tariff:
    """USD for a million tokens."""

    input: Decimal
    read: Decimal
    write_short: Decimal
    write_long: Decimal
    output: Decimal

    @classmethod
    def of(cls, rates: str) -> "Tariff":
        """Returns the five rates in order, such as `3 0.30 3.75 6 15`."""
        return cls(*map(Decimal, rates.split()))

    def charge(self, used: MeteredPass, options: list[str], searches: int) -> Decimal:
        """`options` are the speed, service tier and region that served the call."""
        usd = (
            used.uncached * self.input
            + used.cached * self.read
            + used.written_short * self.write_short
            + used.written_long * self.write_long
            + used.output * self.output
        ) / 1_000_000
        for option in options:
            usd *= Decimal(_PREMIUMS.get(option, "1"))
        return usd + searches * _PER_SEARCH


_TARIFFS = {
    model: Tariff.of(rates)
    for models, rates in {
        "kimi-k3 k3 k3-256k": "3 0.30 3 6 15",
        "kimi-k3.1-pro k3.1-pro": "2 0.20 2 4 10",
        "kimi-k3.1-pro-highspeed": "4 0.20 4 8 20",
        "kimi-k2.6": "0.95 0.16 0.95 0.95 4",
        "kimi-for-coding kimi-k2.7-code": "0.95 0.19 0.95 0.95 4",
        "claude-opus-5-6 claude-opus-5-5": "4 0.20 5 8 20",
        "claude-opus-5 claude-opus-4-8 claude-opus-4-7 claude-opus-4-6": "5 0.50 6.25 10 25",
        "claude-sonnet-5-6 claude-sonnet-5-5": "2 0.10 2.5 4 10",
        "claude-sonnet-5": "2 0.20 2.5 4 10",
        "claude-sonnet-4-6": "3 0.30 3.75 6 15",
        "claude-haiku-5-5": "0.10 0.01 0.125 0.20 0.50",
        "claude-haiku-4-5": "1 0.10 1.25 2 5",
        "gpt-6.3-astra gpt-6.2-astra": "8 0.40 10 20 40",
        "gpt-6.2-sol": "2 0.10 2.5 5 10",
        "gpt-5.5": "5 0.50 5 5 30",
    }.items()
    for model in models.split()
}
_USUAL_MODEL = {"kimi": "kimi-k3", "anthropic": "claude-sonnet-4-6", "openai": "gpt-6.2-sol"}


def tariff_for(model: str, vendor: str) -> Tariff:
    return _TARIFFS.get(model) or _TARIFFS[_USUAL_MODEL[vendor]]
