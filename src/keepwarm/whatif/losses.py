"""The tokens that were written to a cache again, and why."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from keepwarm.money import Money
from keepwarm.text import counted
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.history import CachedConversation, LoggedRequest

Cause = Literal["breaks", "subagents", "changed_prefixes"]
_OCCASIONS_NAMED = 3


class Loss(NamedTuple):
    cause: Cause
    tokens: int
    cost: Money
    request: LoggedRequest
    conversation: CachedConversation


class Total(NamedTuple):
    times: int
    tokens: int
    cost: Money


class Spending:
    """The caches that were paid for in one way. Only figures of one such kind can be added up."""

    def __init__(self, kind: str, caches: list[LoggedCache]) -> None:
        self.kind, self.caches = kind, caches
        calls = [each.call for cache in caches for each in cache.history.requests()]
        self.requests = len(calls)
        self.unpriced_requests = sum(cache.history.size for cache in caches if not cache.price)
        self.uncached_tokens = sum(call.prompt_tokens - call.cached_tokens for call in calls)
        self.bill = sum(cache.bill for cache in caches)
        self.losses = [loss for cache in caches for loss in losses(cache)]
        ranked = sorted(self.losses, key=lambda loss: (-loss.cost, -loss.tokens))
        self.costliest = ranked[:_OCCASIONS_NAMED]

    def total(self, cause: Cause | None = None) -> Total:
        chosen = [loss for loss in self.losses if cause in (None, loss.cause)]
        return Total(len(chosen), sum(x.tokens for x in chosen), sum(x.cost for x in chosen))


def losses(cache: LoggedCache) -> Iterator[Loss]:
    """A miss that came in time counts as a changed prefix, since few logs name every change."""
    if cache.obstacle == "no_cache_hits":
        return
    for conversation in cache.history.conversations:
        for request in conversation.requests:
            cause: Cause = "changed_prefixes"
            tokens = request.changed or request.lost
            if request.lost and cache.is_late(request):
                cause = "subagents" if conversation.subagent else "breaks"
                tokens = cache.rescuable(request)
            if tokens:
                yield Loss(cause, tokens, tokens * cache.premium(request), request, conversation)


def in_tokens(count: int) -> str:
    if count >= 1_000_000:
        return f"{count / 1e6:,.1f}M tokens"
    return f"{count / 1000:.0f}k tokens" if count >= 10_000 else counted(count, "token")
