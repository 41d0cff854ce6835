"""What has been learned of each cache's lifetime, worked out as a proxy works it out."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from keepwarm.engine.profile import profile_of
from keepwarm.engine.protocol import Target
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import CacheId, EntryUse, MeasuredLifetime
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.providers.catalog import identify
from keepwarm.store.reading import LedgerView

MOST_CURVES = 6
MOST_USES = 400
"""Each takes time to weigh, and the latest count the most."""
_AMONG_CALLS = 20_000
_LESSONS = msgspec.json.Decoder(MeasuredLifetime | EntryUse)


class Curve(NamedTuple):
    route: str
    cache: CacheId
    belief: LifetimeBelief
    uses: int
    """How many hits and misses it rests on."""


def learned_curves(ledger: LedgerView, settings: Settings) -> list[Curve]:
    """Of the caches that were last used. What was learned before the period counts too."""
    return sorted(islice(_curves(ledger, settings), MOST_CURVES), key=lambda curve: curve[:2])


def _curves(ledger: LedgerView, settings: Settings) -> Iterator[Curve]:
    for route, *names in ledger.recent_caches(_AMONG_CALLS):
        cache, knowledge = CacheId(*names), Knowledge()
        uses = ledger.latest_lessons("survival", cache, MOST_USES)
        for text in (*ledger.latest_lessons("lifetime", cache, 1), *uses):
            knowledge.learn(_LESSONS.decode(text))
        named = settings.route(route).provider
        provider = identify(provider_id=named, url=cache.upstream, model=cache.model)
        rules = provider.rules_for(cache.model)
        target = Target(route, cache, rules, list_price=None, estimate_s=rules.estimate_s)
        profile = profile_of(target, settings, knowledge)
        if uses or profile.stated_s:
            yield Curve(route, cache, profile.belief, len(uses))
