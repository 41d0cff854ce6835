"""Which conversation is probed when: the policy's decisions, kept to time."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Call, Origin, Role, Target
from keepwarm.engine.conversations import Conversation, Move, Phase, SeenRequest, Session
from keepwarm.engine.policy import guardrails, rebuilt
from keepwarm.engine.policy.decide import MODES, decide, decide_again_at, pause, quiet_until
from keepwarm.engine.policy.hold import Held, HoldQuote, quote
from keepwarm.engine.policy.mode import Mode, PlanningContext
from keepwarm.engine.protocol import ForgetCredential, Remember
from keepwarm.engine.reasons import DONE, EXPIRED, LIMITS, NOTHING_CAPTURED, Plan, Reason, Why
from keepwarm.engine.state import State
from keepwarm.engine.timers import Departures, Timers
from keepwarm.engine.tracker import release
from keepwarm.learning import lessons as kinds
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money
from keepwarm.wire.failure import Failure

RELEASE_AFTER_S = 3 * 3600.0
"""With no probe planned, a capture is dropped once its entry has been unused for this long."""
LONGEST_HOLD_S = 7 * 86_400
_ASLEEP_AFTER_S = 2.0
_ROUTINE = (
    kinds.EntryUse | kinds.IdleSpan | kinds.ConversationEnded | kinds.NetChanged
    | kinds.WarmOpening | kinds.ProbeBilled
)  # fmt: skip
_LIFTED: dict[Why, dict[str, Any]] = {
    Why.OFF: {"enabled": True},
    Why.CAP: {"cap": 0},
    Why.DAILYCAP: {"dailycap": 0},
}


class _Wait(NamedTuple):
    asked: float
    until: float


class Schedule:
    def __init__(self, state: State) -> None:
        self._state, self._tracker = state, state.tracker
        self._modes: dict[str, Mode] = {name: mode() for name, mode in MODES.items()}
        self._reviews = Timers()
        self._departures = Departures()
        self._waits: dict[tuple[str, str], _Wait] = {}

    @property
    def wakeup_at(self) -> float:
        return min(self._reviews.earliest, self._departures.next_at)

    @property
    def mode(self) -> Mode:
        return self._modes[self._state.settings.mode]

    def context(self, conversation: Conversation, now: float) -> PlanningContext:
        state, period, request = self._state, conversation.period, conversation.request
        target = request.prompt.target
        wait = self._waits.get(_account_of(target, request.origin))
        return PlanningContext(
            conversation, period, request, state.profile_of(conversation),
            state.clock(period, now), now,
            state.logins_expire.get(target.route, request.token_expires),
            self._tracker.return_chance(conversation),
            wait.until if wait else period.started, state.ledger_fault, state.stopping,
        )  # fmt: skip

    def forecast(self, context: PlanningContext) -> Plan | Reason:
        """Returns what `decide` does, but the last decision in place of a plan with no timer."""
        decision, conversation = decide(self.mode, context), context.conversation
        id_, last = conversation.id, conversation.decision
        if isinstance(decision, Reason) or last is None or id_ in self._departures:
            return decision
        return decision if self._reviews.at(id_) <= max(decision.at, context.now) else last

    def quote_hold(
        self, session: Session, duration_s: float, now: float, spent_today: Money | None
    ) -> HoldQuote:
        contexts, objection = [], NOTHING_CAPTURED
        for conversation in session.holdable:
            context = _under(self.context(conversation, now), planprobes=True)
            if reason := self._objection_to_a_hold(context):
                objection = reason
            else:
                contexts.append(context)
        if not contexts:
            return HoldQuote(objection)
        found = quote(contexts, duration_s, spent_today)
        is_agreed = self._state.settings.planprobes or not rebuilt.is_on_a_login(session)
        return found if is_agreed else replace(found, objection=rebuilt.NEEDS_CONSENT)

    def _objection_to_a_hold(
        self, context: PlanningContext, lifted: Why | None = None
    ) -> Reason | None:
        reason = guardrails.forbidden(context, held=True)
        if reason is None or reason is DONE or reason.why is Why.PROBING:
            reason = context.period.paused
        if reason is None or reason.why is lifted:
            reason = pause(self.mode, context, held=True)
        is_late = context.now >= Held().next_probe(context).deadline
        return reason or (EXPIRED if is_late or not context.request.has_credential else None)

    def _holdable_s(self, context: PlanningContext, stopped_by: Why) -> float:
        """Returns the longest hold of this whole period that pays, once the user allows it."""
        context = _under(context, planprobes=True, **_LIFTED.get(stopped_by, {}))
        if self._objection_to_a_hold(context, stopped_by if stopped_by in LIMITS else None):
            return 0
        # Of the day's spending, only the ledger knows more than that it is at least nothing.
        found, now = quote([context], LONGEST_HOLD_S, spent_today=0), context.now
        # One probe less than would break even, so that something is saved.
        pays_for_s = now + found.pays_for_s - context.last_use - context.profile.lifetime_s
        return min(pays_for_s, now + found.lasts_s - context.period.started)

    def objection(self, conversation: Conversation, now: float) -> Reason | None:
        """Returns why a probe that the user asks for cannot leave. It passes pauses, not caps."""
        context = self.context(conversation, now)
        if reason := guardrails.forbidden(context, held=context.is_held):
            return reason
        if not context.request.has_credential:
            return EXPIRED
        if reason := rebuilt.objection(context, held=context.is_held):
            return reason
        if context.period.finished is None:
            return Reason(Why.TURN_RUNNING, "a request is in flight")
        if (wait_s := context.retry_at - now) > 0:
            return Reason(Why.RETRY_AFTER, f"the provider asks to wait {format_duration(wait_s)}")
        return None

    def review(self, conversation: Conversation, now: float) -> Plan | Reason | None:
        """Sets its next timer. Returns the decision, or None if it is too soon to need one."""
        request, conversation.decision = conversation.request, None
        if request.capture is None:
            return None
        soonest = quiet_until(self.mode, conversation.period, self._state.profile_of(conversation))
        if conversation.session.held_until <= now < soonest:
            self._reviews.arm(conversation.id, soonest)
            return None
        context = self.context(conversation, now)
        self._act_on(decide(self.mode, context), context)
        return conversation.decision

    def review_all(self, now: float, session: Session | None = None) -> None:
        for conversation in list((session or self._tracker).conversations.values()):
            self.review(conversation, now)

    def due(self, now: float) -> Iterator[tuple[Conversation, Plan]]:
        """Yields the probes that leave now. Each is decided afresh at the last moment."""
        decided = {}
        while self._reviews.earliest <= now:
            at, id_ = self._reviews.pop()
            if conversation := self._tracker.conversations.get(id_):
                conversation.period.overslept |= now - at > _ASLEEP_AFTER_S
                decided[id_] = self.review(conversation, now)
        while self._departures.next_at <= now:
            if conversation := self._tracker.conversations.get(self._departures.pop()):
                context = self.context(conversation, now)
                decision = decided.get(conversation.id) or decide(self.mode, context)
                if isinstance(decision, Plan) and decision.at <= now:
                    yield conversation, decision
                else:
                    self._act_on(decision, context)

    def obey(self, failure: Failure, call: Call, now: float) -> None:
        """Holds back all of an account's probes for a `Retry-After`, since the limit is shared."""
        if failure.retry_after_s:
            self._waits = {key: wait for key, wait in self._waits.items() if wait.until > now}
            account, until = _account_of(call.target, call.origin), now + failure.retry_after_s
            earlier = self._waits.get(account)
            self._waits[account] = _Wait(now, max(until, earlier.until) if earlier else until)

    def note_success(self, call: Call, now: float) -> None:
        """Ends a `Retry-After` once a real request that left after it has succeeded."""
        wait = self._waits.get(account := _account_of(call.target, call.origin))
        if wait and wait.asked < call.started and now < wait.until:
            del self._waits[account]
            self.review_all(now)

    def learn(self, lessons: list[Lesson], now: float, *, is_news: bool = True) -> None:
        for lesson in lessons:
            self._state.knowledge.learn(lesson)
        if is_news:
            self._state.commands += map(Remember, lessons)
        # One more such lesson changes little, and every plan is checked when it is due.
        if not all(isinstance(lesson, _ROUTINE) for lesson in lessons):
            self.review_all(now)

    def shed(self, excess: int, now: float) -> None:
        """Release captures until this many bytes are free, the least valuable first."""
        horizon_s = self._state.settings.idle_limit_s or RELEASE_AFTER_S

        def value(conversation: Conversation) -> tuple[bool, bool, float]:
            period, request = conversation.period, conversation.request
            premium = self._state.profile(request.prompt.target).premium(request.tokens)
            idle_s, size = now - period.started, request.prompt.prefixes.size
            stopped = period.phase is not Phase.OPEN or idle_s > horizon_s
            is_held = conversation.session.held_until > now
            return is_held, not stopped, request.cacheable * premium / (size * (60 + idle_s))

        for conversation in sorted(self._tracker.conversations.values(), key=value):
            if excess > 0 and (capture := conversation.request.capture):
                excess -= capture.size
                release(conversation, "the memory limit was reached")

    def _act_on(self, decision: Plan | Reason, context: PlanningContext) -> None:
        conversation, now = context.conversation, context.now
        conversation.decision, period = decision, context.period
        if isinstance(decision, Plan) or decision.why is Why.PROBING:
            period.stopped_by, period.holdable_s = "", 0
        elif not period.stopped_by or (now < context.expires and decision.why is not Why.EXPIRED):
            period.stopped_by = why = DONE.why if period.phase is Phase.DONE else decision.why
            if conversation.role is Role.MAIN:
                period.holdable_s = self._holdable_s(context, why)
        if isinstance(decision, Plan) and decision.at <= now:
            leave_by = min(decision.at + decision.margin_s / 2, decision.deadline)
            self._departures.join(conversation.id, leave_by, now)
        elif context.request.capture is None:
            return
        elif (again := decide_again_at(self.mode, decision, context)) < math.inf:
            self._reviews.arm(conversation.id, again)
        elif decision is DONE:
            period.move(Move.RELEASE, EXPIRED)
        elif now < (deadline := Held().next_probe(context).deadline):  # A hold could yet be given.
            self._reviews.arm(conversation.id, deadline)
        elif conversation.probing:
            return
        elif now < context.last_use + RELEASE_AFTER_S:
            self._forget_credential(context.request)
            self._reviews.arm(conversation.id, context.last_use + RELEASE_AFTER_S)
        else:
            period.move(Move.RELEASE, EXPIRED)

    def _forget_credential(self, request: SeenRequest) -> None:
        if request.capture and request.has_credential and not request.capture.is_rebuilt:
            request.has_credential = False
            self._state.commands.append(ForgetCredential(request.capture))


def _under(context: PlanningContext, **changes: Any) -> PlanningContext:
    """Returns it as it would be under other settings."""
    settings = replace(context.settings, **changes)
    return context._replace(profile=replace(context.profile, settings=settings))


def _account_of(target: Target, origin: Origin) -> tuple[str, str]:
    return target.cache.upstream, origin.account
