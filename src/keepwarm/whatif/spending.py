"""What was written again, summed up for each way of paying."""

from keepwarm.text import counted
from keepwarm.whatif.cache import Cause, LoggedCache, Total

_OCCASIONS_NAMED = 3


class Spending:
    """The caches that were paid for in one way. Only figures of one such kind can be added up."""

    def __init__(self, kind: str, caches: list[LoggedCache]) -> None:
        self.kind, self.caches = kind, caches
        calls = [each.call for cache in caches for each in cache.requests]
        self.requests = len(calls)
        self.unpriced_requests = sum(len(cache.requests) for cache in caches if not cache.price)
        self.uncached_tokens = sum(call.prompt_tokens - call.cached_tokens for call in calls)
        self.bill = sum(cache.bill for cache in caches)
        self.losses = [loss for cache in caches for loss in cache.losses]
        ranked = sorted(self.losses, key=lambda loss: (-loss.cost, -loss.tokens))
        self.costliest = ranked[:_OCCASIONS_NAMED]

    def total(self, cause: Cause | None = None) -> Total:
        return Total.of([loss for loss in self.losses if cause in (None, loss.cause)])


def in_tokens(count: int) -> str:
    if count >= 1_000_000:
        return f"{count / 1e6:,.1f}M tokens"
    return f"{count / 1000:.0f}k tokens" if count >= 10_000 else counted(count, "token")
