"""What the engine keeps of its users: which request to replay, and what each user is doing.

A session has conversations, and a conversation has one idle period at a time. Each turn begins a
new period in the state OPEN, the only one in which probes are planned. From there:

    state     PAUSE     RESUME  DONE      HOLD    RELEASE
    OPEN      PAUSED    .       DONE      .       RELEASED
    PAUSED    PAUSED    OPEN    RELEASED  .       RELEASED
    DONE      RELEASED  .       .         OPEN    RELEASED
    RELEASED  .         .       .         .       .

A dot means that nothing changes. A guardrail pauses, the user says `resume`, `done` or `hold`, and
a release lets go of the capture. A period that is both paused and done is released, so no state has
to remember two reasons.
"""

import enum
import math
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.engine.cache import Prompt
from keepwarm.engine.calls import Call, Origin, Role
from keepwarm.engine.captures import Replayable
from keepwarm.engine.reasons import DONE, Plan, Reason
from keepwarm.engine.rescues import Unsettled
from keepwarm.engine.sketches import Sketch
from keepwarm.learning.idle_times import IdleKind, Pace
from keepwarm.money import Money
from keepwarm.wire.outline import Outline
from keepwarm.wire.usage import Usage

_MOST_UNSETTLED = 4

Phase = enum.Enum("Phase", "OPEN PAUSED DONE RELEASED")
Move = enum.Enum("Move", "PAUSE RESUME DONE HOLD RELEASE")

_TRANSITIONS = {
    Phase.OPEN: {Move.PAUSE: Phase.PAUSED, Move.DONE: Phase.DONE, Move.RELEASE: Phase.RELEASED},
    Phase.PAUSED: {
        Move.PAUSE: Phase.PAUSED,
        Move.RESUME: Phase.OPEN,
        Move.DONE: Phase.RELEASED,
        Move.RELEASE: Phase.RELEASED,
    },
    Phase.DONE: {Move.PAUSE: Phase.RELEASED, Move.HOLD: Phase.OPEN, Move.RELEASE: Phase.RELEASED},
    Phase.RELEASED: {},
}


@dataclass(slots=True, eq=False)
class SeenRequest:
    """A real request that a probe could replay."""

    origin: Origin
    prompt: Prompt
    started: float
    capture: Replayable | None
    tokens: int
    """An estimate, until the request is `billed`."""
    cacheable: int
    """The part of `tokens` that the provider was asked to cache."""
    no_probe: str = ""
    """Why it has no capture, if it never had one."""
    token_expires: float | None = None
    billed: Usage | None = None
    """The counts of the first reply that gave any."""
    replies: list[tuple[str, Usage | None]] = field(default_factory=list)
    """The id and counts of its own reply, and of its latest probe's."""
    tries_fallback: bool = False
    has_credential: bool = True
    """False once its entry has expired. Its capture then keeps only the text, to explain a miss."""
    reply_is_cached: bool = False
    """A later call has written its reply to the cache."""
    repeated: int = 0
    """How many of its tokens had been sent before."""
    sketch: Sketch | None = None
    """What the cache model remembers of it, once it has succeeded as a turn."""

    @property
    def outline(self) -> Outline:
        return self.prompt.outline

    @property
    def is_rebuilt(self) -> bool:
        return bool(self.capture and self.capture.is_rebuilt)

    @property
    def only_held(self) -> bool:
        return bool(self.capture and self.capture.only_held)

    def count(self, billed: Usage) -> None:
        """Replaces the estimate of its size by a reply's count."""
        if not billed.sizes_prompt:  # The estimate stands, until a probe gives the true count.
            self.tokens = self.cacheable = min(self.tokens, billed.prompt)
            return
        self.billed, usage = billed, billed.last_pass
        self.tokens = self.cacheable = usage.prompt
        if self.prompt.ends_at_marker:  # Nothing past it is cached.
            self.cacheable = (usage.cached or 0) + usage.written or usage.prompt


