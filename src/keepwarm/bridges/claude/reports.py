"""What Claude Code's mod reports of model calls. An older mod may send it, so only add to it."""

import json
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from keepwarm.agents.claude.counts import uncached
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


class _OfASend(Reporting, kw_only=True):
    send: str
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        """The mod reports a body as plain text, however it travelled."""
        own = self.headers.items()
        self.headers = {name: value for name, value in own if not name.startswith("content-")}


class Sent(_OfASend):
    url: str
    piece: str
    more: bool = False


class Answered(_OfASend):
    status: int | None = None


class Ended(Reporting):
    step: int | None = None
    """With none, its agent's turn is over. An interrupted step has no end of its own."""
    agent_id: str = ""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None


class Probed(_OfASend):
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


def prompt_tokens(usage: Mapping[str, Any] | None) -> int:
    """Returns 0 for a call that was cut off or refused, whose counts are all missing or zero."""
    return sum(_inputs(usage or {}))


def _inputs(usage: Mapping[str, Any]) -> tuple[int, int, int]:
    """Returns the tokens that were uncached, read and written."""
    counts = (usage.get(f"{kind}input_tokens") for kind in ("", "cache_read_", "cache_creation_"))
    given, read, written = (n if isinstance(n, int) and 0 < n < 2**28 else 0 for n in counts)
    return uncached(given, read, written), read, written


def as_message(usage: Mapping[str, Any] | None, stop_reason: str | None) -> bytes:
    """Returns the reply as the provider gave it, as far as the mod is told."""
    message: dict[str, Any] = {"stop_reason": stop_reason}
    if usage and prompt_tokens(usage):
        tiers = {name: usage[name] for name in usage if name.startswith("ephemeral_")}
        counts = {name: usage[name] for name in usage if name != "model" and name not in tiers}
        counts |= {"input_tokens": _inputs(usage)[0], "cache_creation": tiers}
        message |= {"model": usage.get("model"), "usage": counts}
    return json.dumps(message).encode()
