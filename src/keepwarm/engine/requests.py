"""One real request, from its first byte until its row is ready for the ledger."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from keepwarm.engine.ancestry import last_turn
from keepwarm.engine.cache import Lookup, Prompt
from keepwarm.engine.calls import Call, Cause, Outcome, Role
from keepwarm.engine.conversations import Conversation, IdlePeriod, LastMiss, SeenRequest, Session
from keepwarm.engine.outcomes import judge_request, loss_of, opening_lesson
from keepwarm.engine.policy import breaker
from keepwarm.engine.precedents import after_entry, after_turn, sketch_of
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import CacheChanged, RecordRequest, RequestFinished, RequestStarted
from keepwarm.engine.rescues import Unsettled, credits_for, estimated_credits
from keepwarm.engine.roles import is_prompt
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.state import EntryClock, State
from keepwarm.engine.tracker import Placement
from keepwarm.engine.waits import is_finished
from keepwarm.engine.watch import IdleWatch
from keepwarm.learning.idle_times import IdleKind
from keepwarm.learning.lessons import Lesson
from keepwarm.wire.reply import Reply
from keepwarm.wire.sender import Purpose


class _InFlight(NamedTuple):
    event: RequestStarted
    placement: Placement
    request: SeenRequest | None
    lookup: Lookup | None
    earlier: EntryClock | None
    """The clock of the request that it continues, as it began."""
    beside_probe: tuple[IdlePeriod, float] | None = None
    """The period whose probe was in flight as it began, and when that had last been renewed."""

    @property
    def unsettled(self) -> deque[Unsettled]:
        """The requests of its conversation that await credit. A side request has none."""
        _, _, conversation, period, *_ = self.placement
        return conversation.unsettled if conversation and period else deque()


class Requests:
    def __init__(self, state: State, schedule: Schedule, watch: IdleWatch) -> None:
        self._state, self._schedule, self._watch = state, schedule, watch
        self._cache, self._tracker = state.cache, state.tracker
        self._in_flight: dict[int, _InFlight] = {}

    def start(self, event: RequestStarted, now: float) -> None:
        request = lookup = None
        if event.outline:
            prompt = Prompt.of(event.target, event.outline)
            tokens = prompt.prefixes.estimated_tokens
            lookup = self._cache.look_up(prompt, event.started)
            request = SeenRequest(
                event.origin, prompt, event.started, event.capture, tokens, tokens,
                event.no_probe, event.token_expires,
            )  # fmt: skip
        placement = self._tracker.place(event, request, lookup)
        _, session, conversation, period, before, _ = placement
        earlier = self._state.clock(before, event.started) if before else None
        beside = None
        if conversation and conversation.probing:
            probed = before or conversation.period
            beside, earlier = (probed, probed.renewed), earlier and earlier._replace(is_sure=False)
        self._in_flight[event.id] = _InFlight(event, placement, request, lookup, earlier, beside)
        if not (conversation and period and request):
            return
        if before and before.request.billed:
            guessed = max(1, before.request.prompt.prefixes.estimated_tokens)
            request.tokens = request.cacheable = round(tokens * before.request.tokens / guessed)
        is_unannounced = conversation.role is Role.MAIN and not session.announces_prompts
        if is_unannounced and is_prompt(conversation, before):
            session.set_hold()
        conversation.awaits_retry = False
        self._schedule.review(conversation, now)
        for parent in session.holdable if conversation.role is Role.SUBAGENT else ():
            self._schedule.review(parent, now)

    def is_contested(self, id_: int) -> bool:
        """Whether it may be a rescue, or show that strangers keep its opening warm."""
        if not (flight := self._in_flight.get(id_)) or not (lookup := flight.lookup):
            return False
        profile = self._state.profile(lookup.prompt.target)
        return bool(lookup.probed_by) or not lookup.has_live_entry(profile)

    def finish(self, event: RequestFinished, now: float) -> tuple[Session, str] | None:
        """Records a request. Returns its session and subagent if it has compacted a history."""
        flight, reply = self._in_flight.pop(event.id), event.reply
        _, session, conversation, period, *_ = flight.placement
        ended = now if event.ended is None else event.ended
        call, profile = self._billed(flight, event, ended)
        record = RecordRequest(call)
        self._state.commands.append(record)
        if period:
            period.finished, period.kind = ended, _idle_kind(event)
        if reply.failure:
            self._schedule.obey(reply.failure, call, now)
            self._failed(call, flight)
        else:
            self._schedule.note_success(call, now)
            if (request := flight.request) and (lookup := flight.lookup):
                request.replies = [(reply.id, reply.usage)]
                if (beside := flight.beside_probe) and beside[0].renewed > beside[1]:
                    lookup = lookup.with_probe(session.name)  # Only now is it known to have worked.
                self._schedule.learn(self._succeeded(record, flight, request, lookup, profile), now)
        if conversation and period:
            if session.held_until > now:
                period.watched_s = None  # A planned break says nothing of the user's habits.
            self._watch.watch(conversation)
        if conversation:
            self._schedule.review(conversation, now)
        return (session, call.origin.subagent) if _has_compacted(flight, reply, call) else None

    def _billed(
        self, flight: _InFlight, event: RequestFinished, ended: float
    ) -> tuple[Call, CacheProfile]:
        started, reply, target = flight.event, event.reply, flight.event.target
        role, session, conversation, period, *_ = flight.placement
        if event.list_price and (request := flight.request):
            target = replace(target, list_price=event.list_price)
            request.prompt = replace(request.prompt, target=target)
        usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
        profile = self._state.profile(target, usage)
        call = Call(
            role, started.started, session.name, conversation.id if conversation and period else "",
            started.origin, target, duration_s=ended - started.started, status=reply.status,
            usage=usage, detail=started.no_probe if role is Role.NOT_INSPECTED else "",
            first_token_s=event.first_token_s, user_lifetime_s=profile.user_lifetime_s,
        )  # fmt: skip
        profile.bill(call)
        return call, profile

    def _failed(self, call: Call, flight: _InFlight) -> None:
        _, _, conversation, period, *_ = flight.placement
        call.outcome, was_refused = Outcome.ERROR, 400 <= (call.status or 0) < 500
        if conversation and period:
            self._tracker.roll_back(conversation, period)
        if flight.lookup and not was_refused:  # It may have read the cache.
            self._cache.note_doubt(flight.lookup)
            flight.unsettled.append(Unsettled(flight.lookup, False, billed=call.status is None))

    def _succeeded(
        self,
        record: RecordRequest,
        flight: _InFlight,
        request: SeenRequest,
        lookup: Lookup,
        profile: CacheProfile,
    ) -> list[Lesson]:
        """Returns what the reply teaches, which must not be used to judge the reply itself."""
        _, _, conversation, period, *_ = flight.placement
        call, usage = record.call, record.call.usage
        if usage:
            request.count(usage)
        lessons = self._credit(call, flight, lookup, profile)
        if _is_judged(flight.event, flight.placement):
            request.sketch = sketch_of(request.prompt, request.origin, request.cacheable, profile)
            lessons += self._judge(record, flight, request, self._cache.caught_up(lookup), profile)
        if conversation and period:
            lessons += self._note_turn(record, request, conversation, period)
        read, cached = (usage.last_pass.cached, request.cacheable) if usage else (None, 0)
        is_resumable = request.origin.named and call.role is Role.MAIN
        news = self._cache.note_request(lookup, profile, read, cached, request.sketch, is_resumable)
        self._state.commands.append(CacheChanged(*news))
        if conversation and not period:
            self._note_side_request(request, conversation)
        return lessons

    def _credit(
        self, call: Call, flight: _InFlight, lookup: Lookup, profile: CacheProfile
    ) -> list[Lesson]:
        if call.usage and call.usage.last_pass.cached is not None:
            found = credits_for(lookup, call.usage, flight.unsettled, self._cache, profile)
            lessons = opening_lesson(lookup, self._cache, profile, call.usage)
            flight.unsettled.clear()
        elif flight.placement.period:
            flight.unsettled.append(Unsettled(lookup, answered=True, billed=True))
            return []
        else:
            found, lessons = estimated_credits(lookup, self._cache, profile), []
        for credit in found:
            credit.add_to(call)
        flight.placement.session.saved += call.saved
        won = sum(credit.amount for credit in found if credit.entry.is_bet)
        return breaker.net_changed(call, won) + lessons

    def _judge(
        self,
        record: RecordRequest,
        flight: _InFlight,
        request: SeenRequest,
        lookup: Lookup,
        profile: CacheProfile,
    ) -> list[Lesson]:
        call, earlier, precedent = record.call, flight.earlier, None
        own = self._cache.own_part(lookup)
        last = last_turn(self._cache, call.session, call.origin.subagent)
        is_compacted = bool(last and last.sketch and last.sketch.compacted)
        if earlier:
            before = earlier.period.request
            before.sketch = before.sketch or sketch_of(
                before.prompt, before.origin, before.cacheable, profile
            )
            precedent = after_turn(own, before.prompt, before.sketch, is_compacted)
            call.gap_s = request.started - earlier.period.started
            call.age_s = max(0.0, request.started - earlier.last_use)
            record.predecessor = before.capture
            record.replaces = bool(flight.placement.period and flight.placement.period.replaced)
        elif entry := flight.placement.remembered:
            is_own = entry.id not in self._cache.entries.recalled
            precedent = after_entry(request, own if is_own else lookup, entry, is_compacted)
            precedent.is_fault &= is_own
            call.age_s = max(0.0, request.started - entry.at)
        lessons = judge_request(call, request, precedent, earlier, lookup, profile)
        record.body, record.prompt = flight.event.body, request.prompt.id
        if precedent:
            record.follows = precedent.sketch.prompt
            record.loss = loss_of(call, request, precedent, own, profile)
        return lessons

    def _note_turn(
        self,
        record: RecordRequest,
        request: SeenRequest,
        conversation: Conversation,
        period: IdlePeriod,
    ) -> list[Lesson]:
        """It has succeeded, so the idle period before it is over for good."""
        call = record.call
        if call.cause:
            change = record.loss and record.loss.precedent.change
            conversation.last_miss = LastMiss(call, change.tool_name if change else "")
        replaced, period.replaced = period.replaced, None
        if conversation.period is period and conversation.role is Role.MAIN:
            self._tracker.release_other_routes(conversation)
        elif is_finished(conversation) and not request.origin.subagent:
            self._tracker.retire(conversation)
        if replaced is None:
            return []
        call.stopped_by = replaced.stopped_by
        can_read = call.cause not in (Cause.MARKER_MISPLACED, Cause.SYSTEM_CHANGED)
        kept = request.outline.share_kept(replaced.request.outline) if can_read else 0.0
        return self._watch.end(conversation, replaced, period.started, kept)

    def _note_side_request(self, side: SeenRequest, conversation: Conversation) -> None:
        """Makes it the request to replay if only it keeps an entry that the next turn will read."""
        turn, period = conversation.request, conversation.period
        if side.prompt.change_from(turn.prompt) or turn.started > side.started:
            return
        turn.reply_is_cached |= side.prompt.cached_length > turn.prompt.cached_length
        if turn.is_rebuilt or not (side.capture and turn.capture):
            return
        has_aged = self._state.clock(period, side.started).last_use < side.started
        if not turn.has_credential or (has_aged and side.outline.leaves_ask_uncached):
            self._tracker.recapture(conversation, period, side)


def _is_judged(event: RequestStarted, placement: Placement) -> bool:
    """Whether a miss of this request is explained.

    A turn's is. So is that of a request which only lacks tools, in a run that names no sessions,
    since one program may hold any number of unrelated conversations.
    """
    is_declared = event.origin.named or event.purpose or placement.session.compacting
    return bool(placement.period) or not (is_declared or placement.conversation)


def _has_compacted(flight: _InFlight, reply: Reply, call: Call) -> bool:
    """An agent that has announced a compaction will also say whether it took the summary."""
    request, is_announced = flight.request, flight.placement.session.compacting
    lacks_item = request and request.outline.triggers_compaction and not reply.has_compaction
    is_whole = not (reply.cut_short or lacks_item)
    asked = flight.event.purpose is Purpose.COMPACTION and is_whole and not is_announced
    return not reply.failure and (asked or bool(call.usage and call.usage.compacted))


def _idle_kind(event: RequestFinished) -> IdleKind:
    if event.reply.wants_tool:
        return IdleKind.TOOL
    return IdleKind.USER if event.ending_known else IdleKind.UNKNOWN
