"""What the user's limits have cost."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from keepwarm.money import Money, format_usd
from keepwarm.text import counted


class LimitCost(NamedTuple):
    """The misses that probes would have spared for less, had one limit not stopped them."""

    limit: str
    misses: int
    cost: Money

    @property
    def command(self) -> str:
        return f"keepwarm set {self.limit}=0"

    def __str__(self) -> str:
        """It advises a trial, since without the limit probes might still have stopped short."""
        limit, misses, cost = self.limit, counted(self.misses, "miss", "misses"), self.cost
        return (
            f"Your {limit} stopped the probes before {misses}, which cost {format_usd(cost)}. "
            f"To try without it, run `keepwarm whatif --set {limit}=0`."
        )


def limit_costs(expiries: Iterable[tuple[str, Money]]) -> list[LimitCost]:
    """Sums the `extra` of expiries by their `stopped_by`, and returns the costliest first."""
    extras = defaultdict(list)
    for limit, extra in expiries:
        if limit in ("cap", "dailycap", "maxidle"):
            extras[limit].append(extra)
    costs = (LimitCost(limit, len(each), sum(each)) for limit, each in extras.items())
    return sorted(costs, key=lambda one: -one.cost)
