"""One probe, from the order to send it until its bill is settled."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.conversations import Conversation, Move, Phase, SeenRequest
from keepwarm.engine.outcomes import lifetime_lesson
from keepwarm.engine.policy import breaker, guardrails, rebuilt
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.protocol import CacheChanged, ProbeFinished, SendProbe, SettleProbe
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.schedule import Schedule
from keepwarm.engine.state import State
from keepwarm.learning.lessons import FallbackWorks, Lesson, ProbeBilled
from keepwarm.money import Money
from keepwarm.wire.failure import Failure, Trouble
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage

_WAIT_FOR_OTHERS_S = 0.25
_LOST_REPLIES = (408, 499, 502, 504, 520, 524)
"""Something on the way stopped waiting for the model, which may have done its work even so."""
_LONGEST_ROUND_TRIP_S = 90.0
"""A probe times out well before this, so one that seems slower was in flight during sleep."""
_SURPRISING_COST = 0.1


class _Probe(NamedTuple):
    context: PlanningContext
    """As it left."""
    plan: Plan | None
    """None for a probe that the user asked for."""
    order: SendProbe

    @property
    def is_bet(self) -> bool:
        """Whether the policy chose it. The user's own order is not ours to judge by its gain."""
        return self.plan is not None and not self.plan.held


class Probes:
    def __init__(self, state: State, schedule: Schedule) -> None:
        self._state, self._schedule = state, schedule
        self.in_flight: dict[int, _Probe] = {}
        self._ids = count(1)

    def still_wanted(self, id_: int, now: float) -> bool:
        context, plan, _ = self.in_flight[id_]
        period, current = context.period, self._schedule.context(context.conversation, now)
        if guardrails.switched_off(current) or (plan and now >= plan.deadline):
            return False
        if current.period is not period or period.phase in (Phase.DONE, Phase.RELEASED):
            return False
        objection = rebuilt.objection(current, held=current.is_held)
        return context.request.has_credential and not objection

    def send(self, conversation: Conversation, plan: Plan | None, now: float) -> None:
        context, id_ = self._schedule.context(conversation, now), next(self._ids)
        request, profile = context.request, context.profile
        assert request.capture is not None  # The guardrails have seen to that.
        call = Call(
            Role.PROBE, now, conversation.session.name, conversation.id, request.origin,
            profile.target, cost=guardrails.hit_price(context), estimated=True,
            price_assumed=bool(profile.price and profile.price.assumed),
            user_lifetime_s=profile.user_lifetime_s, gap_s=now - context.period.started,
            age_s=now - context.last_use, reusable=request.cacheable,
        )  # fmt: skip
        conversation.probing = True
        plain = request.capture.has_fallback and (
            request.tries_fallback or profile.known.needs_fallback
        )
        surcharge = guardrails.miss_surcharge(context)
        order = SendProbe(id_, request.capture, call, plain, surcharge, context.is_held)
        self.in_flight[id_] = _Probe(context, plan, order)
        self._state.commands.append(order)

    def withhold(self, id_: int, reason: Reason | None, now: float) -> None:
        context = self.in_flight.pop(id_).context
        context.conversation.probing = False
        if reason and reason.why is Why.WAITING:
            context.period.not_before = now + _WAIT_FOR_OTHERS_S
            context.period.held_up_by = reason.text
        elif reason:
            context.period.move(Move.PAUSE, reason)
        self._schedule.review(context.conversation, now)

    def finish(self, event: ProbeFinished, now: float) -> None:
        probe, failure = self.in_flight.pop(event.id), event.reply.failure
        conversation, period = probe.context.conversation, probe.context.period
        conversation.probing = False
        as_sent = probe.order.call
        call = replace(as_sent, duration_s=now - as_sent.started, status=event.reply.status)
        self._settle(probe, call, event, now)
        self._state.commands.append(SettleProbe(event.id, call))
        conversation.session.spent += call.cost or 0
        period.spent += (as_sent if call.outcome is Outcome.MISS else call).cost or 0
        self._choose_form(probe, failure, now)
        if probe.plan and call.outcome in (Outcome.HIT, Outcome.MISS):
            self._judge_plan(probe.context, probe.plan, now, hit=call.outcome is Outcome.HIT)
        if failure:
            self._schedule.obey(failure, call, now)
        if pause := guardrails.pause_after(probe.context, failure):
            period.move(Move.PAUSE, pause)
        self._schedule.review(conversation, now)

    def _choose_form(self, probe: _Probe, failure: Failure | None, now: float) -> None:
        """A host that refuses the cheapest probe gets the plain one, and that is no error."""
        context, capture = probe.context, probe.context.request.capture
        refused = failure and failure.trouble is Trouble.BAD_REQUEST
        if refused and not probe.order.plain and capture and capture.has_fallback:
            context.request.tries_fallback, context.period.last_probe_failed_at = True, None
            context.period.errors -= 1
        elif probe.order.plain and not failure and not context.profile.known.needs_fallback:
            self._schedule.learn([FallbackWorks(context.profile.target.cache)], now)

    def _judge_plan(self, context: PlanningContext, plan: Plan, now: float, *, hit: bool) -> None:
        """A miss counts toward a pause, unless the mode has changed its pace for it."""
        lessons = [] if plan.held else self._schedule.mode.judge(context, plan, hit=hit)
        self._schedule.learn(lessons, now)
        is_mended = lessons and not context.request.is_rebuilt
        if not (hit or is_mended):
            context.period.misses += 1

    def _settle(self, probe: _Probe, call: Call, event: ProbeFinished, now: float) -> None:
        context, reply, target = probe.context, event.reply, call.target
        call.usage = reply.usage and target.rules.interpret(reply.usage, target.cache.tier)
        stop = breaker.REPEATED if _is_repeat(reply, context.request) else None
        if reply.failure or stop or call.usage is None or call.usage.cached is None:
            self._note_failed(probe, call, event, now)
        else:
            self._schedule.learn(self._note_renewed(probe, call, reply), now)
        if stop:
            call.cost = context.probe_price  # The model never saw it, or else it was a hit.
        elif call.usage and not call.usage.did_paid_work:
            self._schedule.learn(_cost_lesson(call, call.usage, context), now)
        if call.usage and call.usage.did_paid_work:
            stop = breaker.PAID_WORK
        elif call.usage and call.usage.conditions.unknown_tier:
            stop = breaker.UNKNOWN_TIER
        if probe.is_bet:
            lost = breaker.net_changed(call, -(call.cost or 0), context.miss_cost)
            self._schedule.learn(lost, now)
            stop = stop or breaker.losing(context, self._open_bets(call, now))
        if stop:
            self._schedule.learn([breaker.paused(context, stop)], now)

    def _note_failed(self, probe: _Probe, call: Call, event: ProbeFinished, now: float) -> None:
        """A refusal is free. Anything else may have been billed, and so stays at its worst."""
        context, status = probe.context, event.reply.status or 0
        if (status >= 300 and status not in _LOST_REPLIES) or not event.delivered:
            call.cost, call.estimated = 0, False
        else:
            call.cost = (call.cost or 0) * event.attempts + probe.order.miss_surcharge
            if call.usage and (price := context.profile.price):
                call.cost = max(call.cost, price.bill(call.usage).total)
            self._state.cache.note_doubt(context.clock.lookup)
        call.outcome = Outcome.ERROR if event.reply.failure else Outcome.UNKNOWN
        if not (event.reply.failure and event.reply.failure.is_offline):  # As in a dark wake.
            context.period.errors += event.attempts
        context.period.last_probe_failed_at, failure = now, event.reply.failure
        context.period.held_up_by = f"a probe failed ({guardrails.last_fault(failure)})"

    def _note_renewed(self, probe: _Probe, call: Call, reply: Reply) -> list[Lesson]:
        """A miss has written the entry anew, so either way its clock starts again."""
        assert call.usage
        context = probe.context
        period, request, profile = context.period, context.request, context.profile
        profile.bill(call)
        if not request.billed:
            request.count(call.usage)
        request.reply_is_cached |= request.is_rebuilt
        request.replies[1:] = [(reply.id, reply.usage)]
        read, lookup = call.usage.last_pass.cached or 0, context.clock.lookup
        hit = call.target.rules.is_hit(read, request.cacheable)
        call.outcome = Outcome.HIT if hit else Outcome.MISS
        period.note_renewed(call.started, hit=hit)
        if hit and (took_s := call.duration_s or 0.0) < _LONGEST_ROUND_TRIP_S:
            profile.known.round_trip_s = max(took_s, profile.known.round_trip_s / 2)
        counts = read, request.cacheable
        changed = self._state.cache.note_probe(lookup, profile, *counts, call.session, probe.is_bet)
        self._state.commands.append(CacheChanged(changed, []))
        return lifetime_lesson(lookup, context.clock, profile, request.tokens, *counts)

    def _open_bets(self, call: Call, now: float) -> Iterator[Money]:
        """Yields the rescues that may yet come of entries that probes keep warm."""
        for conversation in self._state.tracker.conversations.values():
            request = conversation.request
            if request.capture and request.prompt.target.cache == call.target.cache:
                context = self._schedule.context(conversation, now)
                if context.clock.lookup.probed_by and now <= context.expires:
                    yield context.miss_cost


