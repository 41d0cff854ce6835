"""The lifetime that a cache's logged hits and misses imply."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from keepwarm.learning.lifetime_grid import LifetimeGrid
from keepwarm.whatif.history import LoggedRequest

SHORTEST_S, _LONGEST_S = 60.0, 86400.0
_RETURNS_WEIGHED = 2000  # The latest. More would add only time.
_LATE_HIT = 0.02  # Another conversation, such as a fork, may have renewed the same prefix.
_FIRM_WITHIN = 1.5
_SURPRISES_TO_OVERRULE = 3


@dataclass(frozen=True)
class ImpliedLifetime:
    idle_periods: int
    """The returns after more than `SHORTEST_S`."""
    implied_s: float
    low_s: float
    high_s: float
    """With `low_s`, the 90% interval."""
    open_below: bool
    open_above: bool
    """No return was soon or late enough to bound that end, so it is only the end of the grid."""
    fades: bool
    stated_s: float | None
    """Documented, or set by the user."""
    surprises: int = 0
    """The returns that went against it: late hits, and early misses."""

    @property
    def outlives_stated(self) -> bool:
        return self.basis != "stated" and self.low_s > (self.stated_s or self.low_s)

    @property
    def firm(self) -> bool:
        bounded = not (self.open_below or self.open_above)
        return bounded and self.high_s <= _FIRM_WITHIN * self.low_s

    @property
    def basis(self) -> Literal["stated", "logs", "guess"]:
        """What `assumed_s` rests on. A stated lifetime holds until the logs rule it out."""
        fits = self.low_s / 1.05 <= (self.stated_s or 0) <= self.high_s * 1.05
        if self.stated_s and (fits or self.surprises < _SURPRISES_TO_OVERRULE):
            return "stated"
        return "logs" if self.firm else "guess"

    @cached_property
    def assumed_s(self) -> float:
        return self.stated_s if self.stated_s and self.basis == "stated" else self.implied_s


def implied_lifetime(returns: Iterable[LoggedRequest], stated_s: float | None) -> ImpliedLifetime:
    late = sorted(
        (each for each in returns if each.gap_s > SHORTEST_S), key=lambda each: each.call.start
    )
    weighed, survival = late[-_RETURNS_WEIGHED:], LifetimeGrid(SHORTEST_S, _LONGEST_S, _LATE_HIT)
    for each in weighed:
        survival.observe(each.gap_s, each.hit)
    middle_s, low_s, high_s = survival.lifetime()
    return ImpliedLifetime(
        idle_periods=len(late),
        implied_s=middle_s,
        low_s=low_s,
        high_s=high_s,
        open_below=not any(each.hit and each.gap_s < high_s for each in weighed),
        open_above=not any(each.gap_s > high_s / 1.05 and not each.hit for each in weighed),
        fades=survival.fades,
        stated_s=stated_s,
        surprises=sum(each.hit == (each.gap_s > (stated_s or 0)) for each in weighed),
    )
