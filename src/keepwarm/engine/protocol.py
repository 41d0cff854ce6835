"""The events that the engine is told, and the commands that it answers with.

Times are seconds on any one clock that counts sleep.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from keepwarm.engine.calls import Call
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.engine.shadow import ShadowEntry
from keepwarm.learning.lessons import CacheId, Lesson
from keepwarm.providers.catalog import Rules
from keepwarm.providers.pricing import Price
from keepwarm.wire.outline import Change, Outline
from keepwarm.wire.reply import Reply


class Replayable(Protocol):
    """A request in memory. The engine hands it back with each probe, and never looks inside."""

    @property
    def size(self) -> int: ...

    @property
    def output_tokens(self) -> int:
        """The most output that its probe can be billed for."""

    @property
    def has_fallback(self) -> bool:
        """Whether its probe has a plainer form, for a host that refuses the cheapest."""


@dataclass(frozen=True, slots=True)
class Origin:
    session: str = ""
    """Empty where each conversation is a session of its own."""
    named: bool = False
    """The agent named the session, so it has one main conversation at a time."""
    subagent: str = ""
    agent: str = ""
    account: str = ""
    payer: str = ""
    """Whose daily cap applies. Empty except on a gateway."""
    project: str = ""
    """The name of the folder that the agent works in."""


@dataclass(frozen=True, slots=True)
class Target:
    route: str
    cache: CacheId
    rules: Rules
    list_price: Price | None
    notional: bool = False
    """A subscription pays, so its dollars are no real bill."""
    local: bool = False
    estimate_s: float | None = None


@dataclass(slots=True)
class RequestStarted:
    id: int
    started: float
    origin: Origin
    target: Target
    outline: Outline | None
    """None for a request that could not be read, or that only counts tokens."""
    estimated_tokens: int = 0
    capture: Replayable | None = None
    no_probe: str = ""
    """Why this request has no safe probe, or could not be read."""
    compacts: bool = False
    """If it succeeds, the session's history is replaced by a summary."""
    aside: bool = False
    """The agent says that it is no turn of its conversation, so it is never captured."""


@dataclass(slots=True)
class RequestFinished:
    id: int
    reply: Reply
    ending_known: bool = True
    """False where it cannot be told whether the reply asked for a tool."""
    ended: float | None = None
    """When its last byte came, if that was before the engine is told."""
    first_token_s: float | None = None


@dataclass(slots=True)
class ProbeFinished:
    id: int
    reply: Reply
    delivered: bool = True
    """False where it is certain that the provider never saw the probe."""


@dataclass(slots=True)
class ProbeWithheld:
    """The probe never left: a cap refused it, or with no reason, it was no longer wanted."""

    id: int
    reason: Reason | None = None


class Signal(enum.StrEnum):
    TURN_STARTED = "turn_started"
    SETTLED = "settled"
    SUBAGENT_ENDED = "subagent_ended"
    COMPACTING = "compacting"
    COMPACTED = "compacted"
    CLEARED = "cleared"
    """The user began a new conversation, or resumed another."""
    MODEL_CHANGED = "model_changed"
    EXITED = "exited"


@dataclass(slots=True)
class Signalled:
    session: str
    signal: Signal
    subagent: str = ""


@dataclass(slots=True)
class ProbeNow:
    session: str


@dataclass(slots=True)
class Resume:
    session: str


@dataclass(slots=True)
class Reset:
    session: str


@dataclass(slots=True)
class Hold:
    """The user will be back by this time. Ask `Engine.quote_hold` first."""

    session: str
    until: float


@dataclass(slots=True)
class Done:
    """The user has finished with this session, until its next request."""

    session: str


@dataclass(slots=True)
class Switch:
    """Probes on or off for one session alone. `Switch()` has every session follow the settings."""

    session: str | None = None
    enabled: bool | None = None


@dataclass(slots=True)
class Stopping:
    """The process is shutting down, so no probe may leave, however long its replies take."""


@dataclass(slots=True)
class SettingsChanged:
    settings: Settings


@dataclass(slots=True)
class Recalled:
    """From an earlier run or another process."""

    lessons: list[Lesson]
    entries: Sequence[ShadowEntry] = ()


@dataclass(slots=True)
class LoginChanged:
    """The token that probes on this route would use now expires at this time."""

    route: str
    expires: float | None


@dataclass(slots=True)
class LedgerChanged:
    fault: str
    """Empty once the ledger works again."""


@dataclass(slots=True)
class MemoryShort:
    excess: int


@dataclass(slots=True)
class Wakeup:
    pass


Event: TypeAlias = (
    RequestStarted
    | RequestFinished
    | ProbeFinished
    | ProbeWithheld
    | Signalled
    | ProbeNow
    | Resume
    | Reset
    | Hold
    | Done
    | Switch
    | Stopping
    | SettingsChanged
    | Recalled
    | LoginChanged
    | LedgerChanged
    | MemoryShort
    | Wakeup
)


@dataclass(slots=True)
class SendProbe:
    """Reserve `call.cost` against the caps, then send. Answer with its finish or withholding."""

    id: int
    capture: Replayable
    call: Call
    """Until it is settled, its `extra` is what a miss would add."""
    plain: bool = False
    """Send the capture's fallback."""


@dataclass(slots=True)
class SettleProbe:
    """Replace a probe's reservation with what really happened."""

    id: int
    call: Call


@dataclass(slots=True)
class RecordRequest:
    call: Call
    change: Change | None = None
    """Where a missed request left its predecessor, whose capture can show the exact offset."""
    predecessor: Replayable | None = None
    capture: Replayable | None = None


@dataclass(slots=True)
class Remember:
    lesson: Lesson


@dataclass(slots=True)
class Share:
    """Changes to the shadow cache, for the user's other processes."""

    entries: list[ShadowEntry]
    dropped: list[int]


@dataclass(slots=True)
class Decline:
    """The answer to a `ProbeNow` that sends nothing."""

    reason: Reason


Command: TypeAlias = SendProbe | SettleProbe | RecordRequest | Remember | Share | Decline
