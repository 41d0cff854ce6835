"""Sessions and their conversations: which request is captured, and each one's idle period."""

import math
from bisect import bisect_right
from collections import OrderedDict, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.protocol import Capture, Origin, RequestStarted, Target
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.shadow import Arrival, CacheView
from keepwarm.learning.idle_times import IdleKind, Pace
from keepwarm.money import Money
from keepwarm.wire.outline import Change, Outline
from keepwarm.wire.usage import Usage


@dataclass(slots=True)
class Tally:
    requests: int = 0
    probes: int = 0
    hits: int = 0
    misses: int = 0
    errors: int = 0
    probe_tokens: int = 0
    spent: Money = 0
    saved: Money = 0
    unverified: Money = 0

    def add(self, call: Call) -> None:
        if call.role is not Role.PROBE:
            self.requests += 1
            self.saved += call.saved
            self.unverified += call.unverified
            return
        self.probes += 1
        self.hits += call.outcome is Outcome.HIT
        self.misses += call.outcome is Outcome.MISS
        self.errors += call.outcome in (Outcome.ERROR, Outcome.UNKNOWN)
        self.probe_tokens += call.usage.prompt if call.usage else 0
        self.spent += call.cost or 0


class Unsettled(NamedTuple):
    """A request that showed no usage. The next one that does will settle its credit."""

    arrival: Arrival
    answered: bool
    billed: bool
    """If it reached the model. An error is not billed, but a reply that was lost is."""


_MOST_UNSETTLED = 4


@dataclass(slots=True, eq=False)
class IdlePeriod:
    """One real request's cache entry, from that request's start until the next one's."""

    origin: Origin
    target: Target
    outline: Outline
    view: CacheView
    capture: Capture | None
    no_probe: str
    started: float
    last_use: float
    """The start of the last call that is known to have read or written the entry."""
    tokens: int
    cacheable: int
    """The part of `tokens` that the provider was asked to cache."""
    billed: Usage | None = None
    """From the first reply that gave counts. Until then `tokens` is an estimate."""
    replies: list[tuple[str, Usage | None]] = field(default_factory=list)
    """The id and counts of the real reply, and of the latest probe's."""
    unsettled: list[Unsettled] = field(default_factory=list)
    finished: float | None = None
    wants_tool: bool = False
    idle_kind: IdleKind = IdleKind.TOOL
    watched_s: float | None = 0.0
    """How much of the pause has been learned from; None once it is over."""
    renewals: int = 0
    misses: int = 0
    errors: int = 0
    failed_at: float | None = None
    not_before: float = -math.inf
    """Its probe waits this long for others in flight, which may leave no room under a cap."""
    tries_fallback: bool = False
    age_is_sure: bool = True
    """False after a call that may or may not have renewed the entry."""
    overslept: bool = False
    tripped: Reason | None = None
    """The guardrail that has paused its probes."""
    released: Reason | None = None
    failed: bool = False
    replaced: "IdlePeriod | None" = None
    """While the request is in flight: the period to go back to if it fails."""

    @property
    def counted(self) -> bool:
        return self.billed is not None

    def count(self, billed: Usage) -> None:
        self.billed, usage = billed, billed.last_pass
        self.tokens = self.cacheable = usage.prompt
        if self.target.rules.markers == "required":  # Nothing past the last marker is cached.
            self.cacheable = (usage.cached or 0) + usage.written or usage.prompt

    def leave_unsettled(self, *requests: Unsettled) -> None:
        self.unsettled = [*self.unsettled, *requests][-_MOST_UNSETTLED:]

    def release(self, reason: Reason) -> None:
        self.capture = None
        self.released = self.released or reason
        if self.replaced:
            self.replaced.release(reason)


