"""Sessions, their conversations, and the cache entry that each conversation holds."""

from collections import defaultdict
from dataclasses import dataclass, field

from keepwarm.engine.calls import Call, Outcome, Role
from keepwarm.engine.events import Capture, Origin, Target
from keepwarm.engine.pauses import Pace, PauseKind
from keepwarm.engine.reasons import Reason
from keepwarm.money import Money
from keepwarm.wire.outline import Outline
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


@dataclass(slots=True, eq=False)
class Hold:
    """One real request's cache entry, from that request's start until the next one's."""

    origin: Origin
    target: Target
    outline: Outline
    capture: Capture | None
    no_probe: str
    started: float
    last_use: float
    """The start of the last call that is known to have read or written the entry."""
    tokens: int
    cacheable: int
    """The part of `tokens` that the provider was asked to cache."""
    counted: bool = False
    """A reply gave the token counts; until then they are estimates."""
    finished: float | None = None
    wants_tool: bool = False
    pause_kind: PauseKind = PauseKind.TOOL
    watched_s: float | None = 0.0
    """How much of the pause has been learned from; None once it is over."""
    renewals: int = 0
    misses: int = 0
    errors: int = 0
    failed_at: float | None = None
    age_is_sure: bool = True
    """False after a probe that may or may not have renewed the entry."""
    overslept: bool = False
    tripped: Reason | None = None
    """The guardrail that has paused its probes."""
    released: Reason | None = None
    failed: bool = False
    replaced: "Hold | None" = None
    """While the request is in flight: the hold to go back to if it fails."""

    def count(self, usage: Usage) -> None:
        self.tokens = self.cacheable = usage.prompt
        self.counted = True
        if self.target.rules.markers == "required":  # Nothing past the last marker is cached.
            self.cacheable = (usage.cached or 0) + usage.written or usage.prompt

    def release(self, reason: Reason) -> None:
        self.capture = None
        self.released = self.released or reason
        if self.replaced:
            self.replaced.release(reason)


@dataclass(slots=True, eq=False)
class Session:
    name: str
    agent: str = ""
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


@dataclass(slots=True, eq=False)
class Conversation:
    id: str
    session: Session
    role: Role
    hold: Hold
    tally: Tally = field(default_factory=Tally)
    probing: bool = False
    last_miss: str = ""
    paces: defaultdict[PauseKind, Pace] = field(default_factory=lambda: defaultdict(Pace))

    @property
    def turn_running(self) -> bool:
        if self.hold.finished is None:
            return True
        signalled = self.session.turn_running
        if signalled is None or self.role is Role.SUBAGENT:
            return self.hold.wants_tool
        return signalled
