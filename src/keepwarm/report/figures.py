"""The figures of a report, whatever form it then takes, and the moment that it starts from."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple, TypeAlias

from keepwarm.durations import parse_duration
from keepwarm.engine.calls import Cause
from keepwarm.errors import UsageError
from keepwarm.money import Money
from keepwarm.store.reading import Group, LedgerView, SessionTotal, Sign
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


def report_of(ledger: LedgerView) -> Report:
    groups = {group.name: group for group in ledger.groups("cause")}
    causes = [groups.get(cause, Group(cause.value, Sums(), Sums())) for cause in Cause]
    return Report(
        since=ledger.since,
        total=added(group.sums for group in groups.values()),
        notional=added(group.notional for group in groups.values()),
        causes=sorted(causes, key=lambda cause: (-cause.sums.extra, -cause.sums.requests)),
        sessions=ledger.session_count(),
        gained=_side(ledger, 1),
        lost=_side(ledger, -1),
    )


def breakdown(
    ledger: LedgerView, by: By, most: int | None = None
) -> list[Group] | list[SessionTotal]:
    """Days and sessions come newest first; agents and models, the largest bill first."""
    if by == "session":
        return ledger.newest_sessions(most)
    groups = ledger.groups(by)
    if by == "day":
        return groups[::-1][:most]
    return sorted(groups, key=lambda group: -group.sums.bill)[:most]


def is_notional(line: Group | SessionTotal) -> bool:
    """Whether any of it ran on a subscription."""
    return line.notional if isinstance(line, SessionTotal) else any(line.notional)


def _side(ledger: LedgerView, sign: Sign) -> Side:
    return Side(*ledger.net_of_sessions(sign), ledger.sessions_by_net(sign, SESSIONS_A_SIDE))


_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_moment(text: str, now: float) -> float:
    """The Unix time of `7d` ago, of `2026-12-01`, of `2026-12-01 14:00` or of `today`.

    A time without a zone is local.
    """
    typed = text.strip()
    if typed.lower() in _DAYS_AGO:
        day = date.fromtimestamp(now) - timedelta(days=_DAYS_AGO[typed.lower()])
        return datetime.combine(day, time()).timestamp()
    with suppress(UsageError):
        return now - parse_duration(typed)
    try:
        moment = datetime.fromisoformat(typed).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            "expected a duration such as 7d or 2h, a date such as 2026-12-01 (year first, "
            "with a time if you like), today or yesterday"
        ) from None
    if moment > now:
        raise UsageError("that is in the future")
    return max(moment, 0.0)
