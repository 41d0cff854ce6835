"""Every figure that `whatif` shows."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.money import Money
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.history import CachedConversation, CacheKey
from keepwarm.whatif.spending import Spending
from keepwarm.whatif.trial import Guess, TierUser, TrialResult, trial

MODES = ("auto", "smart", "fixed")
_LIMITS = {"cap": "cap", "maxidle": "maxidle_s"}

WORTH_A_CHANGE = 0.01
"""A change must save this share of the bill. Less may be luck."""


class SetUp(NamedTuple):
    mode: str = "auto"
    lifted: tuple[str, ...] = ()
    """The limits of the user's that it leaves unset."""


class Study:
    """A trial runs when its figure is first asked for, so every view shows the same figures.

    The advice rests on `auto` alone, since another mode can only win by hindsight.
    """

    def __init__(
        self,
        histories: Mapping[CacheKey, list[CachedConversation]],
        settings: Settings,
        knowledge: Knowledge,
        variables: Mapping[str, object],
    ) -> None:
        """`variables` are those that the agents would start with now."""
        self.settings, self.variables = settings, variables
        caches = (LoggedCache(*each, settings, knowledge) for each in histories.items())
        self.caches = sorted(caches, key=lambda cache: (-cache.bill, cache.key))
        self.probed = [cache for cache in self.caches if not cache.obstacle]
        self.holdable = [cache for cache in self.caches if cache.can_hold]
        by_kind = defaultdict(list)
        for cache in self.caches:
            by_kind[cache.paid_by].append(cache)
        spendings = (Spending(*each) for each in by_kind.items())
        self.spendings = sorted(spendings, key=lambda each: -each.requests)
        self._results: dict[tuple[SetUp, bool, Guess], TrialResult] = {}

    def bill_around(self, caches: Collection[LoggedCache]) -> Money:
        """Returns the bill that is shown for these caches, with others that are paid alike."""
        kinds = {cache.paid_by for cache in caches}
        return sum(each.bill for each in self.spendings if each.kind in kinds)

    def result(self, set_up: SetUp, *, exits: bool = False, guess: Guess = "middle") -> TrialResult:
        if (key := (set_up, exits, guess)) not in self._results:
            unset: dict[str, Any] = {_LIMITS[limit]: None for limit in set_up.lifted}
            settings = replace(self.settings, mode=set_up.mode, **unset)
            self._results[key] = trial(self.probed, settings, guess, exits=exits)
        return self._results[key]

    @property
    def is_lifetime_in_doubt(self) -> bool:
        return any(cache.lifetime.basis == "guess" for cache in self.probed)

    def least_net(self, set_up: SetUp) -> Money:
        """With sessions left open, and at the worst end of any lifetime that is in doubt."""
        return min(self._open_nets(set_up))

    def most_net(self, set_up: SetUp) -> Money:
        return max(self.result(set_up, exits=True).net, *self._open_nets(set_up))

    def _open_nets(self, set_up: SetUp) -> list[Money]:
        ends: list[Guess] = ["low", "high"] if self.is_lifetime_in_doubt else []
        return [self.result(set_up).net, *(self.result(set_up, guess=end).net for end in ends)]

    @property
    def net_in_force(self) -> Money:
        """What probes would have netted under the settings as they are."""
        return self.least_net(SetUp(self.settings.mode)) if self.settings.enabled else 0

    @cached_property
    def best(self) -> SetUp:
        """`auto`, without each limit of the user's that clearly costs more than it spares."""
        margin = WORTH_A_CHANGE * self.bill_around(self.probed) / 2  # For each of the two.
        choices = (), ("cap",), ("maxidle",), ("cap", "maxidle")
        lifted = max(choices, key=lambda each: (self.cost_of(*each) or 0) - margin * len(each))
        return SetUp("auto", lifted)

    def cost_of(self, *limits: str) -> Money | None:
        """What these limits would have cost `auto`, with sessions left open. None if not set."""
        if not self.probed or not all(getattr(self.settings, _LIMITS[one]) for one in limits):
            return None
        return self.result(SetUp("auto", limits)).net - self.result(SetUp()).net

    def latest_tier(self, user: TierUser) -> str:
        return max(
            (each.requests[-1].call.start, cache.key.tier)
            for cache in self.caches
            for each in cache.conversations
            if TierUser.of(cache, each) == user
        )[1]
