"""Logged calls, sorted by the cache that served them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import NamedTuple

from keepwarm.agents.logs import Call, Conversation
from keepwarm.providers.catalog import HIT_SHARE, PROVIDERS, Provider, Rules, identify

_SMALLEST_PREFIX = 512  # Where a provider names no minimum, a smaller miss may still be due to one.


class CacheKey(NamedTuple):
    provider_name: str
    model: str
    tier: str
    on_login: bool

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.provider_name]

    @property
    def rules(self) -> Rules:
        return self.provider.rules_for(self.model)


class Request(NamedTuple):
    """A call, beside the one before it."""

    call: Call
    gap_s: float = 0.0
    """From start to start, as a cache counts."""
    reusable: int = 0
    """The tokens that a cache which never forgot would have supplied; none for a new prefix."""
    hit: bool = False
    kept_warm: bool = False

    @property
    def lost(self) -> int:
        """The reusable tokens that were paid for again. A shared opening often outlives a miss."""
        return 0 if self.hit else max(0, self.reusable - self.call.cached_tokens)


@dataclass(slots=True)
class Stretch:
    """The part of one conversation that ran on one cache."""

    agent: str
    subagent: bool
    requests: list[Request]
    left_at: float | None = None
    """When the conversation moved on to another cache."""


@dataclass(slots=True)
class History:
    key: CacheKey
    stretches: list[Stretch] = field(default_factory=list)

    def requests(self) -> Iterator[Request]:
        return (request for stretch in self.stretches for request in stretch.requests)

    def returns(self) -> Iterator[Request]:
        """The requests that extended the one before, with no keepalive in between."""
        return (each for each in self.requests() if each.reusable and not each.kept_warm)

    @property
    def agents(self) -> list[str]:
        return sorted({stretch.agent for stretch in self.stretches})


def sort_by_cache(
    conversations: Sequence[Conversation], probe_times: Mapping[str, Sequence[float]]
) -> list[History]:
    """`probe_times` has, for each model and in order, those of the probes that keepwarm sent."""
    histories: dict[CacheKey, History] = {}
    for conversation, on_login in _with_logins(conversations):
        stretch = None
        for key, calls in _by_cache(conversation.calls, on_login):
            if stretch:
                stretch.left_at = calls[0].start
            requests = list(_requests(calls, key.rules, probe_times.get(key.model, ())))
            stretch = Stretch(conversation.agent, conversation.kind == "subagent", requests)
            histories.setdefault(key, History(key)).stretches.append(stretch)
    return list(histories.values())


def _with_logins(conversations: Sequence[Conversation]) -> Iterator[tuple[Conversation, bool]]:
    """A subagent's log may not show a login, so it goes by its agent's latest conversation."""
    latest: defaultdict[str, bool] = defaultdict(bool)
    for conversation in sorted(conversations, key=lambda each: each.calls[0].start):
        on_login = any(call.on_login for call in conversation.calls)
        if conversation.kind == "main":
            latest[conversation.agent] = on_login
        yield conversation, on_login or latest[conversation.agent]


def _by_cache(calls: Iterable[Call], on_login: bool) -> Iterator[tuple[CacheKey, list[Call]]]:
    for (provider_id, model), group in groupby(calls, lambda call: (call.provider, call.model)):
        provider, run = identify(provider_id=provider_id or "", model=model), list(group)
        rules = provider.rules_for(model)
        # Only a call that wrote to the cache names its tier.
        named = {call.tier for call in run if call.tier in rules.lifetimes}
        unnamed = "" if rules.markers == "optional" else rules.default_tier
        tier = "1h" if "1h" in named else "5m" if named else unnamed
        yield CacheKey(provider.name, model, tier, on_login and not provider.subscription), run


def _requests(calls: list[Call], rules: Rules, probes: Sequence[float]) -> Iterator[Request]:
    yield Request(calls[0])
    smallest = rules.minimum or _SMALLEST_PREFIX
    for before, call in pairwise(calls):
        gap_s, held = call.start - before.start, before.prompt_tokens
        # A prompt that shrank was rewritten, whether or not the log says so.
        if call.new_prefix or held < smallest or call.prompt_tokens < HIT_SHARE * held:
            yield Request(call, gap_s)
            continue
        reusable = min(held, call.prompt_tokens)
        probed = bisect_right(probes, before.start) < bisect_left(probes, call.start)
        hit = rules.is_hit(call.cached_tokens, reusable)
        yield Request(call, gap_s, reusable, hit, call.kept_warm or probed)
