"""What a reply shows: a probe's cost, a rescue, or the cause of a miss."""

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Call, Cause, Outcome
from keepwarm.engine.conversations import IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import ProbeFinished
from keepwarm.learning.lessons import EntryUse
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


def judge_first(call: Call, usage: Usage, profile: CacheProfile, smallest: int) -> None:
    """A request that continues nothing could have read nothing, so its miss costs no extra."""
    if profile.target.rules.is_hit(usage.cached or 0, usage.prompt):
        call.outcome = Outcome.HIT
    else:
        call.outcome = Outcome.MISS
        call.cause = Cause.TOO_SMALL if usage.prompt < smallest else Cause.FIRST_REQUEST


def judge_return(
    call: Call,
    usage: Usage,
    period: IdlePeriod,
    before: IdlePeriod,
    profile: CacheProfile,
    smallest: int,
) -> tuple[Change | None, EntryUse | None]:
    """Fill in the call. Returns the change behind a miss, and what was learned of the lifetime."""
    cached, premium = usage.cached or 0, profile.premium(usage.prompt)
    held = before.cacheable
    if not before.counted:
        held = usage.prompt * before.outline.sizes[-1] // period.outline.sizes[-1]
    readable = min(held, usage.prompt)
    change = period.outline.change_from(before.outline)
    if change is None and period.target.cache != before.target.cache:
        change = Change(Section.SETTINGS, None, "the route or the cache tier")
    teaches = change is None and readable >= smallest and before.age_is_sure
    call.reusable = round(held * period.outline.share_kept(before.outline)) if change else readable
    gap_s = call.gap_s = period.started - before.started
    age_s = call.age_s = max(0.0, period.started - before.last_use)

    if before.renewals and call.reusable and profile.known.renews:
        worth = min(cached, readable) * premium
        if profile.belief.known:
            call.saved = round(worth * profile.belief.rescued_share(gap_s, age_s))
        else:
            call.unverified = worth

    hit = profile.target.rules.is_hit(cached, readable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    if not hit and readable < smallest:
        call.cause = Cause.TOO_SMALL
    elif not hit:
        call.extra = (readable - cached) * premium
        edited = change and change.section is Section.HISTORY
        mostly_unchanged = call.reusable - cached > readable - call.reusable
        if edited and mostly_unchanged and _has_expired(age_s, profile):
            change = None  # The edit alone would have cost little.
        call.cause, call.detail = _explain(change, age_s, profile)

    lesson = EntryUse(period.target.cache, age_s, hit) if teaches else None
    return (change if call.extra or call.detail else None), lesson


def _explain(change: Change | None, age_s: float, profile: CacheProfile) -> tuple[Cause, str]:
    if change:
        return _CAUSE_OF[change.section], change.where
    unused = f"unused for {format_duration(age_s)}"
    if _has_expired(age_s, profile):
        return Cause.EXPIRED, unused
    return Cause.UNEXPLAINED, f"unchanged, {unused}"


def _has_expired(age_s: float, profile: CacheProfile) -> bool:
    if profile.belief.known:
        return profile.belief.alive(age_s) < 0.5 or age_s > (profile.stated_s or age_s)
    local = profile.target.local
    return age_s > (_SHORTEST_LOCAL_LIFETIME_S if local else _SHORTEST_REMOTE_LIFETIME_S)


_GATEWAY_TIMEOUT = 504
_LONGEST_ROUND_TRIP_S = 90.0
"""A probe times out well before this, so one that seems slower was in flight during sleep."""


def settle(
    call: Call, event: ProbeFinished, period: IdlePeriod, profile: CacheProfile
) -> EntryUse | None:
    """Bring the call and the period up to date. Returns what was learned of the lifetime."""
    reply, target = event.reply, period.target
    usage = call.usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
    duration_s = call.duration_s or 0.0
    if reply.failure or usage is None or usage.cached is None:
        # A refusal is free. Anything else may have been read and billed, so its estimate stands.
        refused = (reply.status or 0) >= 300 and reply.status != _GATEWAY_TIMEOUT
        if refused or not event.delivered:
            call.cost, call.estimated = 0, False
        else:
            call.cost = profile.probe_price(period) or call.cost
            period.age_is_sure = False
        call.outcome = Outcome.ERROR if reply.failure else Outcome.UNKNOWN
        period.errors += 1
        period.failed_at = call.started + duration_s
        return None

    if profile.price:
        call.cost, call.estimated = profile.price.bill(usage).total, False
    if not period.counted:
        period.count(usage)
    hit = target.rules.is_hit(usage.cached, period.cacheable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    survival = EntryUse(target.cache, call.started - period.last_use, hit)
    was_sure = period.age_is_sure
    # A miss has written the entry anew, so either way its clock starts again.
    period.last_use, period.age_is_sure, period.overslept = call.started, True, False
    period.renewals += 1
    period.errors, period.failed_at = 0, None
    if hit:
        period.misses = 0
    if hit and duration_s < _LONGEST_ROUND_TRIP_S:
        profile.known.round_trip_s = max(duration_s, profile.known.round_trip_s / 2)
    return survival if was_sure else None
