"""What a real request shows: whether probes rescued it, or why it missed."""

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Call, Cause, Outcome
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import Survival
from keepwarm.engine.state import Hold
from keepwarm.wire.outline import Change, Section
from keepwarm.wire.usage import Usage

_CAUSE_OF = {
    Section.MODEL: Cause.MODEL_CHANGED,
    Section.TOOLS: Cause.TOOLS_CHANGED,
    Section.SYSTEM: Cause.SYSTEM_CHANGED,
    Section.HISTORY: Cause.HISTORY_CHANGED,
    Section.SETTINGS: Cause.SETTINGS_CHANGED,
}
_SHORTEST_REMOTE_LIFETIME_S = 60.0
_SHORTEST_LOCAL_LIFETIME_S = 1.0


def judge_first(call: Call, usage: Usage, terms: Terms, smallest: int) -> None:
    """A request that continues nothing could have read nothing, so its miss costs no extra."""
    if terms.target.rules.is_hit(usage.cached or 0, usage.prompt):
        call.outcome = Outcome.HIT
    else:
        call.outcome = Outcome.MISS
        call.cause = Cause.TOO_SMALL if usage.prompt < smallest else Cause.FIRST_REQUEST


def judge_return(
    call: Call, usage: Usage, hold: Hold, before: Hold, terms: Terms, smallest: int
) -> tuple[Change | None, Survival | None]:
    """Fill in the call. Returns the change behind a miss, and what was learned of the lifetime."""
    cached, premium = usage.cached or 0, terms.premium(usage.prompt)
    held = before.cacheable
    if not before.counted:
        held = usage.prompt * before.outline.sizes[-1] // hold.outline.sizes[-1]
    readable = min(held, usage.prompt)
    change = hold.outline.change_from(before.outline)
    if change is None and hold.target.cache != before.target.cache:
        change = Change(Section.SETTINGS, None, "the route or the cache tier")
    teaches = change is None and readable >= smallest and before.age_is_sure
    call.reusable = round(held * hold.outline.share_kept(before.outline)) if change else readable
    gap_s = call.gap_s = hold.started - before.started
    age_s = call.age_s = max(0.0, hold.started - before.last_use)

    if before.renewals and call.reusable and terms.known.renews:
        worth = min(cached, readable) * premium
        if terms.belief.known:
            call.saved = round(worth * terms.belief.rescued_share(gap_s, age_s))
        else:
            call.unverified = worth

    hit = terms.target.rules.is_hit(cached, readable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    if not hit and readable < smallest:
        call.cause = Cause.TOO_SMALL
    elif not hit:
        call.extra = (readable - cached) * premium
        edited = change and change.section is Section.HISTORY
        mostly_unchanged = call.reusable - cached > readable - call.reusable
        if edited and mostly_unchanged and _has_expired(age_s, terms):
            change = None  # The edit alone would have cost little.
        call.cause, call.detail = _explain(change, age_s, terms)

    lesson = Survival(hold.target.cache, age_s, hit) if teaches else None
    return (change if call.extra or call.detail else None), lesson


def _explain(change: Change | None, age_s: float, terms: Terms) -> tuple[Cause, str]:
    if change:
        return _CAUSE_OF[change.section], change.where
    unused = f"unused for {format_duration(age_s)}"
    if _has_expired(age_s, terms):
        return Cause.EXPIRED, unused
    return Cause.UNEXPLAINED, f"unchanged, {unused}"


def _has_expired(age_s: float, terms: Terms) -> bool:
    if terms.belief.known:
        return terms.belief.alive(age_s) < 0.5 or age_s > (terms.stated_s or age_s)
    local = terms.target.local
    return age_s > (_SHORTEST_LOCAL_LIFETIME_S if local else _SHORTEST_REMOTE_LIFETIME_S)
