"""What holds would have spared on a Claude login, which gets no other probes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from keepwarm.engine.profile import LONGEST_MARGIN_S
from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.whatif.cache import LoggedCache

_LENGTHS_S = (1800, 3600, 2 * 3600, 4 * 3600, 8 * 3600)
_NEARLY = 0.75


@dataclass(slots=True)
class Holds:
    """A hold of one length before each break that ended within it, where keepwarm accepts one."""

    length_s: float
    breaks: int = 0
    spared_tokens: int = 0
    probe_tokens: int = 0
    net: Money = 0


def best_holds(caches: Sequence[LoggedCache], settings: Settings) -> Holds:
    """Returns the shortest that nets nearly the most, since a long hold risks more."""
    tried = [_tried(length_s, caches, settings) for length_s in _LENGTHS_S]
    return next(one for one in tried if one.net >= _NEARLY * max(each.net for each in tried))


def _tried(length_s: float, caches: Sequence[LoggedCache], settings: Settings) -> Holds:
    holds = Holds(length_s)
    spent: Counter[date | int] = Counter()
    for cache in caches:
        assert cache.price
        lifetime_s = cache.lifetime.assumed_s
        cadence_s = lifetime_s - min(lifetime_s / 10, LONGEST_MARGIN_S)
        for cause, tokens, miss_cost, request, conversation in cache.losses:
            if (cause, conversation.agent) != ("breaks", "claude") or request.gap_s > length_s:
                continue
            price = cache.price.hit_cost(request.reusable, request.reusable, settings.maxoutput)
            quoted, probes = int(length_s // cadence_s) * price, int(request.gap_s // cadence_s)
            day, session = date.fromtimestamp(request.call.start), id(conversation)
            caps = (settings.dailycap, spent[day]), (settings.cap, spent[session])
            if quoted >= miss_cost or any(cap and used + quoted > cap for cap, used in caps):
                continue
            spent.update({day: probes * price, session: probes * price})
            holds.breaks += 1
            holds.spared_tokens += tokens
            holds.probe_tokens += probes * request.reusable
            holds.net += miss_cost - probes * price
    return holds
