"""What a reply shows: a hit or a miss, the cause of the miss, and what a probe cost."""

from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Call, Cause, Outcome
from keepwarm.engine.conversations import IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import ProbeFinished
from keepwarm.learning.lessons import EntryUse, Lesson, ProbeBilled
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.wire.outline import Change, Section
from keepwarm.wire.parts import BILLING_LINE
from keepwarm.wire.reply import Reply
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
_GATEWAY_TIMEOUT = 504
_LONGEST_ROUND_TRIP_S = 90.0
"""A probe times out well before this, so one that seems slower was in flight during sleep."""
_SURPRISING_COST = 0.1


class Return(NamedTuple):
    """What a request shows of the one before it."""

    change: Change | None
    """The one behind a miss."""
    readable: int
    """The tokens that it should have read if their entry lived; zero if it could not have."""
    usable: bool
    """False if the agent's requests cannot read an entry, however warm it is."""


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
) -> Return:
    cached, written = usage.cached or 0, before.cacheable
    if not before.counted:
        written = usage.prompt * before.outline.sizes[-1] // period.outline.sizes[-1]
    readable = min(written, usage.prompt)
    change, kept = _change(period, before), period.outline.share_kept(before.outline)
    call.reusable = round(written * kept) if change else readable
    age_s = call.age_s = max(0.0, period.started - before.last_use)
    hit = profile.target.rules.is_hit(cached, readable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    if hit:
        return Return(None, 0 if change else readable, usable=True)
    if readable < smallest:
        call.cause = Cause.TOO_SMALL
        return Return(None, 0, usable=True)

    call.extra = (readable - cached) * profile.premium(usage.prompt)
    expired = _has_expired(age_s, profile)
    if not change and (obstacle := _obstacle(period, before, expired)):
        call.cause, call.detail = obstacle
        return Return(None, 0, usable=False)
    unchanged = change is None
    mostly_unchanged = call.reusable - cached > readable - call.reusable
    if change and change.section is Section.HISTORY and mostly_unchanged and expired:
        change = None  # The edit alone would have cost little.
    unused = f"unused for {format_duration(age_s)}"
    if change:
        call.cause, call.detail = _CAUSE_OF[change.section], change.where
    elif expired:
        call.cause, call.detail = Cause.EXPIRED, unused
    else:
        call.cause, call.detail = Cause.UNEXPLAINED, f"unchanged, {unused}"
    return Return(change, readable if unchanged else 0, usable=True)


def lifetime_lesson(
    profile: CacheProfile, age_s: float, read: int, readable: int, read_anyway: int
) -> list[Lesson]:
    """Only the tokens that nothing else kept warm can show whether an entry lived."""
    rules, own = profile.target.rules, readable - read_anyway
    if own <= 0 or (read_anyway and own < max(2 * rules.block, (1 - HIT_SHARE) * readable)):
        return []
    # The tokens that others kept are guessed from bytes, so the nearer end decides.
    hit = read - read_anyway > own / 2 if read_anyway else rules.is_hit(read, readable)
    informative = profile.belief.informative(age_s, hit)
    return [EntryUse(profile.target.cache, age_s, hit)] if informative else []


def _change(period: IdlePeriod, before: IdlePeriod) -> Change | None:
    """What stands after the last marker was never cached, so a change there is none."""
    change = period.outline.change_from(before.outline)
    if change and change.section is Section.HISTORY and period.view.lookback is not None:
        last, keys = max(before.view.ends), period.view.prefixes.keys
        if last <= len(keys) and keys[last - 1] == before.view.prefixes.keys[last - 1]:
            change = None
    if change is None and period.target.cache != before.target.cache:
        return Change(Section.SETTINGS, None, "the route or the cache tier")
    return change


def _obstacle(period: IdlePeriod, before: IdlePeriod, expired: bool) -> tuple[Cause, str] | None:
    if why := period.view.out_of_reach(before.view):
        return Cause.MARKER_MISPLACED, why
    if period.outline.billing_line != before.outline.billing_line and not expired:
        return Cause.SYSTEM_CHANGED, f"the {BILLING_LINE} line, which this host seems to hash"
    return None


def _has_expired(age_s: float, profile: CacheProfile) -> bool:
    if profile.belief.known:
        return profile.belief.alive(age_s) < 0.5 or age_s > (profile.stated_s or age_s)
    local = profile.target.local
    return age_s > (_SHORTEST_LOCAL_LIFETIME_S if local else _SHORTEST_REMOTE_LIFETIME_S)


def is_repeat(reply: Reply, period: IdlePeriod) -> bool:
    """Some servers give every reply one id, so the counts must be the same as well."""
    first, *later = period.replies or [("", None)]
    this = reply.id, reply.usage
    return bool(reply.id and reply.usage) and (
        this == first or (this in later and first[0] != reply.id)
    )


def judge_probe(
    call: Call, event: ProbeFinished, period: IdlePeriod, profile: CacheProfile
) -> Usage | None:
    """Bring the call and the period up to date. Returns the counts, if it renewed the entry."""
    reply, target = event.reply, period.target
    usage = call.usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
    duration_s = call.duration_s or 0.0
    if reply.failure or usage is None or usage.cached is None or is_repeat(reply, period):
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

    profile.bill(call)
    if not period.counted:
        period.count(usage)
    period.replies[1:] = [(reply.id, reply.usage)]
    hit = target.rules.is_hit(usage.last_pass.cached or 0, period.cacheable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    # A miss has written the entry anew, so either way its clock starts again.
    period.last_use, period.age_is_sure, period.overslept = call.started, True, False
    period.renewals += 1
    period.errors, period.failed_at = 0, None
    if hit:
        period.misses = 0
    if hit and duration_s < _LONGEST_ROUND_TRIP_S:
        profile.known.round_trip_s = max(duration_s, profile.known.round_trip_s / 2)
    return usage.last_pass


def cost_lesson(call: Call, period: IdlePeriod, profile: CacheProfile) -> list[Lesson]:
    """A host may ignore the output cap, or charge more than the list."""
    usage, cost, expected = call.usage, call.cost, profile.probe_price(period)
    if call.outcome is not Outcome.HIT or not (usage and cost and expected) or usage.did_paid_work:
        return []
    if abs(cost - expected) <= _SURPRISING_COST * expected:
        return []
    multiple = max(1.0, cost / max(1, profile.listed_probe_price(period, usage.output)))
    lesson = ProbeBilled(profile.target.cache, usage.output, round(multiple, 2))
    is_news = cost > expected or profile.known.probe_billed not in (None, lesson)
    return [lesson] if is_news else []
