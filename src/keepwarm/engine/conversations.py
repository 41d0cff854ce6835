"""What the engine keeps: sessions, their conversations, and each one's idle period."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.protocol import Origin, Replayable, Target
from keepwarm.engine.reasons import Reason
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
    capture: Replayable | None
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
    """How much of the idle period has been learned from; None once it is over."""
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


class Placement(NamedTuple):
    role: Role
    session: Session
    conversation: Conversation | None = None
    period: IdlePeriod | None = None
    predecessor: IdlePeriod | None = None
    """What the request most plausibly continues, perhaps in another conversation."""
