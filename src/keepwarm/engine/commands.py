"""What the engine asks for."""

from dataclasses import dataclass
from typing import TypeAlias

from keepwarm.engine.calls import Call
from keepwarm.engine.events import Capture
from keepwarm.engine.lessons import Lesson
from keepwarm.engine.reasons import Reason
from keepwarm.wire.outline import Change


@dataclass(slots=True)
class SendProbe:
    """Reserve `call.cost` against the caps, then send. Answer with its finish or withholding."""

    id: int
    capture: Capture
    call: Call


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
    predecessor: Capture | None = None
    capture: Capture | None = None


@dataclass(slots=True)
class Remember:
    lesson: Lesson


@dataclass(slots=True)
class Decline:
    """The answer to a `ProbeNow` that sends nothing."""

    reason: Reason


Command: TypeAlias = SendProbe | SettleProbe | RecordRequest | Remember | Decline
