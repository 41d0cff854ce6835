"""What Claude Code's mod reports of model calls. An older mod may send it, so only add to it."""

from typing import Any

from msgspec import Struct

from keepwarm.control.spec import Route


class Direct(Struct):
    """What is known of the agent. It comes with each report, so a restart loses nothing."""

    routes: list[Route]
    login: bool
    """It has signed in, with a plan or with a Console account."""
    can_probe: bool = True
    compacts_when_idle: bool = False


class Reporting(Struct, kw_only=True, tag=str.lower):
    session: str
    direct: Direct
    at: float = 0.0
    """By the mod's clock."""
    late_s: float = 0.0
    """How long it waited to be sent, as it does while the helper starts."""


class Began(Reporting):
    step: int
    agent_id: str = ""
    model: str = ""
    effort: str = ""
    messages: int = 0
    is_compaction: bool = False


class Sent(Reporting):
    send: str
    url: str
    headers: dict[str, str]
    piece: str
    more: bool = False


class Answered(Reporting):
    send: str
    status: int | None = None
    headers: dict[str, str] = {}


class Ended(Reporting):
    step: int | None = None
    """With none, its agent's turn is over. An interrupted step has no end of its own."""
    agent_id: str = ""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None


class Probed(Reporting):
    send: str
    usage: dict[str, Any] | None = None
    reason: str = ""
    status: int | None = None


class Record(Struct):
    """Claude Code's own, of a call that has just ended."""

    model: str = ""
    request_id: str | None = None
    duration_ms: float = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_creation_1h_tokens: int = 0

    def usage(self) -> dict[str, Any]:
        written, long = self.cache_creation_tokens, self.cache_creation_1h_tokens
        return {
            "model": self.model,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cache_read_input_tokens": self.cache_read_tokens,
            "cache_creation_input_tokens": written,
            "ephemeral_5m_input_tokens": written - long,
            "ephemeral_1h_input_tokens": long,
        }


class Counted(Reporting):
    record: Record


class Left(Reporting):
    """The session is over, so no more counts will come."""


Report = Began | Sent | Answered | Counted | Ended | Probed | Left
