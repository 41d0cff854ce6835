"""The one place where events change the state."""

from dataclasses import replace
from itertools import count
from typing import NamedTuple

from keepwarm.engine import events, guardrails
from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.commands import (
    Command,
    Decline,
    RecordRequest,
    Remember,
    SendProbe,
    SettleProbe,
)
from keepwarm.engine.events import Event, RequestFinished, RequestStarted, Signal
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import Lesson, Survival
from keepwarm.engine.modes.mode import Verdict
from keepwarm.engine.pauses import PauseKind
from keepwarm.engine.probes import settle
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.returns import judge_first, judge_return
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.settings import Settings
from keepwarm.engine.state import Conversation, Hold, Session, Tally
from keepwarm.engine.tracker import Placement, Tracker
from keepwarm.engine.watch import PauseWatch


class _Probe(NamedTuple):
    conversation: Conversation
    hold: Hold
    call: Call
    plan: Plan | None
    """None for a probe that the user asked for."""


class Engine:
    """`name` begins each conversation's id, and so must differ between processes."""

    def __init__(self, settings: Settings, name: str = "c") -> None:
        self.tracker = Tracker(name)
        self.schedule = Schedule(settings, self.tracker)
        self._watch = PauseWatch(self.tracker.conversations, self.schedule.terms)
        self._requests: dict[int, tuple[RequestStarted, Placement]] = {}
        self._probes: dict[int, _Probe] = {}
        self._probe_ids = count(1)
        self._commands: list[Command] = []

    @property
    def settings(self) -> Settings:
        return self.schedule.settings

    @property
    def wakeup_at(self) -> float:
        """When to send the next `Wakeup`; infinity if nothing is pending."""
        return min(self.schedule.wakeup_at, self._watch.wakeup_at)

    def still_wants(self, probe_id: int, now: float) -> bool:
        """The last check before a probe leaves, since reserving its price takes a moment."""
        conversation, hold, _, plan = self._probes[probe_id]
        is_held = conversation.hold is hold and hold.released is None
        return self.settings.enabled and is_held and (plan is None or now < plan.deadline)

    def handle(self, event: Event, now: float) -> list[Command]:  # noqa: C901
        self._commands = []
        match event:
            case events.RequestStarted():
                self._start_request(event, now)
            case events.RequestFinished(id_):
                self._finish_request(*self._requests.pop(id_), event, now)
            case events.Wakeup():
                self._learn(list(self._watch.due(now)), now)
                for conversation, plan in self.schedule.due(now):
                    self._send_probe(conversation, plan, now)
            case events.ProbeFinished(id_):
                self._finish_probe(self._probes.pop(id_), event, now)
            case events.ProbeWithheld(id_, reason):
                conversation, hold, _, _ = self._probes.pop(id_)
                conversation.probing = False
                hold.tripped = reason or hold.tripped
                self.schedule.review(conversation, now)
            case events.Signalled(session, signal, subagent):
                self._on_signal(self.tracker.session(session), signal, subagent, now)
            case events.ProbeNow(session):
                self._probe_now(self.tracker.session(session), now)
            case events.Resume(session):
                self._resume(self.tracker.session(session), now)
            case events.Reset(session):
                self._reset(self.tracker.session(session), now)
            case events.SettingsChanged(settings):
                self.schedule.change_settings(settings, now)
            case events.Recalled(lessons):
                self.schedule.learn(lessons, now)
            case events.LoginChanged(route, expires):
                self.schedule.change_login(route, expires, now)
            case events.LedgerChanged(fault):
                self.schedule.change_ledger(fault, now)
            case events.MemoryShort(excess):
                self.schedule.shed(excess, now)
        return self._commands

    def _start_request(self, request: RequestStarted, now: float) -> None:
        placement = self.tracker.place(request)
        self._requests[request.id] = request, placement
        _, _, conversation, hold, before = placement
        if hold and before and before.counted:
            grown = hold.outline.sizes[-1] / before.outline.sizes[-1]
            hold.tokens = hold.cacheable = round(before.tokens * grown)
        if conversation:
            self.schedule.review(conversation, now)

    def _finish_request(
        self, request: RequestStarted, placement: Placement, event: RequestFinished, now: float
    ) -> None:
        role, session, conversation, hold, before = placement
        target, reply = request.target, event.reply
        terms = self.schedule.terms(target)
        usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
        call = Call(
            role, request.started, session.name, conversation.id if conversation else "",
            request.origin, target, duration_s=now - request.started, status=reply.status,
            usage=usage, detail=request.no_probe if role is Role.NOT_INSPECTED else "",
        )  # fmt: skip
        if usage and terms.price:
            call.cost = terms.price.bill(usage).total
        record = RecordRequest(call)
        self._commands.append(record)
        if reply.failure:
            call.outcome = Outcome.ERROR
            self.schedule.obey(reply.failure, call, now)
        else:
            self.schedule.note_success(call, now)
            if request.compacts and not reply.cut_short:
                self._on_signal(session, Signal.COMPACTED, request.origin.subagent, now)
        if conversation and hold:
            hold.finished = now
            hold.wants_tool = reply.wants_tool
            hold.pause_kind = _pause_kind(event)
            if reply.failure:
                self.tracker.roll_back(conversation, hold)
                conversation.hold.wants_tool = False
            else:
                replaced, hold.replaced = hold.replaced, None
                self._judge_request(record, conversation, hold, before, terms)
                self._note_answered(conversation, hold)
                if replaced:
                    kept = hold.outline.share_kept(replaced.outline)
                    self._learn(self._watch.end(conversation, replaced, hold.started, kept), now)
            self._watch.watch(conversation)
            conversation.tally.add(call)
            self.schedule.review(conversation, now)
        session.tally.add(call)

    def _judge_request(
        self,
        record: RecordRequest,
        conversation: Conversation,
        hold: Hold,
        before: Hold | None,
        terms: Terms,
    ) -> None:
        call, usage = record.call, record.call.usage
        smallest = max(self.settings.token, terms.target.rules.minimum)
        if before:
            call.gap_s = hold.started - before.started
        if usage:
            hold.count(usage)
        if usage and usage.cached is not None and before is None:
            judge_first(call, usage, terms, smallest)
        elif usage and usage.cached is not None and before:
            record.change, survival = judge_return(call, usage, hold, before, terms, smallest)
            record.predecessor, record.capture = before.capture, hold.capture
            self._observe(survival, terms, call.started)
        if before and (call.saved or call.unverified):
            before.renewals = 0  # A pause is rescued once, however many requests continue it.
        if call.cause:
            tool = record.change and record.change.tool_name
            where = f"{call.detail} ({tool})" if tool else call.detail
            conversation.last_miss = f"{call.cause}: {where}" if where else call.cause

    def _note_answered(self, conversation: Conversation, hold: Hold) -> None:
        if conversation.hold is not hold:
            return
        if conversation.role is Role.MAIN:
            self.tracker.release_other_routes(conversation)
        elif hold.pause_kind is PauseKind.USER:
            if not hold.origin.subagent:
                conversation.session.last_guess = hold.outline
            self.schedule.forget(conversation)

    def _send_probe(self, conversation: Conversation, plan: Plan | None, now: float) -> None:
        hold, id_ = conversation.hold, next(self._probe_ids)
        assert hold.capture is not None  # The guardrails have seen to that.
        call = Call(
            Role.PROBE, now, conversation.session.name, conversation.id, hold.origin, hold.target,
            cost=guardrails.reservation(self.schedule.terms(hold.target), hold), estimated=True,
            gap_s=now - hold.started, age_s=now - hold.last_use, reusable=hold.cacheable,
        )  # fmt: skip
        conversation.probing = True
        self._probes[id_] = _Probe(conversation, hold, call, plan)
        self._commands.append(SendProbe(id_, hold.capture, call))

    def _finish_probe(self, probe: _Probe, event: events.ProbeFinished, now: float) -> None:
        conversation, hold, reserved, plan = probe
        conversation.probing = False
        situation = self.schedule.situation(conversation, now, hold)
        call = replace(reserved, duration_s=now - reserved.started, status=event.reply.status)
        survival = settle(call, event, hold, situation.terms)
        self._commands.append(SettleProbe(event.id, call))
        conversation.tally.add(call)
        conversation.session.tally.add(call)

        verdict = Verdict()
        if plan and call.outcome in (Outcome.HIT, Outcome.MISS):
            hit = call.outcome is Outcome.HIT
            verdict = self.schedule.mode.judge(situation, hold, plan, hit=hit)
        self._observe(survival, situation.terms, now)
        self._learn(verdict.lessons, now)
        hold.misses += verdict.counts_as_miss
        if event.reply.failure:
            self.schedule.obey(event.reply.failure, call, now)
        if reason := guardrails.pause_after(hold, event.reply.failure, self.settings):
            hold.tripped = reason
        self.schedule.review(conversation, now)

    def _observe(self, survival: Survival | None, terms: Terms, now: float) -> None:
        if survival and terms.belief.informative(survival.age_s, survival.hit):
            self._learn([survival], now)

    def _learn(self, lessons: list[Lesson], now: float) -> None:
        if lessons:
            self.schedule.learn(lessons, now)
            self._commands += map(Remember, lessons)

    def _on_signal(self, session: Session, signal: Signal, subagent: str, now: float) -> None:
        conversations = list(session.conversations.values())
        if signal is Signal.SUBAGENT_ENDED:
            for conversation in conversations:
                if subagent and conversation.hold.origin.subagent == subagent:
                    self.schedule.forget(conversation)
        if subagent or signal is Signal.SUBAGENT_ENDED:
            return  # A subagent's turns and compactions are not those of the session.
        session.compacting = signal is Signal.COMPACTING
        session.ended = signal is Signal.EXITED
        if signal in (Signal.TURN_STARTED, Signal.SETTLED):
            session.turn_running = signal is Signal.TURN_STARTED
        for conversation in conversations:
            if signal is Signal.EXITED:
                self._end_hold(conversation, "the session ended", now)
            elif signal is Signal.COMPACTED and conversation.role is Role.MAIN:
                self._end_hold(conversation, "the history was compacted", now)
            self.schedule.review(conversation, now)

    def _end_hold(self, conversation: Conversation, because: str, now: float) -> None:
        self.tracker.release(conversation, because)
        self._learn(self._watch.end(conversation, conversation.hold, now), now)

    def _probe_now(self, session: Session, now: float) -> None:
        newest = max(
            session.conversations.values(),
            key=lambda c: (c.role is Role.MAIN, c.hold.started),
            default=None,
        )
        if newest is None:
            self._commands.append(Decline(Reason(Why.RELEASED, "no request is held yet")))
        elif reason := self.schedule.objection(newest, now):
            self._commands.append(Decline(reason))
        else:
            self._send_probe(newest, None, now)

    def _resume(self, session: Session, now: float) -> None:
        for conversation in list(session.conversations.values()):
            hold = conversation.hold
            hold.tripped = hold.failed_at = None
            hold.misses = hold.errors = 0
            self.schedule.review(conversation, now)

    def _reset(self, session: Session, now: float) -> None:
        session.tally = Tally()
        for conversation in session.conversations.values():
            conversation.tally = Tally()
        self.schedule.lift(list(session.conversations.values()), (Why.CAP,), now)


def _pause_kind(event: RequestFinished) -> PauseKind:
    if event.reply.wants_tool:
        return PauseKind.TOOL
    return PauseKind.USER if event.ending_known else PauseKind.UNKNOWN
