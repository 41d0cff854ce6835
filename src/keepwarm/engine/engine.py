"""The engine's face: the events that change its state, and the questions that do not."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from keepwarm.engine import protocol, waits
from keepwarm.engine.ancestry import last_turn
from keepwarm.engine.cache import ProviderCache
from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, Move, Session
from keepwarm.engine.policy import breaker, guardrails, rebuilt
from keepwarm.engine.policy.hold import HoldQuote
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.probes import Probes
from keepwarm.engine.protocol import Command, Decline, Event, Signal
from keepwarm.engine.reasons import DONE, NOTHING_CAPTURED, Plan, Reason, Why
from keepwarm.engine.requests import Requests
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.settings import Settings
from keepwarm.engine.sketches import Sketch
from keepwarm.engine.state import State
from keepwarm.engine.tracker import Tracker, release
from keepwarm.engine.watch import IdleWatch
from keepwarm.money import Money

_ENDINGS = {
    Signal.COMPACTED: "the history was compacted",
    Signal.CLEARED: "the conversation was cleared",
    Signal.MODEL_CHANGED: "the model was changed",
    Signal.EXITED: "the session ended",
}


class Outlook(NamedTuple):
    """What will become of a conversation if nothing more is heard of it."""

    context: PlanningContext
    decision: Plan | Reason
    warm_until: float


class Engine:
    """`name` begins each conversation's id, and so must differ between processes."""

    def __init__(self, settings: Settings, name: str = "c") -> None:
        cache = ProviderCache()
        self._tracker = Tracker(name, cache)
        self._state = State(settings, self._tracker, cache)
        self._schedule = Schedule(self._state)
        self._watch = IdleWatch(self._tracker.conversations, self._state.profile_of)
        self._requests = Requests(self._state, self._schedule, self._watch)
        self._probes = Probes(self._state, self._schedule)

    @property
    def settings(self) -> Settings:
        return self._state.settings

    @property
    def sessions(self) -> Mapping[str, Session]:
        """The sessions by name, those that have ended included."""
        return self._tracker.sessions

    @property
    def wakeup_at(self) -> float:
        """When to send the next `Wakeup`; infinity if nothing is pending."""
        return min(self._schedule.wakeup_at, self._watch.wakeup_at)

    @property
    def captures(self) -> int:
        """How many requests are kept in memory."""
        return sum(c.request.capture is not None for c in self._tracker.conversations.values())

    @property
    def live_entries_dropped(self) -> int:
        """How many live entries the full cache model has dropped, each perhaps a lost credit."""
        return self._state.cache.entries.dropped_alive

    @property
    def is_probing(self) -> bool:
        return bool(self._probes.in_flight)

    def outlook(self, conversation: Conversation, now: float) -> Outlook:
        context = self._schedule.context(conversation, now)
        decision = self._schedule.forecast(context)
        if isinstance(decision, Plan):
            return Outlook(context, decision, guardrails.warm_until(decision, context))
        return Outlook(context, decision, context.expires)

    def resumed_turn(self, session: str, now: float) -> tuple[Sketch, float] | None:
        """Returns a session's last turn in another process, and the seconds until it expires."""
        found = self.sessions.get(session)
        entry = last_turn(self._state.cache, session)
        if (found and found.conversations) or not (entry and (sketch := entry.sketch)):
            return None
        left_s = entry.at + entry.lifetime_s - now
        return (sketch, left_s) if sketch.expires and not sketch.compacted else None

    def quote_hold(
        self, session: str, duration_s: float, now: float, spent_today: Money | None = None
    ) -> HoldQuote:
        """Prices a hold. The daily cap counts only if the ledger's `spent_today` is given."""
        found = self.sessions.get(session) or Session(session)
        return self._schedule.quote_hold(found, duration_s, now, spent_today)

    def still_wants(self, probe_id: int, now: float) -> bool:
        """Whether a probe should leave after all, since reserving its price takes a moment."""
        return self._probes.still_wanted(probe_id, now)

    def is_contested(self, request_id: int) -> bool:
        """Whether a request's credit may depend on those that other processes are settling."""
        return self._requests.is_contested(request_id)

    def handle(self, event: Event, now: float) -> list[Command]:  # noqa: C901
        state, schedule, named = self._state, self._schedule, self._tracker.session
        state.commands = []
        match event:
            case protocol.RequestStarted():
                self._requests.start(event, now)
            case protocol.RequestFinished():
                if compacted := self._requests.finish(event, now):
                    self._on_signal(*compacted, Signal.COMPACTED, now, now)
            case protocol.Wakeup():
                schedule.learn(list(self._watch.due(now)), now)
                for conversation, plan in schedule.due(now):
                    self._probes.send(conversation, plan, now)
            case protocol.ProbeFinished():
                self._probes.finish(event, now)
            case protocol.ProbeWithheld(id_, reason):
                self._probes.withhold(id_, reason, now)
            case protocol.Signalled(session, signal, subagent, at):
                self._on_signal(named(session), subagent, signal, now if at is None else at, now)
            case protocol.Background(session, tasks, wakes_at):
                found = named(session)
                found.tasks = {task: found.tasks.get(task, now) for task in tasks}
                found.wakes_at = wakes_at
                schedule.review_all(now, found)
            case protocol.Outdated(session):
                for conversation in list(named(session).conversations.values()):
                    if conversation.role is Role.MAIN:
                        release(conversation, "the settings or the history changed")
            case protocol.PlanUsed(session, percent):
                named(session).plan_used = percent
                if (percent or 0) >= rebuilt.NEARLY_USED_UP:
                    self._end_plan_hold(named(session), rebuilt.PLAN_USED_UP, now)
            case protocol.ProbeNow(session):
                self._probe_now(named(session), now)
            case protocol.Resume(session):
                self._resume(named(session), now)
            case protocol.Spent(session, amount, saved) if session in self.sessions:
                named(session).saved = saved
                self._note_spent(named(session), amount, now)
            case protocol.Hold(session, until):
                self._hold(named(session), until, now)
            case protocol.Done(session):
                self._done(named(session), now)
            case protocol.HoldLost(session):
                named(session).set_hold(ended_by="the proxy was restarted")
            case protocol.Stopping():
                state.stopping = True
            case protocol.SettingsChanged(settings):
                self._follow(settings, now)
            case protocol.Recalled(lessons, entries):
                state.cache.recall(entries, now)
                self._tracker.release_superseded(entries)
                schedule.learn(lessons, now, is_news=False)
            case protocol.LoginChanged(route, expires):
                state.logins_expire[route] = expires
                schedule.review_all(now)
            case protocol.LedgerChanged(fault):
                state.ledger_fault = fault
                schedule.review_all(now)
            case protocol.MemoryShort(excess):
                schedule.shed(excess, now)
        return state.commands

    def _on_signal(
        self, session: Session, subagent: str, signal: Signal, at: float, now: float
    ) -> None:
        conversations = list(session.conversations.values())
        if signal is Signal.SUBAGENT_ENDED:
            for conversation in conversations:
                if subagent and conversation.request.origin.subagent == subagent:
                    conversation.period.is_last = True
        if signal is Signal.COMPACTED:
            cache = self._state.cache
            compacted = cache.note_compaction(last_turn(cache, session.name, subagent))
            self._state.commands.append(protocol.CacheChanged(compacted, []))
        if subagent or signal is Signal.SUBAGENT_ENDED:
            return  # A subagent's turns and compactions are not those of the session.
        _note_signal(session, signal, at, now)
        for conversation in conversations:
            is_over = session.ended or signal is Signal.CLEARED
            if is_over or (signal in _ENDINGS and conversation.role is Role.MAIN):
                release(conversation, _ENDINGS[signal])
                self._schedule.learn(self._watch.end(conversation, conversation.period, now), now)
            self._schedule.review(conversation, now)

    def _hold(self, session: Session, until: float, now: float) -> None:
        session.set_hold(until)
        for conversation in session.conversations.values():
            if waits.is_held(conversation, now):
                conversation.period.move(Move.HOLD)
        self._schedule.review_all(now, session)

    def _done(self, session: Session, now: float) -> None:
        session.set_hold()
        for conversation in session.conversations.values():
            conversation.period.move(Move.DONE, DONE)
        self._schedule.review_all(now, session)

    def _end_plan_hold(self, session: Session, because: str, now: float) -> None:
        if session.held_until > now and rebuilt.is_on_a_login(session):
            session.set_hold(ended_by=because)
            self._schedule.review_all(now, session)

    def _probe_now(self, session: Session, now: float) -> None:
        conversations = session.conversations.values()
        newest = max(
            conversations, key=lambda c: (c.role is Role.MAIN, c.period.started), default=None
        )
        if newest is None:
            self._state.commands.append(Decline(NOTHING_CAPTURED))
        elif reason := self._schedule.objection(newest, now):
            self._state.commands.append(Decline(reason))
        else:
            self._probes.send(newest, None, now)

    def _resume(self, session: Session, now: float) -> None:
        for conversation in list(session.conversations.values()):
            period, context = conversation.period, self._schedule.context(conversation, now)
            period.move(Move.RESUME)
            period.last_probe_failed_at = None
            period.misses = period.errors = 0
            if breaker.objection(context):
                self._schedule.learn([breaker.paused(context, None)], now)
            self._schedule.review(conversation, now)

    def _note_spent(self, session: Session, amount: Money, now: float) -> None:
        before, session.spent = session.spent, amount
        if amount != before:
            self._lift(session.conversations.values(), [Why.CAP] if amount < before else [], now)

    def _follow(self, settings: Settings, now: float) -> None:
        """A hold on a login needs no `on`, so it is ended by each `off`, even a repeated one."""
        before, self._state.settings = self._state.settings, settings
        is_switched = settings.last_switched != before.last_switched
        for name, session in list(self.sessions.items()):
            is_news = is_switched or before.is_enabled(name) or settings.switch(name) is False
            if is_news and not settings.is_enabled(name):
                self._end_plan_hold(session, "probes were turned off", now)
        self._lift(self._tracker.conversations.values(), (Why.CAP, Why.DAILYCAP), now)

    def _lift(
        self, conversations: Collection[Conversation], pauses: Collection[Why], now: float
    ) -> None:
        for conversation in list(conversations):
            if conversation.period.paused and conversation.period.paused.why in pauses:
                conversation.period.move(Move.RESUME)
            self._schedule.review(conversation, now)


def _note_signal(session: Session, signal: Signal, at: float, now: float) -> None:
    """Records what a signal says of the session's turn and of its hold."""
    session.compacting, session.ended = signal is Signal.COMPACTING, signal is Signal.EXITED
    if signal is Signal.SETTLED and session.settled_at is None:
        session.settled_at = at
    elif signal is Signal.TURN_CONTINUED:
        session.settled_at = None
    elif signal is Signal.TURN_STARTED:
        session.announces_prompts, session.settled_at = True, None
        session.set_hold()
    elif signal in (Signal.CLEARED, Signal.EXITED) and session.held_until > now:
        session.set_hold(ended_by=_ENDINGS[signal])
