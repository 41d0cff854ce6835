"""Every figure that `whatif` shows."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.money import Money
from keepwarm.whatif.cache import LONG_TIER, LoggedCache
from keepwarm.whatif.history import History, Stretch
from keepwarm.whatif.trial import Trial, TrialResult, Trials
from keepwarm.whatif.workers import side_by_side

MODES = ("auto", "smart", "fixed")

QUICK_ROWS = 1500
"""About 12,000 requests, once their bursts are folded."""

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


class TierUser(NamedTuple):
    agent: str
    provider: str
    subagents: bool


class ShortTierMove(NamedTuple):
    saving: Money
    probes: bool


@dataclass(frozen=True, slots=True)
class Study:
    settings: Settings
    caches: list[LoggedCache]
    """The dearest first."""
    outcomes: dict[SetUp, TrialResult]
    """Empty if no cache could be probed."""
    best: SetUp
    net_range: tuple[Money, Money] | None
    """The best set-up's least and greatest net, where a lifetime is only a guess."""
    long_tier_nets: dict[TierUser, Money]
    """For those whose provider offers the tier, and who do not use it."""
    short_tier_moves: dict[TierUser, ShortTierMove]
    """For those who do."""
    left_open: dict[str, TrialResult]
    """Each mode, if no agent were ever closed. Only a detailed study has these."""
    one_day_in: int = 1
    """Above 1, the trials saw only a sample of the days."""

    @property
    def bill(self) -> Money:
        """Of the caches that could be probed."""
        return sum(cache.bill for cache in self.caches if not cache.obstacle)

    def cost_of(self, *limits: str) -> Money | None:
        """What these limits would have cost the best mode. None if one of them is not set."""
        lifted = self.outcomes.get(SetUp(self.best.mode, limits))
        return lifted.net - self.outcomes[SetUp(self.best.mode)].net if lifted else None


def study(
    histories: Sequence[History], settings: Settings, knowledge: Knowledge, *, detail: bool
) -> Study:
    """The advice rests on `auto` alone, since another mode can only win by hindsight.

    Trials take most of the time, so without `detail` only those run that the advice needs.
    """
    caches = [LoggedCache.of(history, settings, knowledge) for history in histories]
    caches.sort(key=lambda cache: (-cache.bill, cache.key))
    probed, auto = [cache for cache in caches if not cache.obstacle], SetUp("auto")
    if not probed:
        return Study(settings, caches, {}, auto, None, {}, {}, {})
    margin = WORTH_A_CHANGE * sum(cache.bill for cache in probed)

    trials = Trials(probed, settings, math.inf if detail else QUICK_ROWS)
    with side_by_side(trials) as run:

        def outcomes_of(set_ups: list[SetUp], exits: bool = True) -> dict[SetUp, TrialResult]:
            chosen = [Trial(set_up.applied_to(settings), exits=exits) for set_up in set_ups]
            return dict(zip(set_ups, run(chosen), strict=True))

        lifted = _lifted(settings)
        outcomes = outcomes_of([auto, *lifted[-1:]])
        limits_matter = _simplest_good(outcomes, margin) != auto
        if detail or limits_matter:
            outcomes |= outcomes_of(lifted[:-1])
        outcomes = {set_up: outcomes[set_up] for set_up in (auto, *lifted) if set_up in outcomes}
        best = _simplest_good(outcomes, margin) if limits_matter else auto

        net_range, left_open = None, {}
        if any(cache.lifetime.basis == "guess" for cache in probed):
            chosen = best.applied_to(settings)
            ends = run([Trial(chosen, "low"), Trial(chosen, "high")])
            nets = [outcome.net for outcome in (outcomes[best], *ends)]
            net_range = min(nets), max(nets)
        if detail:
            modes = [SetUp(mode) for mode in MODES]
            outcomes |= outcomes_of(modes[1:])
            left_open = {one.mode: each for one, each in outcomes_of(modes, exits=False).items()}
    tiers = _long_tier_nets(probed), _short_tier_moves(probed, settings)
    return Study(settings, caches, outcomes, best, net_range, *tiers, left_open, trials.one_day_in)


def _lifted(settings: Settings) -> list[SetUp]:
    """The last lifts every limit that is set."""
    limits = {"cap": settings.cap, "maxidle": settings.maxidle_s}
    choices = ("cap",), ("maxidle",), ("cap", "maxidle")
    return [SetUp("auto", names) for names in choices if all(limits[name] for name in names)]


def _simplest_good(outcomes: dict[SetUp, TrialResult], margin: float) -> SetUp:
    """The first whose net is within the margin of the greatest."""
    greatest = max(outcome.net for outcome in outcomes.values())
    return next(set_up for set_up, outcome in outcomes.items() if outcome.net >= greatest - margin)


def _by_user(cache: LoggedCache) -> dict[TierUser, list[Stretch]]:
    """Only Claude Code gives its subagents a tier of their own."""
    stretches = defaultdict(list)
    for each in cache.history.stretches:
        apart = each.subagent and each.agent == "claude"
        stretches[TierUser(each.agent, cache.key.provider_name, apart)].append(each)
    return stretches


def _long_tier_nets(caches: Sequence[LoggedCache]) -> dict[TierUser, Money]:
    nets: Counter[TierUser] = Counter()
    for cache in caches:
        for user, stretches in _by_user(cache).items():
            requests = (request for stretch in stretches for request in stretch.requests)
            if (net := cache.long_tier_net(requests)) is not None:
                nets[user] += net
    return dict(sorted(nets.items()))


def _short_tier_moves(
    caches: Sequence[LoggedCache], settings: Settings
) -> dict[TierUser, ShortTierMove]:
    paid: Counter[TierUser] = Counter()
    moved = defaultdict(list)
    for cache in (cache for cache in caches if cache.key.tier == LONG_TIER):
        for user, stretches in _by_user(cache).items():
            paid[user] += sum(cache.input_cost(r) for each in stretches for r in each.requests)
            moved[user].append(cache.on_short_tier(stretches))
    moves, auto = {}, SetUp("auto").applied_to(settings)
    for user, shorter in sorted(moved.items()):
        net = max(0, Trials(shorter, auto).run(Trial(auto)).net)
        moves[user] = ShortTierMove(paid[user] - sum(c.bill for c in shorter) + net, net > 0)
    return moves
