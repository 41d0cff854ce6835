"""The settings in force. `keepwarm.store` reads them from what people type."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import NamedTuple

from keepwarm.money import DOLLAR, Money

SHORTEST_REMOTE_CADENCE_S = 30.0
MOST_BEHIND = DOLLAR
"""How far a session's probes may fall behind what they have saved, under `auto` with no cap set."""
_CADENCE_MAXIDLE_S = 1800.0


@dataclass(frozen=True, slots=True)
class RouteSettings:
    url: str = ""
    provider: str = ""
    lifetime_s: float | None = None
    allow_http: bool = False


_NO_ROUTE_SETTINGS = RouteSettings()


@dataclass(frozen=True, slots=True)
class Settings:
    """A limit of zero is no limit, and one that is None is the mode's to choose."""

    enabled: bool = False
    mode: str = "auto"
    interval_s: float | None = None
    maxidle_s: float | None = None
    miss: int | None = None
    errors: int = 3
    cap: Money | None = None
    dailycap: Money = 10 * DOLLAR
    token: int = 512
    maxoutput: int = 16
    memory_mb: int = 256
    warn: bool = True
    projects: bool = True
    direct: str = "auto"
    """Whether Claude Code keeps its own base URL: `auto`, `always` or `never`."""
    planprobes: bool = False
    """The user agrees that a hold may probe on a Claude login."""
    routes: Mapping[str, RouteSettings] = field(default_factory=dict)
    prices: Mapping[str, Mapping[str, Decimal]] = field(default_factory=dict)
    """For each model, the user's own rates in USD per million tokens."""
    switches: Mapping[str, bool] = field(default_factory=dict)
    """The sessions that the user has switched on or off alone, by `subject_of` their names."""
    last_switched: int = -1
    """The number of the last order on `enabled`, which may have repeated the one before."""
    fault: str = ""
    """Why the user's latest choices cannot be read. No probe leaves meanwhile."""

    @property
    def session_cap(self) -> Money:
        """The most that a session's probes may cost. `auto` goes by its own sums instead."""
        if self.cap is not None:
            return self.cap
        return 0 if self.mode == "auto" else DOLLAR

    @property
    def idle_limit_s(self) -> float:
        if self.maxidle_s is not None:
            return self.maxidle_s
        return 0 if self.mode == "auto" else _CADENCE_MAXIDLE_S

    def under_hold(self) -> "Settings":
        """Returns them as they bind a hold, which passes a cap that the user did not set."""
        return replace(self, cap=self.cap or 0)

    def switch(self, session: str) -> bool | None:
        return self.switches.get(subject_of(session)) if self.switches else None

    def is_enabled(self, session: str) -> bool:
        own = self.switch(session)
        return self.enabled if own is None else own

    def route(self, name: str) -> RouteSettings:
        return self.routes.get(name, _NO_ROUTE_SETTINGS)


def subject_of(name: str) -> str:
    """Returns a name in a form that any file system takes."""
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()


class Order(NamedTuple):
    """The user's word on a setting or a session. If it is neither off nor on, it is stored."""

    number: int
    is_off: bool = False
    is_on: bool = False


class Snapshot(NamedTuple):
    """The stored settings at one moment, as typed, and the last order on each subject."""

    values: dict[str, str]
    orders: dict[str, Order]
