"""The one place where events change the state."""

import math
from typing import Any

from keepwarm.engine import outcomes, protocol
from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.conversations import (
    Conversation,
    IdlePeriod,
    Placement,
    Session,
    Tally,
    Unsettled,
)
from keepwarm.engine.policy import breaker
from keepwarm.engine.policy.hold import HoldQuote
from keepwarm.engine.probes import Probes
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import (
    Command,
    Decline,
    Event,
    RecordRequest,
    RequestFinished,
    RequestStarted,
    Signal,
)
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.settings import Settings
from keepwarm.engine.shadow import Arrival, CacheView
from keepwarm.engine.status import session_status
from keepwarm.engine.tracker import Tracker
from keepwarm.engine.watch import IdleWatch
from keepwarm.learning.idle_times import IdleKind
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money

_ENDINGS = {
    Signal.COMPACTED: "the history was compacted",
    Signal.CLEARED: "the conversation was cleared",
    Signal.MODEL_CHANGED: "the model was changed",
}


class Engine:
    """`name` begins each conversation's id, and so must differ between processes."""

    def __init__(self, settings: Settings, name: str = "c") -> None:
        self._tracker = Tracker(name)
        self._schedule = Schedule(settings, self._tracker)
        self._accounting = self._schedule.accounting
        self._watch = IdleWatch(self._tracker.conversations, self._schedule.profile)
        self._requests: dict[int, tuple[RequestStarted, Placement, Arrival | None]] = {}
        self._commands: list[Command] = []
        self._probes = Probes(self._schedule, self._tracker, self._commands)

    @property
    def settings(self) -> Settings:
        return self._schedule.settings

    @property
    def wakeup_at(self) -> float:
        """When to send the next `Wakeup`; infinity if nothing is pending."""
        return min(self._schedule.wakeup_at, self._watch.wakeup_at)

    @property
    def captures(self) -> int:
        """How many requests are kept in memory."""
        return sum(c.period.capture is not None for c in self._tracker.conversations.values())

    @property
    def shadow_entries(self) -> int:
        return len(self._accounting.shadow)

    @property
    def is_probing(self) -> bool:
        return bool(self._probes)

    def sessions(self, *, ended: bool = False) -> list[str]:
        """The names of the running sessions, and if asked, of those that have ended."""
        return [name for name, one in self._tracker.sessions.items() if ended or not one.ended]

    def worth_showing(self, names: list[str], *, only_newest: bool = False) -> list[str]:
        """Codex asks for its title in a session of its own, which would only be clutter."""
        sessions = [self._tracker.sessions[name] for name in names]
        sessions = [one for one in sessions if one.conversations or one.tally.probes] or sessions
        if only_newest and sessions:
            sessions = [max(sessions, key=lambda one: one.last_used)]
        return [one.name for one in sessions]

    def status(self, session: str, now: float) -> dict[str, Any] | None:
        """As `status --json` shows it; None if there is no such session."""
        found = self._tracker.sessions.get(session)
        return session_status(self._schedule, found, now) if found else None

    def quote_hold(
        self, session: str, duration_s: float, now: float, spent_today: Money | None = None
    ) -> HoldQuote:
        """Only the ledger knows what all processes have spent today."""
        return self._schedule.quote_hold(
            self._tracker.session(session), duration_s, now, spent_today
        )

    def still_wants(self, probe_id: int, now: float) -> bool:
        """The last check before a probe leaves, since reserving its price takes a moment."""
        return self._probes.still_wanted(probe_id, now)

    def handle(self, event: Event, now: float) -> list[Command]:  # noqa: C901
        self._commands.clear()
        match event:
            case protocol.RequestStarted():
                self._start_request(event, now)
            case protocol.RequestFinished(id_):
                self._finish_request(*self._requests.pop(id_), event, now)
            case protocol.Wakeup():
                self._learn(list(self._watch.due(now)), now)
                for conversation, plan in self._schedule.due(now):
                    self._probes.send(conversation, plan, now)
            case protocol.ProbeFinished():
                self._probes.finish(event, now)
            case protocol.ProbeWithheld(id_, reason):
                self._probes.withhold(id_, reason, now)
            case protocol.Signalled(session, signal, subagent):
                self._on_signal(self._tracker.session(session), signal, subagent, now)
            case protocol.ProbeNow(session):
                self._probe_now(self._tracker.session(session), now)
            case protocol.Resume(session):
                self._resume(self._tracker.session(session), now)
            case protocol.Reset(session):
                self._reset(self._tracker.session(session), now)
            case protocol.Hold(session, until):
                self._hold(self._tracker.session(session), until, now)
            case protocol.Done(session):
                self._done(self._tracker.session(session), now)
            case protocol.Switch(None, enabled):
                self._schedule.switch(list(self._tracker.sessions.values()), enabled, now)
            case protocol.Switch(str(session), enabled):
                self._schedule.switch([self._tracker.session(session)], enabled, now)
            case protocol.Stopping():
                self._schedule.stopping = True
            case protocol.SettingsChanged(settings):
                self._schedule.change_settings(settings, now)
            case protocol.Recalled(lessons, entries):
                for entry in entries:
                    self._accounting.shadow.add(entry)
                self._schedule.learn(lessons, now)
            case protocol.LoginChanged(route, expires):
                self._schedule.change_login(route, expires, now)
            case protocol.LedgerChanged(fault):
                self._schedule.change_ledger(fault, now)
            case protocol.MemoryShort(excess):
                self._schedule.shed(excess, now)
        return self._commands.copy()

    def _start_request(self, request: RequestStarted, now: float) -> None:
        target, view, arrival = request.target, None, None
        if request.outline:
            view = CacheView.of(request.origin.account, target.cache, target.rules, request.outline)
            arrival = self._accounting.arrival(view, request.started)
        placement = self._tracker.place(request, view)
        self._requests[request.id] = request, placement, arrival
        _, _, conversation, period, before = placement
        if period and before and before.counted:
            grown = period.outline.sizes[-1] / before.outline.sizes[-1]
            period.tokens = period.cacheable = round(before.tokens * grown)
        if conversation and conversation.role is Role.MAIN:
            # The user may leave while the agent works, and its tool loop is not their return.
            in_loop = before and (before.wants_tool or before.failed) and not before.renewals
            if not in_loop:
                conversation.session.held_until = -math.inf
        if conversation:
            self._schedule.review(conversation, now)

    def _finish_request(
        self,
        request: RequestStarted,
        placement: Placement,
        arrival: Arrival | None,
        event: RequestFinished,
        now: float,
    ) -> None:
        role, session, conversation, period, _ = placement
        target, reply = request.target, event.reply
        usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
        profile = self._schedule.profile(target, usage)
        ended = now if event.ended is None else event.ended
        call = Call(
            role, request.started, session.name, conversation.id if conversation else "",
            request.origin, target, duration_s=ended - request.started, status=reply.status,
            usage=usage, detail=request.no_probe if role is Role.NOT_INSPECTED else "",
            first_token_s=event.first_token_s,
            stated_s=self.settings.route(target.route).lifetime_s,
        )  # fmt: skip
        profile.bill(call)
        record = RecordRequest(call)
        self._commands.append(record)
        if period:
            period.finished, period.replies = ended, [(reply.id, reply.usage)]
            period.wants_tool, period.idle_kind = reply.wants_tool, _idle_kind(event)
        if reply.failure:
            call.outcome = Outcome.ERROR
            self._schedule.obey(reply.failure, call, now)
            if conversation and period and arrival:
                self._roll_back(conversation, period, arrival, reply.status)
        else:
            self._schedule.note_success(call, now)
            if arrival:
                self._note_succeeded(record, placement, arrival, profile, now)
            if (request.compacts and not reply.cut_short) or (usage and usage.compacted):
                self._on_signal(session, Signal.COMPACTED, request.origin.subagent, now)
        if conversation and period:
            if session.held_until > now:
                period.watched_s = None
            self._watch.watch(conversation)
            conversation.tally.add(call)
            self._schedule.review(conversation, now)
        session.tally.add(call)

    def _roll_back(
        self, conversation: Conversation, failed: IdlePeriod, arrival: Arrival, status: int | None
    ) -> None:
        self._tracker.roll_back(conversation, failed)
        period = conversation.period
        period.wants_tool = False
        if not 400 <= (status or 0) < 500:  # Unless it was refused, it may have used the cache.
            period.age_is_sure = False
            period.leave_unsettled(Unsettled(arrival, answered=False, billed=status is None))

    def _note_succeeded(
        self,
        record: RecordRequest,
        placement: Placement,
        arrival: Arrival,
        profile: CacheProfile,
        now: float,
    ) -> None:
        """The credit comes first, since what the reply teaches must not judge the reply itself."""
        _, _, conversation, period, before = placement
        call = record.call
        if period and call.usage:
            period.count(call.usage)
        lessons = self._accounting.credit(call, arrival, placement, profile)
        if self.settings.breaker:
            lessons += breaker.net_changed(call, call.saved + call.unverified)
        tokens = period.cacheable if period and period.counted else 0
        if conversation and period:
            usable = self._judge_request(record, period, before, arrival, profile, lessons)
            conversation.note_outcome(call, record.change)
            replaced, period.replaced = period.replaced, None
            self._note_answered(conversation, period)
            if replaced:
                kept = period.outline.share_kept(replaced.outline) * usable
                lessons += self._watch.end(conversation, replaced, period.started, kept)
        self._commands += self._accounting.note_request(arrival, profile, tokens)
        self._learn(lessons, now)

    def _judge_request(
        self,
        record: RecordRequest,
        period: IdlePeriod,
        before: IdlePeriod | None,
        arrival: Arrival,
        profile: CacheProfile,
        lessons: list[Lesson],
    ) -> bool:
        """Returns whether the request was able to read a warm entry."""
        call = record.call
        usage = call.usage and call.usage.last_pass
        smallest = max(self.settings.token, profile.target.rules.minimum)
        call.gap_s = period.started - before.started if before else None
        if usage is None or usage.cached is None:
            period.age_is_sure = False  # Some providers keep nothing of a reply that is cut off.
            return True
        if before is None:
            outcomes.judge_first(call, usage, profile, smallest)
            return True
        record.change, readable, usable = outcomes.judge_return(
            call, usage, period, before, profile, smallest
        )
        record.predecessor, record.capture = before.capture, period.capture
        if readable >= smallest and before.age_is_sure:
            anyway = self._accounting.read_anyway(arrival, before.last_use, profile, usage.prompt)
            age_s = call.age_s or 0.0
            lessons += outcomes.lifetime_lesson(profile, age_s, usage.cached, readable, anyway)
        return usable

    def _note_answered(self, conversation: Conversation, period: IdlePeriod) -> None:
        if conversation.period is not period:
            return
        if conversation.role is Role.MAIN:
            self._tracker.release_other_routes(conversation)
        elif period.idle_kind is IdleKind.USER:
            if not period.origin.subagent:
                conversation.session.last_guess = period.outline
            self._schedule.forget(conversation)

    def _learn(self, lessons: list[Lesson], now: float) -> None:
        self._commands += self._schedule.learn_and_store(lessons, now)

    def _on_signal(self, session: Session, signal: Signal, subagent: str, now: float) -> None:
        conversations = list(session.conversations.values())
        if signal is Signal.SUBAGENT_ENDED:
            for conversation in conversations:
                if subagent and conversation.period.origin.subagent == subagent:
                    self._schedule.forget(conversation)
        if subagent or signal is Signal.SUBAGENT_ENDED:
            return  # A subagent's turns and compactions are not those of the session.
        session.compacting = signal is Signal.COMPACTING
        session.ended = signal is Signal.EXITED
        if signal in (Signal.TURN_STARTED, Signal.SETTLED):
            session.turn_running = signal is Signal.TURN_STARTED
        if signal in (Signal.CLEARED, Signal.EXITED):
            session.held_until = -math.inf
        for conversation in conversations:
            if signal is Signal.EXITED:
                self._end_period(conversation, "the session ended", now)
            elif signal in _ENDINGS and conversation.role is Role.MAIN:
                self._end_period(conversation, _ENDINGS[signal], now)
            self._schedule.review(conversation, now)

    def _end_period(self, conversation: Conversation, because: str, now: float) -> None:
        self._tracker.release(conversation, because)
        self._learn(self._watch.end(conversation, conversation.period, now), now)

    def _hold(self, session: Session, until: float, now: float) -> None:
        session.held_until = until
        for conversation in session.holdable:
            # `auto` learns only from the idle periods that it must judge by itself.
            conversation.period.watched_s = None
            self._schedule.review(conversation, now)

    def _done(self, session: Session, now: float) -> None:
        session.held_until = -math.inf
        for conversation in list(session.conversations.values()):
            conversation.period.watched_s = None
            self._tracker.release(conversation, "you said that you were done")
            self._schedule.review(conversation, now)

    def _probe_now(self, session: Session, now: float) -> None:
        newest = max(
            session.conversations.values(),
            key=lambda c: (c.role is Role.MAIN, c.period.started),
            default=None,
        )
        if newest is None:
            self._commands.append(Decline(Reason(Why.RELEASED, "no request has been captured yet")))
        elif reason := self._schedule.objection(newest, now):
            self._commands.append(Decline(reason))
        else:
            self._probes.send(newest, None, now)

    def _resume(self, session: Session, now: float) -> None:
        for conversation in list(session.conversations.values()):
            period = conversation.period
            period.tripped = period.failed_at = None
            period.misses = period.errors = 0
            cache, payer = period.target.cache, period.origin.payer
            if self._schedule.breaker.objection(cache, payer):
                self._learn([breaker.paused(cache, payer, None)], now)
            self._schedule.review(conversation, now)

    def _reset(self, session: Session, now: float) -> None:
        session.tally = Tally()
        for conversation in session.conversations.values():
            conversation.tally = Tally()
        self._schedule.lift(list(session.conversations.values()), (Why.CAP,), now)


def _idle_kind(event: RequestFinished) -> IdleKind:
    if event.reply.wants_tool:
        return IdleKind.TOOL
    return IdleKind.USER if event.ending_known else IdleKind.UNKNOWN
