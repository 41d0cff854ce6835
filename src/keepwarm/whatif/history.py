"""Logged calls, sorted by the cache that served them."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct

from keepwarm.agents.logs import LoggedCall, LoggedConversation, Payer
from keepwarm.agents.routes import route_to
from keepwarm.engine.settings import Settings
from keepwarm.errors import KeepwarmError
from keepwarm.providers.catalog import HIT_SHARE, PROVIDERS, Provider, Rules, identify, seller_at
from keepwarm.urls import is_local, route_name_for
from keepwarm.wire.usage import Conditions

_SMALLEST_PREFIX = 512  # Where a provider names no minimum, a smaller miss may still be due to one.


class CacheKey(NamedTuple):
    provider_name: str
    model: str
    tier: str
    payer: Payer
    conditions: Conditions
    seller: str
    """The provider's name, or the agent's own for one that keepwarm does not know."""
    objection: str
    """Why no probe may go to its host."""
    command: str
    """What would allow them."""

    @property
    def provider(self) -> Provider:
        return PROVIDERS[self.provider_name]

    @property
    def rules(self) -> Rules:
        return self.provider.rules_for(self.model)


class LoggedRequest(Struct, gc=False):
    """A call, beside the one before it."""

    call: LoggedCall
    gap_s: float = 0.0
    """From start to start, as a cache counts."""
    reusable: int = 0
    """The tokens that a cache which never forgot would have supplied; none for a new prefix."""
    hit: bool = False
    kept_warm: bool = False
    changed: int = 0
    """The tokens that it paid for again after a change of its prefix that the log names."""
    lost: int = 0
    """The reusable tokens that were paid for again. A shared opening often outlives a miss."""


class CachedConversation(Struct, eq=False):
    """A conversation, for as long as it ran on one cache."""

    agent: str
    subagent: bool
    project: str
    requests: list[LoggedRequest]
    left_at: float | None = None
    """When the conversation moved on to another cache."""


def sort_by_cache(
    conversations: Sequence[LoggedConversation],
    probe_times: Mapping[str, Sequence[float]],
    settings: Settings,
) -> dict[CacheKey, list[CachedConversation]]:
    """`probe_times` has, for each model and in order, those of the probes that keepwarm sent."""
    histories = defaultdict(list)
    for conversation in sorted(conversations, key=lambda each: each.calls[0].start):
        part: CachedConversation | None = None
        for key, calls in _by_cache(conversation.calls, settings):
            before = part.requests[-1].call if part else None
            if part:
                part.left_at = calls[0].start
            requests = list(_requests(before, calls, key.rules, probe_times.get(key.model, ())))
            agent, kind, _, project = conversation
            part = CachedConversation(agent, kind == "subagent", project, requests)
            histories[key].append(part)
    return histories


def _by_cache(
    calls: list[LoggedCall], settings: Settings
) -> Iterator[tuple[CacheKey, list[LoggedCall]]]:
    for _, group in groupby(calls, attrgetter("provider", "url", "model", "payer", "conditions")):
        run = list(group)
        key = _key(run[0], settings)
        rules = key.rules
        # Only a call that wrote to the cache names its tier, which holds until another does.
        named = [call.tier if call.tier in rules.lifetimes else None for call in run]
        unnamed = "" if rules.markers == "optional" else rules.default_tier
        first = next(filter(None, named), unnamed)
        tiers = list(accumulate(named, lambda last, own: own or last, initial=first))[1:]
        for tier, pairs in groupby(zip(tiers, run, strict=True), itemgetter(0)):
            yield key._replace(tier=tier or ""), [call for _, call in pairs]


def _key(call: LoggedCall, settings: Settings) -> CacheKey:
    """Without its tier. The seller is the one that a proxy would find for the same call."""
    id_, model = call.provider or "", call.model
    try:
        route = route_to(call.url, otherwise_named=id_ or "anthropic")
        name, url = route.name, route.url
    except KeepwarmError:
        # A base URL that cannot be read, such as a variable, is still not the provider's own.
        name, url = route_name_for(id_ or "anthropic"), "unknown" if call.url else ""
    stated = settings.route(name).provider
    provider, *refusal = seller_at(name, url, model, agents_id=id_, stated=stated)
    if not (id_ or provider.observe_only):  # Its one base URL may have changed since.
        provider = identify(model=model)
    is_unknown = identify(provider_id=id_, url=url).name in ("generic", "plan")
    host = None if is_local(url) else urlsplit(url).hostname  # A relay here names no seller.
    seller = (id_ or host) if is_unknown else None
    payer = "key" if provider.subscription else call.payer
    return CacheKey(
        provider.name, model, "", payer, call.conditions, seller or provider.name, *refusal
    )


def _after_change(before: LoggedCall, call: LoggedCall) -> LoggedRequest:
    same = min(before.prompt_tokens, call.prompt_tokens)
    is_new_text = call.change in (None, "compaction", "rewind")
    is_missed = not is_new_text and call.cached_tokens < HIT_SHARE * same
    changed = same - call.cached_tokens if is_missed else 0
    return LoggedRequest(call, call.start - before.start, changed=changed)


def _requests(
    moved_from: LoggedCall | None, calls: list[LoggedCall], rules: Rules, probes: Sequence[float]
) -> Iterator[LoggedRequest]:
    yield _after_change(moved_from, calls[0]) if moved_from else LoggedRequest(calls[0])
    smallest = rules.minimum or _SMALLEST_PREFIX
    for before, call in pairwise(calls):
        gap_s, previous = call.start - before.start, before.prompt_tokens
        # A prompt that shrank was rewritten, whether or not the log says so.
        if call.change or previous < smallest or call.prompt_tokens < HIT_SHARE * previous:
            yield _after_change(before, call)
            continue
        reusable = min(previous, call.prompt_tokens)
        probed = bisect_right(probes, before.start) < bisect_left(probes, call.start)
        hit = rules.is_hit(call.cached_tokens, reusable)
        lost = 0 if hit else max(0, reusable - call.cached_tokens)
        yield LoggedRequest(call, gap_s, reusable, hit, call.kept_warm or probed, lost=lost)
