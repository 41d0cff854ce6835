"""What would have spared a miss. For an expiry, that is what the policy would have accepted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Cause, Role
from keepwarm.engine.reasons import Why
from keepwarm.errors import KeepwarmError
from keepwarm.money import DOLLAR, format_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.store.rows import Row
from keepwarm.store.settings import stored_values
from keepwarm.why.culprits import culprit_of, kind_for

WORTH_COMPACTING_TOKENS = 75_000
"""Below this, the summary and the rewritten system prompt can cost as much as the miss."""
_HOUR_S, _LONG_TIER = 3600, "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL=1h"
_WORTH_SAYING = DOLLAR // 20
_FIRST: dict[str, tuple[str, str, str]] = {
    Why.OFF: ("keepwarm on", "enabled", "true"),
    Why.CAP: ("keepwarm set cap=0", "cap", "0"),
    Why.DAILYCAP: ("keepwarm set dailycap=0", "dailycap", "0"),
}
"""What a hold needs after probes stopped for this reason: a command, and what it stores."""


def is_set(key: str, value: str) -> bool:
    """Returns whether the user has stored this, and so need not be advised to."""
    with suppress(KeepwarmError):
        return stored_values().get(key, "").lower() == value
    return False


def remedy_of(miss: Row) -> str:
    kind = miss.culprit or kind_for(miss.cause)
    if kind != "expiry":
        return culprit_of(kind, miss.agent).remedy
    if miss.hold_s:
        hold = f"`keepwarm hold {format_duration(miss.hold_s)}`"
        if (first := _FIRST.get(miss.stopped_by)) and not is_set(*first[1:]):
            hold = f"`{first[0]}`, then {hold}"
        return f"{hold} before the break would have cost less than the miss."
    # Only what was lost counts, and the less where a cached read is dear.
    written = (miss.prompt_tokens or 0) - (miss.cached_tokens or 0)
    is_dear = miss.extra * written > WORTH_COMPACTING_TOKENS * (miss.cost or 0)
    if is_dear and miss.agent == "claude" and miss.role == Role.MAIN:
        return "Before such a break, `/compact` while the cache is still warm."
    return culprit_of(kind).remedy


def tier_advice(calls: Iterable[Row]) -> Iterator[str]:
    """Advises the hour's tier for a login's subagents, if it would have paid and is not in use."""
    own = [c for c in calls if (c.agent, c.role, c.notional) == ("claude", Role.SUBAGENT, True)]
    price_of, gain = cache(lambda model: list_price(identify(model=model), model)), 0
    for call in own:
        if call.tier == "5m" and (price := price_of(call.model)) and price.premium:
            is_spared = call.cause == Cause.EXPIRED and (call.age_s or 0) < _HOUR_S
            spared = call.extra if is_spared else 0
            written = max(0, (call.written_tokens or 0) - spared // price.premium)
            gain += spared - written * (price.write_long - price.write)
    if gain >= _WORTH_SAYING and max(own, key=lambda call: call.at).tier != "1h":
        less = f"{format_usd(gain)} less (notional)"
        yield f"Recent subagents would have cost {less} with {_LONG_TIER}."
