"""What would have spared a miss. For an expiry, that is what the policy would have accepted."""

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Role
from keepwarm.engine.reasons import Why
from keepwarm.store.rows import Row
from keepwarm.why.culprits import culprit_of, kind_for

WORTH_COMPACTING_TOKENS = 75_000
"""Below this, the summary and the rewritten system prompt can cost as much as the miss."""
_FIRST: dict[str, str] = {
    Why.OFF: "`keepwarm on`, then ",
    Why.CAP: "`keepwarm set cap=0`, then ",
    Why.DAILYCAP: "`keepwarm set dailycap=0`, then ",
}


def remedy_of(miss: Row) -> str:
    kind = miss.culprit or kind_for(miss.cause)
    if kind != "expiry":
        return culprit_of(kind, miss.agent).remedy
    if miss.hold_s:
        hold = f"{_FIRST.get(miss.stopped_by, '')}`keepwarm hold {format_duration(miss.hold_s)}`"
        return f"{hold} before the break would have cost less than the miss."
    is_large = (miss.prompt_tokens or 0) >= WORTH_COMPACTING_TOKENS
    if is_large and miss.agent == "claude" and miss.role == Role.MAIN:
        return "Before such a break, `/compact` while the cache is still warm."
    return culprit_of(kind).remedy
