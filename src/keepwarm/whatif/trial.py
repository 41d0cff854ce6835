"""Logged history as the replay takes it, and what one choice of settings would have netted.

Each row says what its request read in the logs, so no trial can save what was never lost.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.replay import Cache, IdleHistory, Recording, TraceRow, no_probes, replay
from keepwarm.replay.provider import TrueEntry
from keepwarm.whatif.cache import LoggedCache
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


class Trials:
    def __init__(self, caches: Sequence[LoggedCache]) -> None:
        logged = ((cache, each) for cache in caches for each in cache.history.conversations)
        self._recordings = [
            (cache, each, _recording(str(number), cache, each))
            for number, (cache, each) in enumerate(logged)
        ]
        self._histories: dict[Guess, IdleHistory] = {}

    def run(self, settings: Settings, *, exits: bool, guess: Guess) -> TrialResult:
        """`settings` may differ from one run to the next in their mode and their limits."""
        settings = replace(settings, routes={}, prices={})  # They are already part of each cache.
        probed = [each for each in self._recordings if not each[0].obstacle]
        if guess not in self._histories:
            simulated = {cache: _simulated(cache, guess) for cache, _, _ in probed}
            history = [(one, simulated[cache]) for cache, _, one in probed]
            self._histories[guess] = IdleHistory(history, settings)
        run, result = replay(self._histories[guess], settings, exits=exits), TrialResult()
        for (cache, conversation, _), entry in zip(probed, run.entries, strict=True):
            if entry.probe_times_s:
                _add(result, cache, entry)
                result.nets[TierUser.of(cache, conversation)] += entry.saved - entry.spent
        return result

    def tier_savings(self, cache: LoggedCache, tier: str) -> Counter[TierUser]:
        """What another tier would have saved each of a cache's users, with no probes."""
        own, price = _simulated(cache, "middle"), cache.price_on(tier)
        assert price
        other = Cache(own.model, price, cache.key.rules.lifetimes[tier])
        if cache.key.rules.is_long(tier):  # Entries that outlive both lifetimes still would.
            other = replace(other, lifetime_s=max(other.lifetime_s, own.lifetime_s))
        savings: Counter[TierUser] = Counter()
        for served_by, conversation, recording in self._recordings:
            if served_by is cache:
                paid, instead = (no_probes([(recording, one)]).bill for one in (own, other))
                savings[TierUser.of(cache, conversation)] += paid - instead
        return savings


def _simulated(cache: LoggedCache, guess: Guess) -> Cache:
    assert cache.price
    name, lifetime = " ".join(map(str, cache.key)), cache.lifetime
    ends_s = {"low": lifetime.low_s, "high": lifetime.high_s} if lifetime.basis == "guess" else {}
    lifetime_s = ends_s.get(guess, lifetime.assumed_s)
    return Cache(name, cache.price, lifetime_s, lifetime.stated_s, cache.strays.cold_share)


def _recording(name: str, cache: LoggedCache, conversation: CachedConversation) -> Recording:
    rows = []
    for request in conversation.requests:
        call = request.call
        counts = call.prompt_tokens, request.reusable, call.output_tokens
        reads = cache.reads(request)
        rows.append(TraceRow(call.start, call.duration, *counts, call.ended_with, reads))
    if conversation.left_at is not None:  # An empty prompt ends the probes, as the move did.
        rows.append(TraceRow(conversation.left_at, 0.0, 0, 0, 0, "end_turn"))
    return Recording(name, rows, "user", "", conversation.subagent)


def _add(result: TrialResult, cache: LoggedCache, entry: TrueEntry) -> None:
    times_s, net = entry.probe_times_s, entry.saved - entry.spent
    last = entry.recording.rows[-1]
    at_end = len(times_s) - bisect_left(times_s, last.t_start_s + last.duration_s)
    result.probes += len(times_s)
    result.spent += entry.spent
    result.saved += entry.saved
    result.spent_at_ends += at_end * entry.probe_price()
    result.doubtful_net += net * cache.may_be_login
    result.notional_net += net * cache.notional
    if cache.key.provider.subscription:
        result.plan_probe_tokens += entry.probed_tokens
        result.plan_saved_tokens += entry.rescued_tokens