def _is_repeat(reply: Reply, request: SeenRequest) -> bool:
    """Some servers give every reply one id, so the counts must be the same as well."""
    first, *later = request.replies or [("", None)]
    this = reply.id, reply.usage
    return bool(reply.id and reply.usage) and (
        this == first or (this in later and first[0] != reply.id)
    )


def _cost_lesson(call: Call, usage: Usage, context: PlanningContext) -> list[Lesson]:
    """A host may ignore the output cap, which any reply shows, or charge more than the list."""
    profile, request, expected = context.profile, context.request, context.probe_price
    if not (request.capture and expected) or request.is_rebuilt:
        return []
    if call.outcome is not Outcome.HIT:
        known = profile.known.probe_billed or ProbeBilled(call.target.cache, 0, 1.0)
        is_longer = usage.output > max(known.output_tokens, request.capture.output_tokens)
        return [ProbeBilled(call.target.cache, usage.output, known.multiple)] if is_longer else []
    read = usage.last_pass.cached or 0
    unread = max(0, request.prompt.whole_blocks(request.cacheable) - read)
    cost = (call.cost or 0) - unread * profile.premium(request.tokens)
    if abs(cost - expected) <= _SURPRISING_COST * expected:
        return []
    output = max(usage.output, request.capture.output_tokens)
    listed = profile.listed_probe_price(request.tokens, request.cacheable, output)
    lesson = ProbeBilled(call.target.cache, usage.output, round(max(1.0, cost / max(1, listed)), 2))
    is_news = cost > expected or profile.known.probe_billed not in (None, lesson)
    return [lesson] if is_news else []
