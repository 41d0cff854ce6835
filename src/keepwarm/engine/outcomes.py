"""What a real request's reply shows: a hit or a miss, its cause, and how long entries live."""

import math

from keepwarm.durations import format_duration
from keepwarm.engine.cache import SIZING_ERROR, Lookup, Prompt, ProviderCache, opening_tokens
from keepwarm.engine.calls import Call, Cause, Outcome, Role
from keepwarm.engine.conversations import IdlePeriod, SeenRequest
from keepwarm.engine.precedents import Loss, Precedent, foreseen_loss
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Why
from keepwarm.engine.state import EntryClock
from keepwarm.learning.idle_times import IdleKind
from keepwarm.learning.lessons import EntryUse, Lesson, WarmOpening
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.wire.outline import Section
from keepwarm.wire.parts import BILLING_LINE
from keepwarm.wire.usage import Usage

_BECAUSE: dict[str, str] = {
    Why.OFF: "keepwarm was off",
    Why.ONLY_HELD: "a login is probed only during a hold",
    Why.NOT_WORTH_IT: "they were not worth it",
    Why.RELEASED: "you had said `done`",
    Why.EXPIRED: "the next could not leave in time",
    Why.TURN_RUNNING: "a turn was running",
    **{why: f"{why} was reached" for why in (Why.CAP, Why.DAILYCAP, Why.MAXIDLE)},
}


def judge_request(
    call: Call,
    request: SeenRequest,
    precedent: Precedent | None,
    earlier: EntryClock | None,
    lookup: Lookup,
    profile: CacheProfile,
) -> list[Lesson]:
    """Fills in the call's outcome, cause and extra cost, and returns what the reply teaches."""
    if call.usage is None or (cached := call.usage.last_pass.cached) is None:
        return []
    tokens, rules = request.tokens, request.prompt.target.rules
    readable = tokens
    if precedent:
        readable = request.repeated = _repeated(request, precedent, earlier)
        call.reusable = _reusable(request, precedent, earlier, lookup)
    if not earlier and (readable < profile.smallest or rules.is_hit(cached, readable)):
        precedent, readable = None, tokens  # It lost nothing, but the rest of it may be new.
    hit = rules.is_hit(cached, readable)
    call.outcome = Outcome.HIT if hit else Outcome.MISS
    if not precedent or readable < profile.smallest:
        too_small = readable < profile.smallest
        call.cause = None if hit else Cause.TOO_SMALL if too_small else Cause.FIRST_REQUEST
        return []
    if not hit:
        call.cause, call.detail = _cause(call, request, precedent, earlier, profile)
        call.extra = _lost(request, cached) * profile.premium(tokens)
        if call.cause is Cause.EXPIRED and earlier:
            call.hold_s = 0 if precedent.change else _hold_that_pays(call, earlier.period, profile)
        if call.cause is Cause.MARKER_MISSING:
            written = readable - max(cached, earlier.period.request.repeated if earlier else 0)
            call.extra = profile.unmarked_cost(tokens, readable - cached, max(0, written))
    is_elsewhere = call.cause in (Cause.SYSTEM_CHANGED, Cause.HOST_CHANGED)
    if precedent.cause or not earlier or is_elsewhere:
        return []
    return lifetime_lesson(lookup, earlier, profile, tokens, cached, readable)


def loss_of(
    call: Call, request: SeenRequest, precedent: Precedent, lookup: Lookup, profile: CacheProfile
) -> Loss | None:
    """Returns what a judged call lost. Where no reply shows a fault's cost, sizes stand in."""
    if call.usage and call.cause not in (None, Cause.FIRST_REQUEST, Cause.TOO_SMALL):
        assert call.cause
        lost = _lost(request, call.usage.last_pass.cached or 0)
        extra = call.extra if profile.price else None
        return Loss(precedent, call.cause, call.detail, lost, extra, request.tokens)
    return foreseen_loss(precedent, lookup, profile) if precedent.is_fault else None


def _lost(request: SeenRequest, cached: int) -> int:
    """The tokens past the last whole block would not have been read anyway."""
    return max(0, request.prompt.whole_blocks(request.repeated) - cached)


def _repeated(request: SeenRequest, precedent: Precedent, earlier: EntryClock | None) -> int:
    """Returns the tokens that were sent before, by the earlier reply's count where it serves."""
    tokens, size = request.tokens, request.prompt.prefixes.size
    before = earlier.period.request if earlier else None
    if before and before.billed and precedent.size == min(before.prompt.cached_size, size):
        return min(before.cacheable, tokens)
    if before and before.billed and precedent.size == before.prompt.prefixes.size:
        return min(before.tokens, tokens)
    if not before and precedent.size == min(precedent.sketch.size, size):
        return min(precedent.sketch.tokens, tokens)
    return tokens * precedent.size // size


def _reusable(
    request: SeenRequest, precedent: Precedent, earlier: EntryClock | None, lookup: Lookup
) -> int:
    if not precedent.change:
        return request.repeated
    if not earlier:
        return min(request.repeated, lookup.most_readable(request.tokens))
    before = earlier.period.request
    grown = request.tokens * before.prompt.prefixes.size // request.prompt.prefixes.size
    return round(
        (before.cacheable if before.billed else grown) * request.outline.share_kept(before.outline)
    )


