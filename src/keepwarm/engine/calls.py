"""The account of one request or probe: what goes into the ledger."""

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

from keepwarm.money import Money

if TYPE_CHECKING:  # A report needs only the enums, and these would double its imports.
    from keepwarm.learning.lessons import CacheId
    from keepwarm.providers.bills import Price
    from keepwarm.providers.catalog import Rules
    from keepwarm.wire.usage import Usage


class Role(enum.StrEnum):
    MAIN = "main"
    SUBAGENT = "subagent"
    SIDE = "side"
    """A title, a suggestion, a token count or a compaction."""
    NOT_INSPECTED = "not inspected"
    PROBE = "probe"


class Outcome(enum.StrEnum):
    HIT = "hit"
    MISS = "miss"
    ERROR = "error"
    UNKNOWN = "unknown"


class Cause(enum.StrEnum):
    FIRST_REQUEST = "first_request"
    EXPIRED = "expired"
    MODEL_CHANGED = "model_changed"
    HOST_CHANGED = "host_changed"
    TOOLS_CHANGED = "tools_changed"
    SYSTEM_CHANGED = "system_changed"
    HISTORY_CHANGED = "history_changed"
    SETTINGS_CHANGED = "settings_changed"
    MARKER_MISPLACED = "marker_misplaced"
    MARKER_MISSING = "marker_missing"
    TOO_SMALL = "too_small"
    UNEXPLAINED = "unexplained"


class Basis(enum.StrEnum):
    """What a credit rests on."""

    VERIFIED = ""
    """A lifetime that was stated, measured or seen to end."""
    DOCUMENTED = "documented"
    """The provider's documented lifetime alone, which is only a minimum."""
    ESTIMATED = "estimated"
    """The rescued request showed no usage, so the next one stands in for it."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Who sent a call."""

    session: str = ""
    """Empty where each conversation is a session of its own."""
    named: bool = False
    """The agent named the session, so it has one main conversation at a time."""
    subagent: str = ""
    agent: str = ""
    account: str = ""
    """Whose capture it is. Two accounts never share a conversation."""
    payer: str = ""
    """Whose daily cap applies. Empty except on a gateway."""
    project: str = ""
    """The name of the folder that the agent works in."""
    payer_name: str = ""
    """What a gateway's client calls itself. Only a label: caps go by `payer`."""
    version: str = ""
    """The agent's."""


@dataclass(frozen=True, slots=True)
class Target:
    """Where a call goes."""

    route: str
    cache: "CacheId"
    rules: "Rules"
    list_price: "Price | None"
    notional: bool = False
    """A subscription pays, so its dollars are no real bill."""
    local: bool = False
    estimate_s: float | None = None
    owner: str = ""
    """Whose cache it is. On a cloud, many accounts share one."""


@dataclass(slots=True)
class Call:
    role: Role
    started: float
    session: str
    conversation: str
    origin: Origin
    target: Target
    outcome: Outcome = Outcome.UNKNOWN
    duration_s: float | None = None
    status: int | None = None
    usage: "Usage | None" = None
    cost: Money | None = None
    estimated: bool = False
    """The provider gave no usage, so `cost` is a guess: for a probe, the price of a miss."""
    gap_s: float | None = None
    """Since the conversation's previous real request began."""
    age_s: float | None = None
    """Since its entry was last used, by a request or a probe."""
    reusable: int | None = None
    """The tokens that it shares with the previous prompt."""
    saved: Money = 0
    unverified: Money = 0
    """What was saved if the entry would have expired, where the traffic cannot show that."""
    cause: Cause | None = None
    detail: str = ""
    extra: Money = 0
    """What the miss cost above a hit."""
    first_token_s: float | None = None
    basis: Basis = Basis.VERIFIED
    rescued_tokens: int = 0
    probed_by: str = ""
    """The session whose probes earned the credit."""
    price_assumed: bool = False
    user_lifetime_s: float | None = None
    """The lifetime that the user stated for its route."""
    stopped_by: str = ""
    """Why there had been no further probe before it."""
    hold_s: float | None = None
    """For an expiry: a hold that would have been accepted and have paid, or 0 if none would."""
