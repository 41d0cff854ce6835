"""The lifetime that a cache's logged hits and misses imply."""

from collections.abc import Iterable
from typing import Literal

from keepwarm.learning.lifetime_grid import LifetimeGrid
from keepwarm.whatif.history import LoggedRequest

SHORTEST_S, _LONGEST_S = 60.0, 86400.0
_RETURNS_WEIGHED = 2000  # The latest. More would add only time.
_LATE_HIT = 0.02  # Another conversation, such as a fork, may have renewed the same prefix.
_FIRM_WITHIN = 1.5
_SURPRISES_TO_OVERRULE = 3  # Late hits, and early misses.


class ImpliedLifetime:
    def __init__(self, returns: Iterable[LoggedRequest], stated_s: float | None) -> None:
        """`stated_s` is documented or set by the user, and holds until the logs rule it out."""
        late = sorted((r for r in returns if r.gap_s > SHORTEST_S), key=lambda r: r.call.start)
        weighed, grid = late[-_RETURNS_WEIGHED:], LifetimeGrid(SHORTEST_S, _LONGEST_S, _LATE_HIT)
        for each in weighed:
            grid.observe(each.gap_s, each.hit)
        self.idle_periods, self.stated_s, self.fades = len(late), stated_s, grid.fades
        self.implied_s, self.low_s, self.high_s = grid.lifetime()
        """The middle and the ends of the 90% interval."""
        self.open_below = not any(r.hit and r.gap_s < self.high_s for r in weighed)
        self.open_above = not any(r.gap_s > self.high_s / 1.05 and not r.hit for r in weighed)
        """No return was soon or late enough to bound that end, which is then only the grid's."""
        bounded = not (self.open_below or self.open_above)
        self.firm = bounded and self.high_s <= _FIRM_WITHIN * self.low_s

        self.assumed_s = self.implied_s
        self.basis: Literal["stated", "logs", "guess"] = "logs" if self.firm else "guess"
        """What `assumed_s` rests on."""
        if stated_s:
            fits = self.low_s / 1.05 <= stated_s <= self.high_s * 1.05
            surprises = sum(each.hit == (each.gap_s > stated_s) for each in weighed)
            if fits or surprises < _SURPRISES_TO_OVERRULE:
                self.assumed_s, self.basis = stated_s, "stated"

    @property
    def outlives_stated(self) -> bool:
        return self.basis != "stated" and self.low_s > (self.stated_s or self.low_s)