def _cause(
    call: Call,
    request: SeenRequest,
    precedent: Precedent,
    earlier: EntryClock | None,
    profile: CacheProfile,
) -> tuple[Cause, str]:
    assert call.usage
    cached, age_s, reusable = call.usage.last_pass.cached or 0, call.age_s or 0, call.reusable or 0
    change, expired = precedent.change, age_s > profile.safe_age_s
    # After a long absence, a small edit is the lesser part of the miss.
    is_slight = reusable - cached > request.repeated - reusable
    is_edit = change and change.section is Section.HISTORY and not precedent.obstacle
    if precedent.cause and not (is_edit and is_slight and expired):
        return precedent.cause
    before = earlier and earlier.period.request.billed
    was, now = before.conditions.host if before else "", call.usage.conditions.host
    if was and now and was != now and not (expired and profile.belief.known):
        return Cause.HOST_CHANGED, f"served by {now}, and before that by {was}"
    if expired:
        unused = f"unused for {_minutes(age_s)}"
        return Cause.EXPIRED, _absence(call, earlier.period) if earlier else unused
    if earlier and request.outline.billing_line != earlier.period.request.outline.billing_line:
        return Cause.SYSTEM_CHANGED, f"the {BILLING_LINE} line, which this host seems to hash"
    return Cause.UNEXPLAINED, f"unchanged, unused for {format_duration(age_s)}"


def _absence(call: Call, period: IdlePeriod) -> str:
    """Says how long the break was, and when and why its probes stopped."""
    is_user = call.role is Role.MAIN and period.kind is not IdleKind.TOOL
    absence = f"{'away' if is_user else 'waited'} {_minutes(call.gap_s or 0)}"
    if not period.stopped_by:
        return absence
    because = _BECAUSE.get(period.stopped_by, f"of a pause ({period.stopped_by.replace('_', ' ')})")
    if period.renewed < period.started:
        return f"{absence}; no probes, since {because}"
    return (
        f"{absence}; probes stopped at {_minutes(period.renewed - period.started)}, since {because}"
    )


def _minutes(seconds: float) -> str:
    return format_duration(round(seconds / 60) * 60 if seconds >= 600 else seconds)


def _hold_that_pays(call: Call, period: IdlePeriod, profile: CacheProfile) -> float:
    """Returns a hold that would have been accepted, and have cost less than this very miss."""
    step_s, request = min(profile.lifetime_s, 300), period.request
    hold_s = math.ceil((call.gap_s or 0) / step_s) * step_s
    probes = hold_s // (profile.lifetime_s - profile.margin_s(profile.lifetime_s))
    cost = probes * profile.probe_price(request.tokens, request.cacheable, 0)
    return hold_s if hold_s <= period.holdable_s and cost < call.extra else 0


def lifetime_lesson(
    lookup: Lookup, clock: EntryClock, profile: CacheProfile, tokens: int, read: int, readable: int
) -> list[Lesson]:
    """Whether the entry lived to this age, judged by the tokens that nothing else kept warm."""
    rules, others = profile.target.rules, lookup.owed_to_others(clock.last_use, profile, tokens)
    own, age_s = readable - others, max(0.0, lookup.at - clock.last_use)
    least = max(2 * rules.block, (1 - HIT_SHARE) * readable) if others else 1
    if own < least or not clock.is_sure:
        return []
    # The tokens that others kept are guessed from bytes, so the nearer end decides.
    hit = read - others > own / 2 if others else rules.is_hit(read, readable)
    # A probe restarts the clock as it arrives, which may be as late as its reply.
    delay_s = profile.known.round_trip_s if clock.last_use == clock.period.renewed else 0
    is_explained = 0 < age_s - profile.lifetime_s <= delay_s
    if hit and (is_explained or not _reads_own_part(lookup.prompt, tokens, read, readable)):
        return []
    informative = profile.belief.informative(age_s)
    return [EntryUse(profile.target.cache, age_s, hit)] if informative else []


def _reads_own_part(prompt: Prompt, tokens: int, read: int, readable: int) -> bool:
    """Whether a call hit on what no stranger sends: from the first message's last block on."""
    prefixes = prompt.prefixes
    opening = next(prefixes.position_ends(prefixes.message_ends[0] - 1, "blocks"), 0)
    shared = prefixes.tokens_at(opening, tokens)
    return prompt.target.rules.is_hit(read - shared, readable - shared)


def opening_lesson(
    lookup: Lookup, cache: ProviderCache, profile: CacheProfile, usage: Usage
) -> list[Lesson]:
    """What a request reads with none of the user's entries alive, other people keep warm."""
    prompt, at, _ = lookup
    usage = usage.passes[0] if usage.passes else usage
    read, rules = usage.cached or 0, profile.target.rules
    is_head_hidden = prompt.outline.tools and not (prompt.prefixes.head or prompt.prefixes.head_key)
    if lookup.has_live_entry(profile) or is_head_hidden:  # It may have read the user's own head.
        return []
    is_own = read > opening_tokens(prompt, usage.prompt) * SIZING_ERROR + rules.block
    readable = lookup.most_readable(usage.prompt) or usage.prompt
    if is_own or _reads_own_part(prompt, usage.prompt, read, readable):
        return []  # That speaks of a longer lifetime, or of a time before keepwarm ran.
    opening = prompt.opening
    believed = max(profile.known.openings.get(opening, ()), default=0)
    if not (read or believed):
        return []
    # The model learns of a request as it ends, so until then it passes for a stranger's.
    overlapped = cache.look_up(prompt, at).has_live_entry(profile)
    is_news = read < believed or not overlapped
    return [WarmOpening(profile.target.cache, opening, read, overlapped)] if is_news else []
