"""One probe, from the order to send it until its bill is settled."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from keepwarm.engine import outcomes, protocol
from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.conversations import (
    Conversation,
    IdlePeriod,
)
from keepwarm.engine.policy import breaker, guardrails
from keepwarm.engine.policy.mode import PlanningContext, ProbeVerdict
from keepwarm.engine.protocol import (
    Command,
    SendProbe,
    SettleProbe,
)
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.tracker import Tracker
from keepwarm.learning.lessons import FallbackWorks, Lesson
from keepwarm.money import Money
from keepwarm.wire.failure import Trouble

_WAIT_FOR_OTHERS_S = 0.25


class _Probe(NamedTuple):
    conversation: Conversation
    period: IdlePeriod
    call: Call
    plan: Plan | None
    """None for a probe that the user asked for."""
    plain: bool


class Probes:
    def __init__(self, schedule: Schedule, tracker: Tracker, commands: list[Command]) -> None:
        """What the driver must do is added to `commands`."""
        self._schedule, self._accounting, self._tracker = schedule, schedule.accounting, tracker
        self._commands = commands
        self._in_flight: dict[int, _Probe] = {}
        self._ids = count(1)

    def __len__(self) -> int:
        return len(self._in_flight)

    def still_wanted(self, id_: int, now: float) -> bool:
        conversation, period, _, plan, _ = self._in_flight[id_]
        allowed = self._schedule.context(conversation, now).enabled and not self._schedule.stopping
        is_current = conversation.period is period and period.released is None
        return allowed and is_current and (plan is None or now < plan.deadline)

    def send(self, conversation: Conversation, plan: Plan | None, now: float) -> None:
        period, id_ = conversation.period, next(self._ids)
        assert period.capture is not None  # The guardrails have seen to that.
        profile = self._schedule.profile(period.target, period.billed)
        call = Call(
            Role.PROBE, now, conversation.session.name, conversation.id, period.origin,
            period.target,
            cost=guardrails.reservation(profile, period), estimated=True,
            price_assumed=bool(profile.price and profile.price.assumed),
            extra=guardrails.miss_surcharge(profile, period),
            stated_s=self._schedule.settings.route(period.target.route).lifetime_s,
            gap_s=now - period.started, age_s=now - period.last_use, reusable=period.cacheable,
        )  # fmt: skip
        conversation.probing = True
        plain = period.tries_fallback or profile.known.needs_fallback
        plain = plain and period.capture.has_fallback
        self._in_flight[id_] = _Probe(conversation, period, call, plan, plain)
        self._commands.append(SendProbe(id_, period.capture, call, plain))

    def withhold(self, id_: int, reason: Reason | None, now: float) -> None:
        probe = self._in_flight.pop(id_)
        probe.conversation.probing = False
        if reason and reason.why is Why.PROBING:
            probe.period.not_before = now + _WAIT_FOR_OTHERS_S
        elif reason:
            probe.period.tripped = reason
        self._schedule.review(probe.conversation, now)

    def finish(self, event: protocol.ProbeFinished, now: float) -> None:
        conversation, period, reserved, plan, plain = self._in_flight.pop(event.id)
        conversation.probing = False
        context = self._schedule.context(conversation, now, period)
        failure = event.reply.failure
        call = replace(
            reserved, duration_s=now - reserved.started, status=event.reply.status, extra=0
        )
        self._settle(call, event, period, context)
        self._commands.append(SettleProbe(event.id, call))
        conversation.tally.add(call)
        conversation.session.tally.add(call)

        refused = failure and failure.trouble is Trouble.BAD_REQUEST
        if refused and not plain and period.capture and period.capture.has_fallback:
            period.tries_fallback, period.failed_at = True, None
            period.errors -= 1
        elif plain and not failure and not context.profile.known.needs_fallback:
            self._learn([FallbackWorks(period.target.cache)], now)
        verdict = ProbeVerdict()
        if plan and call.outcome in (Outcome.HIT, Outcome.MISS):
            hit = call.outcome is Outcome.HIT
            verdict = self._schedule.judge_of(plan).judge(context, period, plan, hit=hit)
        self._learn(verdict.lessons, now)
        period.misses += verdict.counts_as_miss
        if event.reply.failure:
            self._schedule.obey(event.reply.failure, call, now)
        if reason := guardrails.pause_after(period, event.reply.failure, self._schedule.settings):
            period.tripped = reason
        self._schedule.review(conversation, now)

    def _settle(
        self,
        call: Call,
        event: protocol.ProbeFinished,
        period: IdlePeriod,
        context: PlanningContext,
    ) -> None:
        profile, last_use, was_sure = context.profile, period.last_use, period.age_is_sure
        arrival = self._accounting.arrival(period.view, call.started)
        stop = breaker.REPEATED if outcomes.is_repeat(event.reply, period) else None
        prize, lessons = context.prize, []
        if usage := outcomes.judge_probe(call, event, period, profile):
            self._commands += self._accounting.note_probe(period, profile, call)
            lessons += outcomes.cost_lesson(call, period, profile)
            if was_sure:
                anyway = self._accounting.read_anyway(arrival, last_use, profile, usage.prompt)
                age_s, read = call.started - last_use, usage.cached or 0
                lessons += outcomes.lifetime_lesson(profile, age_s, read, period.cacheable, anyway)
        if call.usage and call.usage.did_paid_work:
            stop = breaker.PAID_WORK
        self._learn(lessons, context.now)
        if self._schedule.settings.breaker:
            self._learn(breaker.net_changed(call, -(call.cost or 0), prize), context.now)
            prizes = self._open_prizes(call, context.now)
            if stop := stop or self._schedule.breaker.losing(call, prizes):
                self._learn([breaker.paused(call.target.cache, context.payer, stop)], context.now)

    def _open_prizes(self, call: Call, now: float) -> Iterator[Money]:
        for conversation in self._tracker.conversations.values():
            period = conversation.period
            if period.renewals and not period.released and period.target.cache == call.target.cache:
                context = self._schedule.context(conversation, now)
                if now <= period.last_use + context.profile.lifetime_s:
                    yield context.prize

    def _learn(self, lessons: list[Lesson], now: float) -> None:
        self._commands += self._schedule.learn_and_store(lessons, now)
