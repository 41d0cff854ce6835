"""Runs the policy over a history's idle periods, and teaches it what the engine would have.

A recorded conversation has one entry that nothing else touches, so there are no prompts to compare
and no cache to model. A test holds the outcome equal to the whole engine's.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from keepwarm.engine.cache import Lookup, Prompt
from keepwarm.engine.calls import Call, Origin, Role, Target
from keepwarm.engine.captures import Replayable
from keepwarm.engine.conversations import Conversation, IdlePeriod, Move, SeenRequest, Session
from keepwarm.engine.policy import breaker, guardrails
from keepwarm.engine.policy.decide import MODES, decide, decide_again_at, quiet_until
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Plan
from keepwarm.engine.settings import Settings
from keepwarm.engine.state import EntryClock
from keepwarm.engine.timers import Timers
from keepwarm.engine.watch import IdleWatch
from keepwarm.learning.idle_times import FollowUps, IdleKind
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import CacheId, EntryUse, Lesson
from keepwarm.money import Money
from keepwarm.providers.catalog import Rules
from keepwarm.replay.history import DAY_S, Moment, Turn, moments_by_user
from keepwarm.replay.provider import Cache, Result, TrueEntry
from keepwarm.replay.trace import Recording
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import Prefixes
from keepwarm.wire.usage import Usage

LONGEST_IDLE_S = 30 * DAY_S
"""Probes are counted this far into an idle period."""
LONGEST_ENDLESS_S = 6 * 3600.0
"""Or this far past the last request, for a cadence that no guardrail would ever stop."""
_ROUTE = "replay"
_KINDS = {"tool_use": IdleKind.TOOL, "end_turn": IdleKind.USER, "unknown": IdleKind.UNKNOWN}
_ORIGIN = Origin()
_BILLED = Usage(0, 0, 0)


def replay(
    history: Iterable[tuple[Recording, Cache]], settings: Settings, *, exits: bool = False
) -> Result:
    """Returns what `settings.mode` would have done, with each user learning afresh.

    With `exits`, each agent reports its exit as its last response ends.
    """
    result = Result([TrueEntry(*each, settings.maxoutput) for each in history])
    for moments in moments_by_user(result.entries, settings):
        _User(replace(settings, enabled=True), exits, result).play(moments)
    return result


def target_of(cache: Cache) -> Target:
    rules = Rules(lifetimes={"": cache.stated_s} if cache.stated_s else {})
    return Target(_ROUTE, CacheId(_ROUTE, cache.model), rules, cache.price)


@dataclass
class _Capture(Replayable):
    output_tokens: int


@dataclass(slots=True)
class _Agent:
    """One conversation in play."""

    conversation: Conversation
    profile: CacheProfile
    offset_s: float
    turn: Turn
    last_use: float


class _Alone(PlanningContext):
    """No other request keeps any of its prompt warm."""

    __slots__ = ()

    def miss_tokens(self, at: float = -math.inf) -> int:
        return self.request.cacheable


class _User:
    def __init__(self, settings: Settings, exits: bool, result: Result) -> None:
        self._settings, self._exits, self._result = settings, exits, result
        self._mode, self._capture = MODES[settings.mode](), _Capture(settings.maxoutput)
        self._knowledge = Knowledge()
        self._watches = settings.mode == "auto"  # No other mode asks when users return.
        self._caches: dict[int, tuple[Prompt, CacheProfile]] = {}
        self._follow_ups: defaultdict[CacheId, FollowUps] = defaultdict(FollowUps)
        self._agents: dict[str, _Agent] = {}
        self._idle: dict[str, Conversation] = {}
        """Those in an idle period that matters."""
        self._probed: dict[str, _Agent] = {}
        """Those whose probes may yet be repaid."""
        self._in_flight: dict[Turn, tuple[IdlePeriod, IdlePeriod | None, float, int]] = {}
        self._reviews = Timers()
        self._watch = IdleWatch(self._idle, lambda one: self._agents[one.id].profile)
        self._spent_by_day: Counter[float] = Counter()

    def play(self, moments: list[Moment]) -> None:
        for at, turn, finishes in moments:
            self._wait_until(at)
            (self._finish if finishes else self._start)(turn, at)
        self._wait_until(math.inf)

    def _wait_until(self, until: float) -> None:
        while True:
            review_at, watch_at = self._reviews.earliest, self._watch.wakeup_at
            if review_at >= until and watch_at >= until:
                return
            if watch_at <= review_at:
                self._learn(list(self._watch.due(watch_at)))
            else:
                self._review(self._agents[self._reviews.pop()[1]], review_at)

    def _start(self, turn: Turn, now: float) -> None:
        id_, entry, tokens = turn.conversation, turn.entry, turn.row.prompt_tokens
        prompt, profile = self._cache(entry.cache)
        request = SeenRequest(_ORIGIN, prompt, now, self._capture, tokens, tokens)
        period, agent, before = IdlePeriod(request, now), self._agents.get(id_), None
        if agent is None:
            role = Role.SUBAGENT if entry.recording.subagent else Role.MAIN
            conversation = Conversation(id_, Session(id_), role, period)
            offset_s = now - turn.row.t_start_s
            agent = self._agents[id_] = _Agent(conversation, profile, offset_s, turn, now)
        elif not agent.turn.is_brief:
            before = agent.conversation.period
        if turn.number <= 2:
            self._follow_ups[profile.target.cache].note(turn.number)
        cached = entry.request(turn.row, entry.reads[turn.number - 1])
        self._in_flight[turn] = period, before, now - agent.last_use, cached
        agent.conversation.period, agent.turn, agent.last_use = period, turn, now
        if turn.is_brief:
            self._release(agent)
        else:
            self._idle[id_] = agent.conversation
            self._reviews.arm(id_, now if turn.is_slow else math.inf)

    def _finish(self, turn: Turn, now: float) -> None:
        agent = self._agents[turn.conversation]
        period, before, age_s, cached = self._in_flight.pop(turn)
        conversation = agent.conversation
        period.finished, period.kind = now, _KINDS[turn.row.ended_with]
        period.request.billed = _BILLED
        if before:
            self._returned(agent, turn, before, period.started, age_s, cached)
        if self._exits and turn.is_last:
            conversation.session.ended = True
            self._learn(self._watch.end(conversation, period, now))
            self._release(agent)
        elif conversation.id in self._idle:
            if self._watches:
                self._watch.watch(conversation)
            self._review(agent, now)

    def _returned(
        self, agent: _Agent, turn: Turn, before: IdlePeriod, at: float, age_s: float, cached: int
    ) -> None:
        """Credits what probes saved a request, and learns from it."""
        profile, row, gap_s = agent.profile, turn.row, at - before.started
        previous, is_hit = before.request.tokens, profile.target.rules.is_hit
        readable = min(previous, row.prompt_tokens)
        if age_s < gap_s:
            share = profile.belief.rescued_share(gap_s, age_s) if profile.belief.known else 1
            credit = round(min(cached, readable) * profile.premium(row.prompt_tokens) * share)
            if profile.can_verify(gap_s):
                self._result.ledger_saved += credit
                agent.conversation.session.saved += credit
            else:
                self._result.ledger_unverified += credit
            self._note_net(profile, credit)
        if agent.last_use == at:
            self._probed.pop(agent.conversation.id, None)
        if readable >= profile.smallest and is_hit(row.reusable_tokens, previous):
            is_rescued = cached > turn.entry.reads[turn.number - 1][0]
            self._note_use(profile, age_s, is_rescued or is_hit(cached, readable))
        if self._watches:
            kept = min(1.0, row.reusable_tokens / max(previous, 1))
            self._learn(self._watch.end(agent.conversation, before, at, kept))

    def _review(self, agent: _Agent, now: float) -> None:
        conversation, mode = agent.conversation, self._mode
        again = quiet_until(mode, conversation.period, agent.profile)
        while again <= now:
            context = self._context(agent, now)
            decision = decide(mode, context)
            again = decide_again_at(mode, decision, context)
            if isinstance(decision, Plan) and again <= now:
                is_sent = self._probe(agent, decision, context)
                again = quiet_until(mode, context.period, agent.profile) if is_sent else math.inf
        self._reviews.arm(conversation.id, again)

    def _probe(self, agent: _Agent, plan: Plan, context: PlanningContext) -> bool:
        """Returns whether it was sent."""
        settings, period, now, entry = self._settings, context.period, context.now, agent.turn.entry
        stops = settings.mode == "auto" or settings.idle_limit_s or settings.session_cap
        endless = not stops and agent.turn.is_last
        if now - period.started > (LONGEST_ENDLESS_S if endless else LONGEST_IDLE_S):
            self._result.cut_off += 1
            return False
        today = self._spent_by_day[now // DAY_S]  # The ledger's job, in the proxy.
        if capped := guardrails.over_cap(settings, guardrails.hit_price(context), 0, today):
            period.move(Move.PAUSE, capped)
            return False
        hit = entry.probe(now - agent.offset_s)
        cost = entry.probe_price(hit)
        self._spent_by_day[now // DAY_S] += cost
        context.conversation.session.spent += cost
        period.spent += entry.probe_price()
        self._note_use(agent.profile, now - agent.last_use, hit)
        agent.last_use, period.renewed, period.request.billed = now, now, _BILLED
        self._probed[context.conversation.id] = agent

        self._note_net(agent.profile, -cost, context.miss_cost)
        stop = breaker.losing(context, self._open_bets(agent.profile, now))
        lessons = self._mode.judge(context, plan, hit=hit)
        period.misses = 0 if hit else period.misses + (not lessons)
        if pause := guardrails.pause_after(context, None):
            period.move(Move.PAUSE, pause)
        if news := lessons + ([breaker.paused(context, stop)] if stop else []):
            self._learn(news)
            for id_ in self._idle:
                self._reviews.arm(id_, now)
        return True

    def _open_bets(self, profile: CacheProfile, now: float) -> Iterable[Money]:
        for agent in self._probed.values():
            if agent.profile is profile and now <= agent.last_use + profile.lifetime_s:
                yield self._context(agent, now).miss_cost

    def _context(self, agent: _Agent, now: float) -> PlanningContext:
        conversation, profile = agent.conversation, agent.profile
        period, request = conversation.period, conversation.period.request
        clock = EntryClock(period, agent.last_use, True, Lookup(request.prompt, now, []))
        chance = self._follow_ups[profile.target.cache].chance if agent.turn.number == 1 else 1.0
        return _Alone(
            conversation, period, request, profile, clock, now, None, chance, explains=False
        )

    def _cache(self, cache: Cache) -> tuple[Prompt, CacheProfile]:
        if id(cache) not in self._caches:
            target = target_of(cache)
            prompt = Prompt.of(target, Outline(cache.model, Prefixes.of_messages([0], [1])))
            profile = CacheProfile.of(target, self._settings, self._knowledge)
            self._caches[id(cache)] = prompt, profile
        return self._caches[id(cache)]

    def _release(self, agent: _Agent) -> None:
        if self._idle.pop(agent.conversation.id, None):
            self._reviews.arm(agent.conversation.id, math.inf)
        self._probed.pop(agent.conversation.id, None)

    def _note_use(self, profile: CacheProfile, age_s: float, hit: bool) -> None:
        if profile.belief.informative(age_s):
            self._knowledge.learn(EntryUse(profile.target.cache, age_s, hit))

    def _note_net(self, profile: CacheProfile, net: Money, miss_cost: Money = 0) -> None:
        call = Call(Role.PROBE, 0.0, "", "", _ORIGIN, profile.target)
        self._learn(breaker.net_changed(call, net, miss_cost))

    def _learn(self, lessons: list[Lesson]) -> None:
        for lesson in lessons:
            self._knowledge.learn(lesson)
