"""One session: its calls, and what became of its probes, which is why it gained or lost."""

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from keepwarm.engine.calls import Cause, Outcome, Role
from keepwarm.engine.reasons import LIMITS
from keepwarm.money import Money
from keepwarm.store.reading import LedgerView
from keepwarm.store.rows import Row, Sums, added, sums_of

MOST_CALLS = 3000
"""Of one session. Its totals cover the older ones too."""


class IdleOutcome(enum.Enum):
    """How an idle period with probes ended, in the words that follow a count of those probes."""

    RESCUE = "then a request was rescued"
    RESCUE_ELSEWHERE = "then another session was rescued, and has the credit"
    RESCUE_BY_ANOTHER = "then a request was rescued by another session's probes"
    NO_RETURN = "then no request followed"
    EXPIRED = "then the cache still expired before the return"
    MISSED = "then the next request missed anyway ({causes})"
    NOT_NEEDED = "then the next request gained nothing by it"
    LIMITED = "then {limits} stopped probing before the return"
    FAILED = "but the cache was not renewed"
    PROBE_MISSED = "but the cache was already gone"
    FORFEITED = "which kept a request from caching on a longer tier"
    WAITING = "and the cache is still warm"
    UNTOLD = "whose calls were pruned or are too far back to be explained"


class ProbeGroup(NamedTuple):
    """The probes of a session that met one fate."""

    fate: IdleOutcome
    sums: Sums
    """Of those probes, and of the session's own rescues that followed."""
    probes: list[Row]
    endings: list[Row]
    """The requests that they were waiting for."""

    def sessions_but(self, own: str) -> list[str]:
        """Returns the others that were rescued, or whose probes did the rescuing."""
        names = {name for call in self.endings for name in (call.session, call.probed_by)}
        return sorted(names - {own, ""})


@dataclass(frozen=True)
class SessionAccount:
    calls: list[Row]
    """Of every conversation, process and role, oldest first."""
    probes: list[ProbeGroup]
    """In the report's period, the lowest net first. They add up to the session's net."""

    @property
    def losses(self) -> list[ProbeGroup]:
        settled = (group for group in self.probes if group.fate is not IdleOutcome.WAITING)
        return [group for group in settled if group.sums.net < 0]

    @property
    def at_stake(self) -> Money:
        """What has been spent on probes that can still pay."""
        return sum(group.sums.spent for group in self.probes if group.fate is IdleOutcome.WAITING)


class _ProbedPeriod(NamedTuple):
    probes: list[Row]
    ending: Row | None


def account_of(ledger: LedgerView, session: str, *, is_warm: bool = False) -> SessionAccount:
    """`is_warm` says that it is running, with a cache that its next request could read."""
    calls = ledger.calls_of(session, MOST_CALLS)
    oldest = calls[0].at if calls else math.inf
    elsewhere = [call for call in ledger.rescues_of_others(session) if call.at >= oldest]
    by_fate, since = defaultdict(list), ledger.since or 0
    last_request = max((call.at for call in calls if call.role == Role.MAIN), default=0)
    periods = _probed_periods(session, sorted(calls + elsewhere, key=attrgetter("at")))
    for probes, ending in _own_rescue_first(session, periods):
        within = [probe for probe in probes if probe.at >= since]
        if within or (ending and ending.at >= since and _is_credited(ending)):
            is_open = is_warm and not ending and probes[-1].at >= last_request
            fate = IdleOutcome.WAITING if is_open else _fate(session, probes, ending)
            by_fate[fate].append(_ProbedPeriod(within, ending))
    groups = [_group(session, fate, periods) for fate, periods in by_fate.items()]
    if whole := ledger.whole_session(session):
        rest = ledger.share_of(whole).less(added(group.sums for group in groups))
        if rest.probes or rest.net:
            groups.append(ProbeGroup(IdleOutcome.UNTOLD, rest, [], []))
    return SessionAccount(calls, sorted(groups, key=lambda group: group.sums.net))


def is_rescue(call: Row) -> bool:
    return call.saved + call.unverified > 0


def _is_credited(call: Row) -> bool:
    """The credit is below zero where probes cost the request something."""
    return bool(call.saved or call.unverified)


def _probed_periods(session: str, calls: Sequence[Row]) -> Iterator[_ProbedPeriod]:
    """Each run of probes, with the request that it was waiting for.

    That is the next one of its conversation, unless the user came back another way: with a
    compaction, in a new process or in another session.
    """
    waiting: dict[str, list[Row]] = {}
    last_calls = {call.conversation: call for call in calls}
    for call in calls:
        if call.role == Role.PROBE:
            waiting[call.conversation] = [*waiting.pop(call.conversation, ()), call]
        elif _is_credited(call) and call.probed_by in ("", session):
            latest = next(reversed(waiting), "")
            yield _ProbedPeriod(waiting.pop(call.conversation, []) or waiting.pop(latest, []), call)
        elif _is_credited(call):
            yield _ProbedPeriod(waiting.pop(call.conversation, []), call)
        elif call.outcome == Outcome.ERROR or call.role not in (Role.MAIN, Role.SUBAGENT):
            continue
        elif call.conversation in waiting:
            yield _ProbedPeriod(waiting.pop(call.conversation), call)
        elif call.role == Role.MAIN and call.cause != Cause.FIRST_REQUEST:
            for left in [name for name in waiting if last_calls[name].at < call.at]:
                yield _ProbedPeriod(waiting.pop(left), call)
    yield from (_ProbedPeriod(probes, None) for probes in waiting.values())


def _own_rescue_first(session: str, periods: Iterable[_ProbedPeriod]) -> list[_ProbedPeriod]:
    """Give probes to their own session's rescue, even if another session read the prefix first."""
    joined: list[_ProbedPeriod] = []
    for probes, ending in periods:
        if ending and ending.session == ending.probed_by == session:
            while joined and (last := joined[-1].ending) and last.session != session:
                probes = joined.pop().probes + probes
        joined.append(_ProbedPeriod(probes, ending))
    return joined


def _fate(session: str, probes: list[Row], ending: Row | None) -> IdleOutcome:
    if ending is None:
        return _why_they_stopped(probes[-1]) or IdleOutcome.NO_RETURN
    if ending.cause == Cause.EXPIRED and not _is_credited(ending):
        otherwise = IdleOutcome.LIMITED if ending.stopped_by in LIMITS else IdleOutcome.EXPIRED
        return _why_they_stopped(probes[-1]) or otherwise
    if ending.session != session:
        return IdleOutcome.RESCUE_ELSEWHERE
    if is_rescue(ending):
        return (
            IdleOutcome.RESCUE
            if ending.probed_by in ("", session)
            else IdleOutcome.RESCUE_BY_ANOTHER
        )
    if _is_credited(ending):
        return IdleOutcome.FORFEITED
    return IdleOutcome.MISSED if ending.outcome == Outcome.MISS else IdleOutcome.NOT_NEEDED


def _why_they_stopped(last: Row) -> IdleOutcome | None:
    if last.outcome == Outcome.MISS:
        return IdleOutcome.PROBE_MISSED
    return IdleOutcome.FAILED if last.outcome != Outcome.HIT else None


def _group(session: str, fate: IdleOutcome, periods: list[_ProbedPeriod]) -> ProbeGroup:
    endings = [period.ending for period in periods if period.ending]
    probes = [probe for period in periods for probe in period.probes]
    rescued = [call for call in endings if call.session == session and _is_credited(call)]
    return ProbeGroup(fate, added(map(sums_of, probes + rescued)), probes, endings)
