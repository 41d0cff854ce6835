"""The figures of a report, whatever form it then takes."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from keepwarm.engine.calls import Cause
from keepwarm.money import Money
from keepwarm.store.period import Group, Period, SessionTotal, Sign
from keepwarm.store.rows import Sums, added

By: TypeAlias = Literal["day", "session", "agent", "model"]
SESSIONS_A_SIDE = 5


class Side(NamedTuple):
    """The sessions that gained, or those that lost."""

    sessions: int
    net: Money
    largest: list[SessionTotal]


@dataclass(frozen=True)
class Report:
    since: float | None
    total: Sums
    notional: Sums
    """The part of the total that ran on subscriptions."""
    causes: list[Group]
    """Every cause of a miss, the costliest first."""
    sessions: int
    gained: Side
    lost: Side

    @property
    def is_empty(self) -> bool:
        return not (self.total.requests or self.total.probes)


def report_of(period: Period) -> Report:
    groups = {group.name: group for group in period.groups("cause")}
    causes = [groups.get(cause, Group(cause.value, Sums(), Sums())) for cause in Cause]
    return Report(
        since=period.since,
        total=added(group.sums for group in groups.values()),
        notional=added(group.notional for group in groups.values()),
        causes=sorted(causes, key=lambda cause: (-cause.sums.extra, -cause.sums.requests)),
        sessions=period.session_count(),
        gained=_side(period, 1),
        lost=_side(period, -1),
    )


def breakdown(period: Period, by: By, most: int | None = None) -> list[Group] | list[SessionTotal]:
    """Days and sessions come newest first; agents and models, the largest bill first."""
    if by == "session":
        return period.newest_sessions(most)
    groups = period.groups(by)
    if by == "day":
        return groups[::-1][:most]
    return sorted(groups, key=lambda group: -group.sums.bill)[:most]


def is_notional(line: Group | SessionTotal) -> bool:
    """Whether any of it ran on a subscription."""
    return line.notional if isinstance(line, SessionTotal) else any(line.notional)


def _side(period: Period, sign: Sign) -> Side:
    return Side(*period.net_of_sessions(sign), period.sessions_by_net(sign, SESSIONS_A_SIDE))
