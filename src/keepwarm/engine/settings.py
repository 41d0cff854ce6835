"""The settings in force. `keepwarm.store` reads them from what people type."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from keepwarm.money import DOLLAR, Money

SHORTEST_REMOTE_CADENCE_S = 30.0


@dataclass(frozen=True, slots=True)
class RouteSettings:
    url: str = ""
    provider: str = ""
    lifetime_s: float | None = None
    allow_http: bool = False


_NO_ROUTE_SETTINGS = RouteSettings()


@dataclass(frozen=True, slots=True)
class Settings:
    """A limit of zero is no limit."""

    enabled: bool = False
    mode: str = "auto"
    interval_s: float | None = None
    maxidle_s: float = 1800.0
    miss: int = 1
    errors: int = 3
    cap: Money = DOLLAR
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
