"""Every figure that `whatif` shows."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.history import History
from keepwarm.whatif.trial import Outcome, Trial, Trials
from keepwarm.whatif.workers import side_by_side

MODES = ("auto", "smart", "fixed")
MOST_TRIALS = len(MODES) + 3 + 2  # The modes, the lifted limits, and both ends of a doubt.

WORTH_A_CHANGE = 0.01
"""A set-up must beat a simpler one by this share of the bill. Less may be luck."""


class SetUp(NamedTuple):
    mode: str
    lifted: tuple[str, ...] = ()
    """The limits that are set to zero."""

    def applied_to(self, settings: Settings) -> Settings:
        return replace(
            settings,
            mode=self.mode,
            cap=0 if "cap" in self.lifted else settings.cap,
            maxidle_s=0 if "maxidle" in self.lifted else settings.maxidle_s,
        )


@dataclass(frozen=True, slots=True)
class Study:
    settings: Settings
    caches: list[LoggedCache]
    """The dearest first."""
    outcomes: dict[SetUp, Outcome]
    """Empty if no cache could be probed."""
    best: SetUp
    net_range: tuple[Money, Money] | None
    """The best set-up's least and greatest net, where a lifetime is only a guess."""
    long_tier_nets: dict[tuple[str, str], Money]
    """By agent and provider, for those that offer the tier and do not use it."""

    @property
    def bill(self) -> Money:
        """Of the caches that could be probed."""
        return sum(cache.bill for cache in self.caches if not cache.obstacle)

    def cost_of(self, *limits: str) -> Money | None:
        """What these limits would have cost the best mode. None if one of them is not set."""
        lifted = self.outcomes.get(SetUp(self.best.mode, limits))
        return lifted.net - self.outcomes[SetUp(self.best.mode)].net if lifted else None


def study(
    histories: Sequence[History], settings: Settings, on_trial: Callable[[], None] = lambda: None
) -> Study:
    caches = [LoggedCache.of(history, settings) for history in histories]
    caches.sort(key=lambda cache: (-cache.bill, cache.key))
    probed = [cache for cache in caches if not cache.obstacle]
    if not probed:
        return Study(settings, caches, {}, SetUp("auto"), None, {})
    trials, margin = Trials(probed, settings), WORTH_A_CHANGE * sum(cache.bill for cache in probed)

    with side_by_side(trials, on_trial) as run:

        def outcomes_of(set_ups: list[SetUp]) -> dict[SetUp, Outcome]:
            found = run([Trial(set_up.applied_to(settings)) for set_up in set_ups])
            return dict(zip(set_ups, found, strict=True))

        outcomes = outcomes_of([SetUp(mode) for mode in MODES])
        plain = _simplest_good(outcomes, margin)
        lifted = outcomes_of(_lifted(plain.mode, settings))
        best = _simplest_good({plain: outcomes[plain], **lifted}, margin)
        outcomes |= lifted

        net_range = None
        if any(cache.lifetime.basis == "guess" for cache in probed):
            chosen = best.applied_to(settings)
            ends = run([Trial(chosen, "low"), Trial(chosen, "high")])
            nets = [outcome.net for outcome in (outcomes[best], *ends)]
            net_range = min(nets), max(nets)
    return Study(settings, caches, outcomes, best, net_range, _long_tier_nets(probed))


def _lifted(mode: str, settings: Settings) -> list[SetUp]:
    limits = {"cap": settings.cap, "maxidle": settings.maxidle_s}
    choices = ("cap",), ("maxidle",), ("cap", "maxidle")
    return [SetUp(mode, names) for names in choices if all(limits[name] for name in names)]


def _simplest_good(outcomes: dict[SetUp, Outcome], margin: float) -> SetUp:
    """The first whose net is within the margin of the greatest."""
    greatest = max(outcome.net for outcome in outcomes.values())
    return next(set_up for set_up, outcome in outcomes.items() if outcome.net >= greatest - margin)


def _long_tier_nets(caches: Sequence[LoggedCache]) -> dict[tuple[str, str], Money]:
    nets: Counter[tuple[str, str]] = Counter()
    for cache in caches:
        for stretch in cache.history.stretches:
            if (net := cache.long_tier_net(stretch.requests)) is not None:
                nets[stretch.agent, cache.key.provider_name] += net
    return dict(sorted(nets.items()))
