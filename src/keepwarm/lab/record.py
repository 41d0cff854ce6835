"""What was observed, before any of it is judged."""

from dataclasses import dataclass, field
from typing import Any

from keepwarm.lab.protocol import Frozen, LabStep, Protocol

SIMULATED_BY = "x-simulated-by"


class RecordedEvent(Frozen, frozen=True, omit_defaults=True):
    """One event of a stream, or a whole unstreamed body."""

    at_ms: float
    name: str = ""
    data: dict[str, Any] | None = None
    text: str | None = None
    """What was not JSON: `[DONE]`, or the start of an error page."""
    unparsed_bytes: int | None = None
    """The size of an event that could not be read, and so could not be cleared of reasoning."""


class Response(Frozen, frozen=True):
    step: LabStep
    started_s: float
    """Since the start of the run."""
    sent: bool
    """False if no connection was made, so that nothing can have been billed."""
    status: int | None
    headers: dict[str, str]
    wall_ms: float
    broken: str | None
    """Why the exchange did not come to its end."""


@dataclass(frozen=True)
class Record:
    response: Response
    events: list[RecordedEvent]


@dataclass
class Run:
    protocol: Protocol
    template: str
    started_at: str = ""
    records: list[Record] = field(default_factory=list)
    stopped: str | None = None
    """Why the run is incomplete."""

    @property
    def simulated(self) -> bool:
        """The simulator also says so in each reply, since it can be reached by its URL."""
        said = any(SIMULATED_BY in record.response.headers for record in self.records)
        return self.protocol.simulated or said
