"""Every figure that `whatif` shows."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.limits import round_cap, round_maxidle_s
from keepwarm.money import Money
from keepwarm.whatif.cache import LONG_TIER, LoggedCache
from keepwarm.whatif.history import History
from keepwarm.whatif.trial import Guess, TrialResult, Trials

MODES = ("auto", "smart", "fixed")

WORTH_A_CHANGE = 0.01
"""A set-up must beat a simpler one by this share of the bill. Less may be luck."""


class SetUp(NamedTuple):
    mode: str
    cap: Money | None
    maxidle_s: float | None


class Range(NamedTuple):
    low: Money
    high: Money


class TierUser(NamedTuple):
    agent: str
    provider: str
    subagents: bool


class Study:
    """A trial runs when its figure is first asked for, so every view shows the same figures.

    The advice rests on `auto` alone, since another mode can only win by hindsight.
    """

    def __init__(
        self, histories: Sequence[History], settings: Settings, knowledge: Knowledge
    ) -> None:
        self.settings = settings
        caches = (LoggedCache.of(history, settings, knowledge) for history in histories)
        self.caches = sorted(caches, key=lambda cache: (-cache.bill, cache.key))
        self.probed = [cache for cache in self.caches if not cache.obstacle]
        self.bill = sum(cache.bill for cache in self.probed)
        self._trials = Trials(self.probed, settings)
        self._results: dict[tuple[SetUp, bool, Guess], TrialResult] = {}

    def as_set(self, mode: str = "auto") -> SetUp:
        """A mode under the user's own limits."""
        return SetUp(mode, self.settings.cap, self.settings.maxidle_s)

    def result(self, set_up: SetUp, *, exits: bool = False, guess: Guess = "middle") -> TrialResult:
        if (key := (set_up, exits, guess)) not in self._results:
            mode, cap, maxidle_s = set_up
            settings = replace(self.settings, mode=mode, cap=cap, maxidle_s=maxidle_s)
            self._results[key] = self._trials.run(settings, exits=exits, guess=guess)
        return self._results[key]

    @property
    def is_lifetime_in_doubt(self) -> bool:
        return any(cache.lifetime.basis == "guess" for cache in self.probed)

    def net(self, set_up: SetUp) -> Range:
        """With sessions left open or closed at once, and over the lifetimes that are in doubt."""
        guesses: list[Guess] = ["low", "high"] if self.is_lifetime_in_doubt else []
        nets = [self.result(set_up, exits=exits).net for exits in (False, True)]
        nets += (self.result(set_up, guess=guess).net for guess in guesses)
        return Range(min(nets), max(nets))

    @cached_property
    def best(self) -> SetUp:
        """The user's own limits, but for each that clearly costs `auto` more than it spares.

        A trial for each choice would be slow, so one with no limits shows what lay beyond them.
        """
        _, cap, maxidle_s = own = self.as_set()
        if not self.probed or not (cap or maxidle_s):
            return own
        changes = self.result(SetUp("auto", 0, 0)).changes
        margin = WORTH_A_CHANGE * self.bill / 2  # For each of the two.
        if maxidle_s and sum(one.net for one in changes if one.idle_s > maxidle_s) > margin:
            maxidle_s = 0
        in_time = (one for one in changes if one.idle_s <= (maxidle_s or math.inf))
        if cap and sum(one.net for one in in_time if one.session_spent > cap) > margin:
            cap = 0
        lifted = self.result(SetUp("auto", cap, maxidle_s))
        if own.cap and not cap:
            cap = max(own.cap, round_cap(lifted.cap_needed))
        if own.maxidle_s and not maxidle_s:
            maxidle_s = max(own.maxidle_s, round_maxidle_s(lifted.maxidle_needed_s))
        raised = SetUp("auto", cap, maxidle_s)
        self._results[raised, False, "middle"] = lifted  # They would have changed no plan.
        return raised

    def cost_of(self, *limits: str) -> Money | None:
        """What these limits would have cost `auto`, with sessions left open. None if not set."""
        own = self.as_set()
        cap = 0 if "cap" in limits and own.cap else own.cap
        maxidle_s = 0 if "maxidle" in limits and own.maxidle_s else own.maxidle_s
        if not self.probed or (lifted := SetUp("auto", cap, maxidle_s)) == own:
            return None
        return self.result(lifted).net - self.result(own).net

    @cached_property
    def long_tier_savings(self) -> dict[TierUser, Money]:
        """For those whose provider offers the tier, and who do not use it."""
        offered = (cache for cache in self.probed if LONG_TIER in cache.key.rules.lifetimes)
        return self._tier_savings([(c, LONG_TIER) for c in offered if c.key.tier != LONG_TIER])

    @cached_property
    def short_tier_savings(self) -> dict[TierUser, Money]:
        """For those who do. Probes are not counted on, since a login would get none."""
        long = (cache for cache in self.probed if cache.key.tier == LONG_TIER)
        return self._tier_savings([(cache, cache.key.rules.default_tier) for cache in long])

    def _tier_savings(self, moves: list[tuple[LoggedCache, str]]) -> dict[TierUser, Money]:
        savings: Counter[TierUser] = Counter()
        for cache, tier in moves:
            for each, saving in self._trials.tier_savings(cache, tier):
                apart = each.subagent and each.agent == "claude"  # No other gives them a tier.
                savings[TierUser(each.agent, cache.key.provider_name, apart)] += saving
        return dict(sorted(savings.items()))