@dataclass(slots=True, eq=False)
class Session:
    name: str
    agent: str = ""
    project: str = ""
    enabled: bool | None = None
    """Its own switch, which overrules the settings."""
    held_until: float = -math.inf
    conversations: "dict[str, Conversation]" = field(default_factory=dict)
    mains: "dict[str, Conversation]" = field(default_factory=dict)
    """By account, in a session that the agent named."""
    tally: Tally = field(default_factory=Tally)
    turn_running: bool | None = None
    """None until the agent signals its turns."""
    compacting: bool = False
    uses_tools: bool = False
    last_guess: Outline | None = None
    """The last request of what was taken for a subagent, though no header said so."""
    ended: bool = False

    @property
    def holdable(self) -> "list[Conversation]":
        """What a hold keeps warm. A subagent's conversation is over before the user is back."""
        mains = [c for c in self.conversations.values() if c.role is Role.MAIN]
        return [c for c in mains if not c.period.released] or mains

    @property
    def last_used(self) -> float:
        return max((c.period.started for c in self.conversations.values()), default=0.0)


@dataclass(slots=True, eq=False)
class Conversation:
    id: str
    session: Session
    role: Role
    period: IdlePeriod
    tally: Tally = field(default_factory=Tally)
    probing: bool = False
    last_miss: str = ""
    costly_miss: Call | None = None
    paces: defaultdict[IdleKind, Pace] = field(default_factory=lambda: defaultdict(Pace))

    def note_outcome(self, call: Call, change: Change | None) -> None:
        if call.cause:
            tool = change and change.tool_name
            where = f"{call.detail} ({tool})" if tool else call.detail
            self.last_miss = f"{call.cause}: {where}" if where else call.cause
            self.costly_miss = call if call.extra else None

    @property
    def is_one_request(self) -> bool:
        return self.tally.requests <= 1 and self.period.replaced is None

    @property
    def turn_running(self) -> bool:
        if self.period.finished is None:
            return True
        signalled = self.session.turn_running
        if signalled is None or self.role is Role.SUBAGENT:
            return self.period.wants_tool
        return signalled


MOST_RELEASED = 2000
"""A released conversation keeps its hashes, so that a late return can still be explained."""
MOST_EMPTY_SESSIONS = 1000
_WAITS_FOR_SUBAGENTS_S = 3600


_MOST_SOURCES = 1000
_SOURCE_PRIOR, _SOURCE_MEMORY = 5.0, 0.99


@dataclass(slots=True)
class _Source:
    """A program on one account: how many conversations it opened, and how many it continued."""

    opened: float = 0.0
    continued: float = 0.0


class Placement(NamedTuple):
    role: Role
    session: Session
    conversation: Conversation | None = None
    period: IdlePeriod | None = None
    predecessor: IdlePeriod | None = None
    """What the request most plausibly continues, perhaps in another conversation."""


