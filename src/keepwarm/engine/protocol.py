"""The events that the engine is told, and the commands that it answers with.

Times are seconds on any one clock that counts sleep.
"""

import enum
import math
from collections.abc import Sequence

from msgspec import Struct

from keepwarm.engine.calls import Call, Origin, Target
from keepwarm.engine.captures import Replayable
from keepwarm.engine.entries import Entry
from keepwarm.engine.precedents import Loss
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money
from keepwarm.providers.bills import Price
from keepwarm.wire.outline import Outline
from keepwarm.wire.reply import Reply
from keepwarm.wire.sender import Purpose


class Event(Struct):
    """What the driver tells the engine."""


class RequestStarted(Event):
    id: int
    started: float
    origin: Origin
    target: Target
    outline: Outline | None
    """None for a request that could not be read, or that only counts tokens."""
    capture: Replayable | None = None
    no_probe: str = ""
    """Why this request has no safe probe, or could not be read."""
    purpose: Purpose = Purpose.UNSTATED
    token_expires: float | None = None
    """When its credential does, unless a probe can fetch a newer one."""
    body: object = None
    """Its text, which the engine only hands back with the request's record."""


class RequestFinished(Event):
    id: int
    reply: Reply
    ending_known: bool = True
    """False where it cannot be told whether the reply asked for a tool."""
    ended: float | None = None
    """When its last byte came, if that was before the engine is told."""
    first_token_s: float | None = None
    list_price: Price | None = None
    """Where the reply has shown which model a deployment or an alias is."""


class ProbeFinished(Event):
    id: int
    reply: Reply
    delivered: bool = True
    """False where it is certain that the provider never saw the probe."""
    attempts: int = 1
    """An agent that sends a probe for us may try again by itself."""


class ProbeWithheld(Event):
    """The probe never left: a cap refused it, or with no reason, it was no longer wanted."""

    id: int
    reason: Reason | None = None


class Signal(enum.StrEnum):
    TURN_STARTED = "turn_started"
    """The user gave a prompt."""
    TURN_CONTINUED = "turn_continued"
    """The agent calls the model again, with no new prompt."""
    SETTLED = "settled"
    SUBAGENT_ENDED = "subagent_ended"
    COMPACTING = "compacting"
    COMPACTED = "compacted"
    CLEARED = "cleared"
    """The user began a new conversation, or resumed another."""
    MODEL_CHANGED = "model_changed"
    EXITED = "exited"
    """The user has left the session, by closing the agent or by moving to another."""


class Signalled(Event):
    session: str
    signal: Signal
    subagent: str = ""
    at: float | None = None
    """When the agent gave it, if that was before the engine is told."""


class Background(Event):
    """All that may wake the agent without its user. It replaces any earlier word."""

    session: str
    tasks: Sequence[str] = ()
    wakes_at: float = math.inf


class Outdated(Event):
    """The agent's settings or history have changed, so it would rebuild another request."""

    session: str


class PlanUsed(Event):
    session: str
    percent: float | None
    """Of whichever of the plan's limits is nearest."""


class ProbeNow(Event):
    session: str


class Resume(Event):
    session: str


class Spent(Event):
    """What the ledger counts against a session's cap, and what its rescues have saved."""

    session: str
    amount: Money
    saved: Money = 0


class Hold(Event):
    """The user will be back by this time. Ask `Engine.quote_hold` first."""

    session: str
    until: float


class Done(Event):
    """The user has finished with this session, until its next request or a hold."""

    session: str


class HoldLost(Event):
    """The proxy before this one died while the session was held."""

    session: str


class Stopping(Event):
    """The process is shutting down, so no probe may leave, however long its replies take."""


class SettingsChanged(Event):
    settings: Settings


class Recalled(Event):
    """From an earlier run or another process."""

    lessons: list[Lesson]
    entries: Sequence[Entry] = ()


class LoginChanged(Event):
    """The token that probes on this route would use now expires at this time."""

    route: str
    expires: float | None


class LedgerChanged(Event):
    fault: str
    """Empty once the ledger works again."""


class MemoryShort(Event):
    excess: int


class Wakeup(Event):
    """`Engine.wakeup_at` has come. An early one does no harm."""


class Command(Struct):
    """What the engine asks its driver to do."""


class SendProbe(Command):
    """Reserve `call.cost` against the caps, then send. Answer with its finish or withholding."""

    id: int
    capture: Replayable
    call: Call
    plain: bool = False
    """Send the capture's fallback."""
    miss_surcharge: Money = 0
    """The most that it can cost above `call.cost`."""
    held: bool = False


class SettleProbe(Command):
    """Replace a probe's reservation with what really happened."""

    id: int
    call: Call


class ForgetCredential(Command):
    """No probe will replay this capture, so drop its headers. Its text may still explain a miss."""

    capture: Replayable


class RecordRequest(Command):
    call: Call
    body: object = None
    prompt: int = 0
    """The id of its prompt, if it is a turn that succeeded."""
    follows: int = 0
    """That of the turn which it repeats."""
    replaces: bool = False
    """That turn was its own conversation's."""
    loss: Loss | None = None
    predecessor: Replayable | None = None


class Remember(Command):
    lesson: Lesson


class CacheChanged(Command):
    """News of the cache model, for the user's other processes."""

    entries: list[Entry]
    dropped: list[int]


class Decline(Command):
    """The answer to a `ProbeNow` that sends nothing."""

    reason: Reason