@dataclass(slots=True, eq=False)
class IdlePeriod:
    """The time from the start of one turn until the next. Side requests do not end it."""

    request: SeenRequest
    started: float
    finished: float | None = None
    """When the turn's reply ended. None while it is in flight."""
    kind: IdleKind = IdleKind.TOOL
    """What its reply asked for. `keepwarm.engine.waits` adds what else is known."""
    is_last: bool = False
    """The agent has said that this subagent has ended, whatever its reply asked for."""
    phase: Phase = Phase.OPEN
    reason: Reason | None = None
    """Why it is not OPEN."""
    replaced: "IdlePeriod | None" = None
    """While its request is in flight: the period to go back to if that fails."""
    watched_s: float | None = 0.0
    """How much of it has been learned from. None once there is no more to learn."""
    renewed: float = -math.inf
    """When its latest answered probe left."""
    misses: int = 0
    errors: int = 0
    """These two count its probes in a row."""
    last_probe_failed_at: float | None = None
    not_before: float = -math.inf
    """Its next probe waits until then for other calls in flight."""
    held_up_by: str = ""
    """What its last probe waited for, or failed with."""
    overslept: bool = False
    spent: Money = 0
    stopped_by: str = ""
    """Why it has no next probe."""
    holdable_s: float = 0.0
    """The longest hold that would have paid, had the user given it as the period began."""

    @property
    def paused(self) -> Reason | None:
        return self.reason if self.phase is Phase.PAUSED else None

    @property
    def is_released(self) -> bool:
        return self.phase is Phase.RELEASED

    def move(self, move: Move, reason: Reason | None = None) -> None:
        """Changes its phase by the table above, and that of a period which it may fall back to."""
        if phase := _TRANSITIONS[self.phase].get(move):
            self.reason = DONE if self.phase is Phase.DONE and move is Move.PAUSE else reason
            self.phase = phase
        if self.phase is Phase.RELEASED:
            self.request.capture = None
        if move in (Move.DONE, Move.HOLD):
            self.watched_s = None  # The user has made the choice, so `auto` learns nothing from it.
        if self.replaced and move is not Move.PAUSE:
            self.replaced.move(move, reason)

    def note_renewed(self, at: float, *, hit: bool) -> None:
        """Records an answered probe, which ends whatever held up those before it."""
        self.renewed = at
        self.errors, self.last_probe_failed_at = 0, None
        self.overslept, self.held_up_by = False, ""
        if hit:
            self.misses = 0


@dataclass(slots=True, eq=False)
class Session:
    """What the spending cap, a hold and the statistics belong to."""

    name: str
    agent: str = ""
    project: str = ""
    started: float | None = None
    conversations: "dict[str, Conversation]" = field(default_factory=dict)
    spent: Money = 0
    """What counts against its cap: the ledger's last word, and the probes that have ended since."""
    saved: Money = 0
    plan_used: float | None = None
    """The percentage of its plan's nearest limit, where the agent tells it."""
    held_until: float = -math.inf
    hold_ended: str = ""
    """What ended its last hold early, unless that was the user's prompt or their `done`."""
    announces_prompts: bool = False
    settled_at: float | None = None
    """When the agent said that its turn was over. None during a turn, or if it never says."""
    tasks: dict[str, float] = field(default_factory=dict)
    """What the agent runs in the background, with when each was first heard of."""
    wakes_at: float = math.inf
    compacting: bool = False
    uses_tools: bool = False
    ended: bool = False

    def set_hold(self, until: float = -math.inf, *, ended_by: str = "") -> None:
        self.held_until, self.hold_ended = until, ended_by

    @property
    def holdable(self) -> "list[Conversation]":
        """The conversations that the user comes back to, and so those that a hold is priced for."""
        mains = [c for c in self.conversations.values() if c.role is Role.MAIN]
        return [c for c in mains if not c.period.is_released] or mains

    @property
    def last_used(self) -> float:
        return max((c.period.started for c in self.conversations.values()), default=0.0)


class LastMiss(NamedTuple):
    call: Call
    tool: str
    """The name of the tool whose change caused it. Calls are stored, so they have only a number."""


@dataclass(slots=True, eq=False)
class Conversation:
    """A chain of turns in which each goes on from the one before."""

    id: str
    session: Session
    role: Role
    period: IdlePeriod
    requests: int = 1
    awaits_retry: bool = False
    unsettled: deque[Unsettled] = field(default_factory=lambda: deque(maxlen=_MOST_UNSETTLED))
    probing: bool = False
    decision: Plan | Reason | None = None
    """The last one that was acted on."""
    last_miss: LastMiss | None = None
    paces: defaultdict[IdleKind, Pace] = field(default_factory=lambda: defaultdict(Pace))

    @property
    def request(self) -> SeenRequest:
        return self.period.request

    @property
    def awaits_tool(self) -> bool:
        return self.period.kind is IdleKind.TOOL and not self.awaits_retry

    @property
    def turn_running(self) -> bool:
        if self.period.finished is None:
            return True
        session = self.session
        if self.role is Role.MAIN and (session.announces_prompts or session.settled_at is not None):
            return session.settled_at is None
        return self.awaits_tool