class Tracker:
    def __init__(self, name: str) -> None:
        self.sessions: dict[str, Session] = {}
        self.conversations: dict[str, Conversation] = {}
        self._ids = (f"{name}-{number}" for number in count(1))
        self._unplaced = Session(name)
        self._by_tip: dict[Hashable, Conversation] = {}
        self._by_stem: dict[Hashable, Conversation] = {}
        self._by_opening: dict[Hashable, Conversation] = {}
        self._sources: OrderedDict[Hashable, _Source] = OrderedDict()
        self._released: OrderedDict[str, Conversation] = OrderedDict()
        self._empty: OrderedDict[str, Session] = OrderedDict()

    def session(self, name: str) -> Session:
        if name not in self.sessions:
            self.sessions[name] = Session(name)
            self._note_empty(self.sessions[name])
        return self.sessions[name]

    def place(self, request: RequestStarted, view: CacheView | None) -> Placement:
        origin, outline = request.origin, request.outline
        session = self.session(origin.session) if origin.session else self._unplaced
        session.agent, session.ended = origin.agent or session.agent, False
        session.project = origin.project or session.project
        if outline is None or view is None:
            return Placement(Role.NOT_INSPECTED if request.no_probe else Role.SIDE, session)
        compaction = session.compacting and not origin.subagent
        if request.aside or compaction or (session.uses_tools and not outline.tools):
            return Placement(Role.SIDE, session)
        if outline.tools and origin.session and not (session.uses_tools or origin.subagent):
            # What came before the first request with tools was a title or a quota check.
            session.uses_tools = True
            for earlier in list(session.conversations.values()):
                self.forget(earlier)

        tokens, started = request.estimated_tokens, request.started
        period = IdlePeriod(
            origin, request.target, outline, view, request.capture, request.no_probe,
            started=started, last_use=started, tokens=tokens, cacheable=tokens,
        )  # fmt: skip
        conversation = self._extended_by(period) or self._diverged_by(period, session)
        if conversation:
            predecessor: IdlePeriod | None = conversation.period
            self._source(period).continued += conversation.is_one_request
            period.replaced = predecessor
            self._recapture(conversation, period)
        else:
            conversation, predecessor = self._open(period, session)
            source = self._source(period)
            source.opened = source.opened * _SOURCE_MEMORY + 1
            source.continued *= _SOURCE_MEMORY
        return Placement(conversation.role, conversation.session, conversation, period, predecessor)

    def return_chance(self, conversation: Conversation) -> float:
        """Against the usual one. A script that asks one question at a time never comes back."""
        if not conversation.is_one_request:
            return 1.0
        source = self._source(conversation.period)
        return min(1.0, (source.continued + _SOURCE_PRIOR + 1) / (source.opened + _SOURCE_PRIOR))

    def roll_back(self, conversation: Conversation, period: IdlePeriod) -> None:
        """A request that failed is no use to replay, so the one before it is captured again."""
        period.failed = True
        if conversation.period is not period or conversation.id not in self.conversations:
            return
        earlier = period.replaced
        while earlier and earlier.failed:
            earlier = earlier.replaced
        if earlier:
            self._recapture(conversation, earlier)
        else:
            self.forget(conversation)

    def release(self, conversation: Conversation, because: str) -> None:
        conversation.period.release(Reason(Why.RELEASED, because))
        self._note_if_released(conversation)

    def release_other_routes(self, main: Conversation) -> None:
        """Call this once a request has succeeded, since after a failure the agent may go back."""
        if main.period.origin.named:
            for other in _on_other_routes(main.session, main.period):
                self.release(other, "the agent moved to another provider")

    def forget(self, conversation: Conversation) -> None:
        if self.conversations.pop(conversation.id, None) is None:
            return
        self._unindex(conversation)
        conversation.period.release(Reason(Why.RELEASED, "the conversation is over"))
        session = conversation.session
        del session.conversations[conversation.id]
        if session.mains.get(conversation.period.origin.account) is conversation:
            del session.mains[conversation.period.origin.account]
        if session.conversations:
            return
        if conversation.period.origin.session:
            self._note_empty(session)
        else:
            del self.sessions[session.name]

    def _source(self, period: IdlePeriod) -> _Source:
        key = period.origin.account, period.origin.agent, period.target.cache
        self._sources[key] = source = self._sources.pop(key, None) or _Source()
        if len(self._sources) > _MOST_SOURCES:
            self._sources.popitem(last=False)
        return source

    def _extended_by(self, period: IdlePeriod) -> Conversation | None:
        line = _line_of(period)
        for tip in reversed(period.outline.history):
            if conversation := self._by_tip.get((line, tip)):
                return conversation
        return None

    def _diverged_by(self, period: IdlePeriod, session: Session) -> Conversation | None:
        """The conversation of the same agent, where the session says which that is."""
        origin = period.origin
        if not origin.named:
            return self._revised_by(period)
        if origin.subagent:
            own = (
                c for c in session.conversations.values() if _same_sender(c.period.origin, origin)
            )
            return next(own, None)
        main = session.mains.get(origin.account)
        return None if main and _looks_like_subagent(period, main) else main

    def _revised_by(self, period: IdlePeriod) -> Conversation | None:
        """The conversation that differs only in its last message, which was a passing one.

        Agents add a reminder or ask for a suggestion, and leave it out of their next request.
        """
        line, outline = _line_of(period), period.outline
        stems = list(outline.history[-2:0:-1])
        if len(outline.history) > 1:
            stems.append(_first_block(outline))
        return next(filter(None, (self._by_stem.get((line, stem)) for stem in stems)), None)

    def _open(self, period: IdlePeriod, session: Session) -> tuple[Conversation, IdlePeriod | None]:
        origin, id_ = period.origin, next(self._ids)
        if not origin.session:
            session = self.sessions[id_] = Session(id_, origin.agent, origin.project)
        is_subagent = origin.subagent or origin.account in session.mains
        conversation = Conversation(
            id_, session, Role.SUBAGENT if is_subagent else Role.MAIN, period
        )
        similar = None if is_subagent else self._by_opening.get(_opening_of(period))
        if origin.named and not is_subagent:
            similar = next(iter(_on_other_routes(session, period)), similar)
            session.mains[origin.account] = conversation
        session.conversations[id_] = self.conversations[id_] = conversation
        self._empty.pop(session.name, None)
        self._index(conversation)
        return conversation, similar.period if similar else None

    def _recapture(self, conversation: Conversation, period: IdlePeriod) -> None:
        self._unindex(conversation)
        conversation.period = period
        self._index(conversation)

    def _index(self, conversation: Conversation) -> None:
        period = conversation.period
        self._by_tip[_line_of(period), period.outline.history[-1]] = conversation
        self._by_stem[_stem_of(period)] = conversation
        self._by_opening[_opening_of(period)] = conversation
        self._note_if_released(conversation)

    def _unindex(self, conversation: Conversation) -> None:
        period = conversation.period
        tip = (_line_of(period), period.outline.history[-1])
        keys = tip, _stem_of(period), _opening_of(period)
        for index, key in zip((self._by_tip, self._by_stem, self._by_opening), keys, strict=True):
            if index.get(key) is conversation:
                del index[key]
        self._released.pop(conversation.id, None)

    def _note_if_released(self, conversation: Conversation) -> None:
        if conversation.period.capture is None and conversation.id in self.conversations:
            self._released[conversation.id] = conversation
            if len(self._released) > MOST_RELEASED:
                self.forget(next(iter(self._released.values())))

    def _note_empty(self, session: Session) -> None:
        self._empty[session.name] = session
        if len(self._empty) > MOST_EMPTY_SESSIONS:
            del self.sessions[self._empty.popitem(last=False)[0]]


