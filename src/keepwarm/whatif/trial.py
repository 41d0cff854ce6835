"""What one choice of settings, or another tier, would have netted over the logged history."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache, TrueEntry
from keepwarm.whatif.cache import LoggedCache, write_rate
from keepwarm.whatif.history import CachedConversation

Guess = Literal["low", "middle", "high"]
"""Where in its interval to put each lifetime that is in doubt."""


class TierUser(NamedTuple):
    agent: str
    provider: str
    subagents: bool

    @classmethod
    def of(cls, cache: LoggedCache, conversation: CachedConversation) -> "TierUser":
        """Only Claude Code gives its subagents a tier of their own."""
        agent = conversation.agent
        return cls(agent, cache.key.provider_name, conversation.subagent and agent == "claude")


@dataclass(slots=True)
class TrialResult:
    probes: int = 0
    spent: Money = 0
    saved: Money = 0
    spent_at_ends: Money = 0
    """After a conversation's last response."""
    notional_net: Money = 0
    plan_probe_tokens: int = 0
    plan_saved_tokens: int = 0
    doubtful_net: Money = 0
    """The part of `net` that is not there if a login paid."""
    nets: Counter[TierUser] = field(default_factory=Counter)

    @property
    def net(self) -> Money:
        return self.saved - self.spent


def trial(
    caches: Sequence[LoggedCache], settings: Settings, guess: Guess, *, exits: bool
) -> TrialResult:
    simulated = {cache: _simulated(cache, guess) for cache in caches}
    logged = [(cache, each) for cache in caches for each in cache.conversations]
    history = ((cache.recordings[each], simulated[cache]) for cache, each in logged)
    settings = replace(settings, routes={}, prices={})  # They are already part of each cache.
    run, result = replay(history, settings, exits=exits), TrialResult()
    for (cache, conversation), entry in zip(logged, run.entries, strict=True):
        times_s, last = entry.probe_times_s, entry.recording.rows[-1]
        at_end = len(times_s) - bisect_left(times_s, last.t_start_s + last.duration_s)
        net = entry.saved - entry.spent
        result.probes += len(times_s)
        result.spent += entry.spent
        result.saved += entry.saved
        result.spent_at_ends += at_end * entry.probe_price()
        result.nets[TierUser.of(cache, conversation)] += net
        result.doubtful_net += net * cache.may_be_login
        result.notional_net += net * cache.notional
        if cache.key.provider.subscription:
            result.plan_probe_tokens += entry.probed_tokens
            result.plan_saved_tokens += entry.rescued_tokens
    return result


def tier_savings(caches: Sequence[LoggedCache], tier: str) -> dict[TierUser, Money]:
    """Returns what the tier would have saved each who could move to it, with no probes."""
    savings: Counter[TierUser] = Counter()
    for cache in caches:
        if cache.listed and tier != cache.key.tier and tier in cache.key.rules.lifetimes:
            own, lifetime_s = _simulated(cache, "middle"), cache.key.rules.lifetimes[tier]
            if cache.key.rules.is_long(tier):  # Entries that outlive both lifetimes still would.
                lifetime_s = max(lifetime_s, own.lifetime_s)
            other = Cache("", cache.listed.writing_at(write_rate(cache.key, tier)), lifetime_s)
            for conversation, recording in cache.recordings.items():
                paid, instead = (TrueEntry(recording, one).unprobed_bill for one in (own, other))
                savings[TierUser.of(cache, conversation)] += paid - instead
    return dict(sorted(savings.items()))


def _simulated(cache: LoggedCache, guess: Guess) -> Cache:
    assert cache.price
    name, lifetime = " ".join(map(str, cache.key)), cache.lifetime
    ends_s = {"low": lifetime.low_s, "high": lifetime.high_s} if lifetime.basis == "guess" else {}
    lifetime_s = ends_s.get(guess, lifetime.assumed_s)
    return Cache(name, cache.price, lifetime_s, lifetime.stated_s, cache.stray_share)
