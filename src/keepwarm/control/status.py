"""A proxy's status, as its control API and `status --json` give it. Fields are only ever added."""

from typing import TypedDict


class Counters(TypedDict):
    """From the ledger's totals, less what stood there at the last `reset`."""

    requests: int
    probes: int
    hits: int
    misses: int
    errors: int
    probe_tokens: int
    spent_usd: float
    saved_usd: float
    net_usd: float
    unverified_usd: float


class ConversationStatus(Counters):
    """A session's main conversation also has the figures that belong to none of the others."""

    conversation: str
    role: str
    route: str
    model: str
    prompt_tokens: int
    idle_s: float
    state: str
    next_probe_s: float | None
    reason: str | None
    explanation: str
    last_miss: str | None
    expires_in_s: float | None
    """With no further probe. It is below zero once the entry has expired."""
    warm_for_s: float | None
    held_for_s: float | None
    price_assumed: bool
    miss_tokens: int
    miss_usd: float | None
    compact_usd: float | None
    """What a compaction costs now, less its summary, if the agent can do one that pays."""
    last_miss_usd: float | None
    last_miss_ago_s: float | None
    last_miss_culprit: str | None


class SessionStatus(Counters):
    session: str
    agent: str
    project: str
    enabled: bool
    notional: bool
    conversations: list[ConversationStatus]
    """The newest first."""
    started_ago_s: float | None
    hold_stopped: str | None
    """Why its hold is not being kept, unless the user ended it or its time has come."""
    can_hold: bool
    """False where a hold of any length would be refused."""


class ProxyStatus(TypedDict):
    pid: int
    enabled: bool
    mode: str
    settings: dict[str, str]
    warnings: list[str]
    sessions: list[SessionStatus]