def _line_of(period: IdlePeriod) -> int:
    """Equal for requests that may extend one another."""
    origin, outline = period.origin, period.outline
    sender = (origin.session, origin.subagent, origin.account, period.target.cache.upstream)
    return hash((sender, outline.model, outline.tools, outline.system))


def _stem_of(period: IdlePeriod) -> Hashable:
    history = period.outline.history
    return _line_of(period), history[-2] if len(history) > 1 else _first_block(period.outline)


def _first_block(outline: Outline) -> int:
    prefixes = outline.prefixes
    ended = prefixes.blocks[prefixes.head - 1] if prefixes.head else 0
    return prefixes.keys[min(bisect_right(prefixes.blocks, ended), len(prefixes.keys) - 1)]


def _opening_of(period: IdlePeriod) -> Hashable:
    return period.origin.session, period.origin.account, period.outline.history[0]


def _on_other_routes(session: Session, period: IdlePeriod) -> list[Conversation]:
    return [c for c in session.mains.values() if c.period.target.route != period.target.route]


def _same_sender(one: Origin, other: Origin) -> bool:
    return (one.subagent, one.account) == (other.subagent, other.account)


def _looks_like_subagent(period: IdlePeriod, main: Conversation) -> bool:
    """Some agents mark subagents with nothing but a fresh history under other instructions."""
    new: Outline = period.outline
    old: Outline = main.period.outline
    guess = main.session.last_guess
    if guess and new.extends(guess) and not main.period.wants_tool:
        return False  # It goes on after its turn has ended, and nobody waits for its result.
    waiting = main.turn_running or period.started - main.period.started < _WAITS_FOR_SUBAGENTS_S
    return (
        waiting
        and main.period.released is None
        and (new.system, new.tools) != (old.system, old.tools)
        and new.history[0] != old.history[0]
        and (bool(old.tools) or new.sizes[-1] < old.sizes[-1])
    )
