"""Which conversation is probed when: the mode's plan, inside the guardrails."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine.accounting import Accounting
from keepwarm.engine.calls import Call, Role
from keepwarm.engine.conversations import Conversation, IdlePeriod, Session
from keepwarm.engine.policy import guardrails
from keepwarm.engine.policy.auto import Auto
from keepwarm.engine.policy.breaker import Breaker
from keepwarm.engine.policy.cadences import Fixed, Smart
from keepwarm.engine.policy.hold import Held, HoldQuote, quote
from keepwarm.engine.policy.mode import Mode, PlanningContext
from keepwarm.engine.profile import CacheProfile, profile_of
from keepwarm.engine.protocol import Command, Remember, Target
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.settings import Settings
from keepwarm.engine.timers import Departures, Timers
from keepwarm.engine.tracker import Tracker
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import (
    ConversationEnded,
    EntryUse,
    IdleSpan,
    Lesson,
    NetChanged,
    ProbeBilled,
    WarmOpening,
)
from keepwarm.money import Money
from keepwarm.wire.failure import Failure
from keepwarm.wire.usage import Usage

RELEASE_AFTER_S = 3 * 3600.0
"""With no probe planned, a capture is dropped once its entry has been unused for this long."""
_ASLEEP_AFTER_S = 2.0
_ROUTINE = (EntryUse, IdleSpan, ConversationEnded, NetChanged, WarmOpening, ProbeBilled)
_STOPPING = Reason(Why.OFF, "keepwarm is stopping")


class _Wait(NamedTuple):
    asked: float
    until: float


class Schedule:
    def __init__(self, settings: Settings, tracker: Tracker) -> None:
        self.settings = settings
        self.knowledge = Knowledge()
        self.accounting = Accounting(self.profile)
        self.breaker = Breaker(self.knowledge)
        self.ledger_fault = ""
        self.stopping = False
        self._held = Held()
        self._tracker = tracker
        self._modes: dict[str, Mode] = {"fixed": Fixed(), "smart": Smart(), "auto": Auto()}
        self._reviews = Timers()
        self._departures = Departures()
        self._logins_expire: dict[str, float | None] = {}
        self._waits: dict[tuple[str, str], _Wait] = {}

    @property
    def mode(self) -> Mode:
        return self._modes[self.settings.mode]

    @property
    def wakeup_at(self) -> float:
        return min(self._reviews.earliest, self._departures.next_at)

    def profile(self, target: Target, billed: Usage | None = None) -> CacheProfile:
        return profile_of(target, self.settings, self.knowledge, billed)

    def context(
        self, conversation: Conversation, now: float, period: IdlePeriod | None = None
    ) -> PlanningContext:
        period = period or conversation.period
        return PlanningContext(
            conversation,
            self.profile(period.target, period.billed),
            self.settings,
            now,
            self._logins_expire.get(period.target.route),
            self.accounting.at_risk,
            self._tracker.return_chance(conversation),
        )

    def decide(self, conversation: Conversation, now: float) -> Plan | Reason:
        context = self.context(conversation, now)
        plan = self._forbidden(context) or conversation.period.tripped or self._plan(context)
        if isinstance(plan, Reason):
            return plan
        return guardrails.bounded(plan, context, self._retry_at(conversation.period))

    def judge_of(self, plan: Plan) -> Mode:
        return self._held if plan.held else self.mode

    def quote_hold(
        self, session: Session, duration_s: float, now: float, spent_today: Money | None
    ) -> HoldQuote:
        contexts, objection = [], Reason(Why.RELEASED, "no request has been captured yet")
        for conversation in session.holdable:
            context = self.context(conversation, now)
            reason = self._forbidden(context) or conversation.period.tripped
            if reason is None or reason.why is Why.PROBING:
                reason = self._pause(context)
            if reason is None and now >= self._held.next_probe(context).deadline:
                reason = Reason(Why.EXPIRED, "the cache has already expired")
            if reason:
                objection = reason
            else:
                contexts.append(context)
        return quote(contexts, duration_s, spent_today) if contexts else HoldQuote(objection)

    def objection(self, conversation: Conversation, now: float) -> Reason | None:
        """Why a probe that the user asks for cannot leave. It passes pauses, but never a cap."""
        if reason := self._forbidden(self.context(conversation, now)):
            return reason
        if conversation.period.finished is None:
            return Reason(Why.TURN_RUNNING, "a request is in flight")
        if (wait_s := self._retry_at(conversation.period) - now) > 0:
            return Reason(Why.RETRY_AFTER, f"the provider asks to wait {format_duration(wait_s)}")
        return None

    def review(self, conversation: Conversation, now: float) -> Plan | Reason | None:
        """Something changed, so look at this conversation again as soon as a probe could be due."""
        period = conversation.period
        if period.capture is None:
            self._reviews.cancel(conversation.id)
            return None
        quiet_until = period.last_use + self.mode.quiet_s(self.profile(period.target))
        if quiet_until > now:
            self._reviews.arm(conversation.id, quiet_until)
            return None
        decision = self.decide(conversation, now)
        self.act_on(decision, conversation, now)
        return decision

    def act_on(self, decision: Plan | Reason, conversation: Conversation, now: float) -> None:
        period = conversation.period
        if isinstance(decision, Plan) and decision.at <= now:
            leave_by = min(decision.at + decision.margin_s / 2, decision.deadline)
            self._departures.join(conversation.id, leave_by, now)
        elif isinstance(decision, Plan):
            self._reviews.arm(conversation.id, decision.at)
        elif period.capture is None:
            return
        elif now < period.last_use + RELEASE_AFTER_S:
            self._reviews.arm(conversation.id, period.last_use + RELEASE_AFTER_S)
        elif not conversation.probing:
            self._tracker.release(conversation, f"unused for {format_duration(RELEASE_AFTER_S)}")

    def due(self, now: float) -> Iterator[tuple[Conversation, Plan]]:
        """The probes that leave now. Each is decided afresh at the last moment."""
        decided = {}
        while self._reviews.earliest <= now:
            at, id_ = self._reviews.pop()
            if conversation := self._tracker.conversations.get(id_):
                conversation.period.overslept |= now - at > _ASLEEP_AFTER_S
                decided[id_] = self.review(conversation, now)
        while self._departures.next_at <= now:
            if conversation := self._tracker.conversations.get(self._departures.pop()):
                decision = decided.get(conversation.id) or self.decide(conversation, now)
                if isinstance(decision, Plan) and decision.at <= now:
                    yield conversation, decision
                else:
                    self.act_on(decision, conversation, now)

    def forget(self, conversation: Conversation) -> None:
        self._tracker.forget(conversation)
        self._reviews.cancel(conversation.id)

    def obey(self, failure: Failure, call: Call, now: float) -> None:
        """A rate limit is the account's, so `Retry-After` holds back all of its probes."""
        if failure.retry_after_s:
            self._waits = {key: wait for key, wait in self._waits.items() if wait.until > now}
            until = max(self._retry_at(call), now + failure.retry_after_s)
            self._waits[_account_of(call)] = _Wait(now, until)

    def note_success(self, call: Call, now: float) -> None:
        """A real request that left after a `Retry-After`, and succeeded, shows that it is over."""
        wait = self._waits.get(_account_of(call))
        if wait and wait.asked < call.started and now < wait.until:
            del self._waits[_account_of(call)]
            self._review_all(now)

    def learn(self, lessons: list[Lesson], now: float) -> None:
        for lesson in lessons:
            self.knowledge.learn(lesson)
        # One more such lesson changes little, and every plan is checked when it is due.
        if not all(isinstance(lesson, _ROUTINE) for lesson in lessons):
            self._review_all(now)

    def learn_and_store(self, lessons: list[Lesson], now: float) -> list[Command]:
        self.learn(lessons, now)
        return list(map(Remember, lessons))

    def change_settings(self, settings: Settings, now: float) -> None:
        if settings.enabled != self.settings.enabled:  # The latest word wins.
            for session in self._tracker.sessions.values():
                session.enabled = None
        self.settings = settings
        self.lift(list(self._tracker.conversations.values()), (Why.CAP, Why.DAILYCAP), now)

    def switch(self, sessions: Collection[Session], enabled: bool | None, now: float) -> None:
        for session in sessions:
            session.enabled = enabled
            for conversation in list(session.conversations.values()):
                self.review(conversation, now)

    def change_login(self, route: str, expires: float | None, now: float) -> None:
        self._logins_expire[route] = expires
        self._review_all(now)

    def change_ledger(self, fault: str, now: float) -> None:
        self.ledger_fault = fault
        self._review_all(now)

    def lift(self, conversations: list[Conversation], pauses: Collection[Why], now: float) -> None:
        for conversation in conversations:
            if conversation.period.tripped and conversation.period.tripped.why in pauses:
                conversation.period.tripped = None
            self.review(conversation, now)

    def shed(self, excess: int, now: float) -> None:
        """Release captures until this many bytes are free, the least valuable first."""
        horizon_s = self.settings.maxidle_s or RELEASE_AFTER_S

        def worth(conversation: Conversation) -> tuple[bool, float]:
            period = conversation.period
            rescue = period.cacheable * self.profile(period.target).premium(period.tokens)
            stopped = period.tripped is not None or now - period.last_use > horizon_s
            return not stopped, rescue / (period.outline.sizes[-1] * (60 + now - period.started))

        captured = [c for c in self._tracker.conversations.values() if c.period.capture]
        for conversation in sorted(captured, key=worth):
            if excess <= 0:
                break
            excess -= conversation.period.capture.size if conversation.period.capture else 0
            self._tracker.release(conversation, "the memory limit was reached")
            self._reviews.cancel(conversation.id)

    def _forbidden(self, context: PlanningContext) -> Reason | None:
        return _STOPPING if self.stopping else guardrails.forbidden(context, self.ledger_fault)

    def _pause(self, context: PlanningContext) -> Reason | None:
        cache = context.profile.target.cache
        return self.breaker.objection(cache, context.payer) or self.mode.pause(context)

    def _plan(self, context: PlanningContext) -> Plan | Reason:
        if pause := self._pause(context):
            return pause
        conversation = context.conversation
        if conversation.role is Role.MAIN and conversation.session.held_until > context.now:
            held = self._held.until(conversation.session.held_until, context)
            if held.probes and conversation.period.finished is not None:
                return held
        return self.mode.plan(context)

    def _retry_at(self, sent: IdlePeriod | Call) -> float:
        wait = self._waits.get(_account_of(sent))
        return wait.until if wait else sent.started

    def _review_all(self, now: float) -> None:
        for conversation in list(self._tracker.conversations.values()):
            self.review(conversation, now)


def _account_of(sent: IdlePeriod | Call) -> tuple[str, str]:
    return sent.target.cache.upstream, sent.origin.account
