"""Reading the ledger from some moment on, in a time that does not grow with its calls.

Whole days and whole sessions are summed already. Only the day in which the period begins is summed
from its calls, and only the sessions that were running by then are summed from their days. A probe
in flight is left out, since all that is stored of it is the worst that it could cost.
"""

import heapq
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from keepwarm.engine.calls import Cause, Outcome, Role
from keepwarm.limits import LimitCost, limit_costs
from keepwarm.money import Money
from keepwarm.store.budgets import in_flight
from keepwarm.store.rows import Row, Sums, added, day_of, sums_of
from keepwarm.store.schema import MIGRATIONS
from keepwarm.store.spool import has_rows, whole_ledger

Key: TypeAlias = Literal["day", "agent", "model", "project", "cause"]
Sign: TypeAlias = Literal[-1, 1]

_SUMMED = ",".join(f"sum({name})" for name in Sums._fields)
_CALLS = f"SELECT {','.join(Row._fields)} FROM calls"
_SESSIONS = f"""SELECT session, agent, model, project, notional, first_day, first_at, last_at,
    {",".join(Sums._fields)} FROM sessions"""
_AMONG_THE_LAST = "id > (SELECT max(id) FROM calls) - :among"
_LONGEST_DAY_S = 26 * 3600


class Group(NamedTuple):
    """The calls of one day, agent, model, project, payer or cause."""

    name: str
    sums: Sums
    notional: Sums
    """The part of `sums` that ran on a subscription."""
    payer_id: str = ""
    """The keyed hash of a payer's credential, since any client may give any name."""


class SessionTotal(NamedTuple):
    name: str
    agent: str
    model: str
    project: str
    notional: bool
    first_day: str
    first_at: float | None
    """None if its first calls were pruned before the ledger kept this."""
    last_at: float
    sums: Sums


class CacheInUse(NamedTuple):
    route: str
    upstream: str
    model: str
    tier: str
    stated_s: float | None
    """The lifetime that the proxy was given for the route, at its last request."""


class FirstToken(NamedTuple):
    """How long a request waited for its reply to begin."""

    model: str
    hit: bool
    uncached_tokens: int
    waited_s: float


class LedgerView:
    """One consistent view. `since` is a Unix time, or None for all time."""

    def __init__(self, db: sqlite3.Connection, since: float | None, flying: dict[int, Row]) -> None:
        self._db, self.since, self._flying = db, since, flying.values()
        self._ids = ",".join(map(str, flying))
        self._probing = f"(SELECT session FROM calls WHERE id IN ({self._ids}))"
        self._is_whole = "first_day >= :day"
        if flying:
            self._is_whole += f" AND session NOT IN {self._probing}"
        self._first_whole_day = ""
        self._part_day: list[tuple[Row, Sums]] = []
        if since is not None:
            self._begin_at(since)
        in_period = (row for row in self._flying if row.at >= (self.since or 0))
        self._part_day += [(row, Sums().less(sums_of(row))) for row in in_period]
        self._cut_sessions = list(self._sessions_to_sum()) if since or flying else []

    def groups(self, key: Key) -> list[Group]:
        """Returns the sums by one key, in the order of their names."""
        every, notional = (self._summed("totals", (key,), only) for only in (False, True))
        return [Group(one[0], every[one], notional.get(one, Sums())) for one in sorted(every)]

    def payers(self) -> list[Group]:
        """Returns a group for each name under each credential. A hash stands for no name."""
        every, notional = (self._by_payer(only) for only in (False, True))
        return [
            Group(name or id_, sums, notional.get((name, id_), Sums()), id_)
            for (name, id_), sums in sorted(every.items())
            if sums.requests or sums.probes
        ]

    def misses(self) -> dict[tuple[str, ...], Sums]:
        """Returns the sums by agent, cause and culprit. Earlier releases stored no culprit."""
        left = self._summed("totals", ("agent", "cause"))
        labelled = self._summed("label_totals", ("agent", "cause", "culprit"))
        known = {key: sums for key, sums in labelled.items() if key[2]}
        for (agent, cause, _), sums in known.items():
            left[agent, cause] = left[agent, cause].less(sums)
        return known | {(*key, ""): sums for key, sums in left.items() if key[1] and sums.requests}

    def net_by_hour(self, day: str) -> dict[int, Money]:
        """Returns the net of that day's calls in the period, by the local hour."""
        query = f"""SELECT CAST(at / 900 AS INTEGER) * 900,
            sum(iif(role = :probe, -ifnull(cost, 0), saved))
            FROM calls WHERE at >= :since AND day = :day AND id NOT IN ({self._ids}) GROUP BY 1"""
        since = max(self.since or 0, datetime.fromisoformat(day).timestamp() - _LONGEST_DAY_S)
        nets: Counter[int] = Counter()
        for at, net in self._db.execute(query, {"probe": Role.PROBE, "since": since, "day": day}):
            nets[datetime.fromtimestamp(at).hour] += net  # Every time zone has whole quarter-hours.
        return nets

    def session_count(self) -> int:
        query = f"SELECT count(*) FROM sessions INDEXED BY sessions_by_time WHERE {self._is_whole}"
        (count,) = self._db.execute(query, {"day": self._first_whole_day}).fetchone()
        return int(count) + len(self._cut_sessions)

    def newest_sessions(self, most: int | None = None) -> list[SessionTotal]:
        clause = "last_at >= :since ORDER BY last_at DESC"
        return self._sessions(clause, self._cut_sessions, lambda one: -one.last_at, most)

    def sessions_by_net(self, sign: Sign, most: int) -> list[SessionTotal]:
        """Returns those that gained the most, or with a sign of -1 those that lost the most."""
        clause = f"{_has_sign(sign)} ORDER BY saved - spent {'DESC' if sign > 0 else 'ASC'}"
        cut = [one for one in self._cut_sessions if sign * one.sums.net > 0]
        return self._sessions(clause, cut, lambda one: -sign * one.sums.net, most)

    def net_of_sessions(self, sign: Sign) -> tuple[int, Money]:
        """Returns how many sessions gained, or lost, and how much in all."""
        query = f"""SELECT count(*), coalesce(sum(saved - spent), 0) FROM sessions
            WHERE {self._is_whole} AND {_has_sign(sign)}"""
        count, net = self._db.execute(query, {"day": self._first_whole_day}).fetchone()
        cut = [one.sums.net for one in self._cut_sessions if sign * one.sums.net > 0]
        return count + len(cut), net + sum(cut)

    def limit_costs(self) -> list[LimitCost]:
        """Leaves out the misses that are known to have cost less than probes would have."""
        query = """SELECT stopped_by, extra FROM calls
            WHERE stopped_by <> '' AND at >= ? AND cause = ? AND hold_s IS NOT 0"""
        return limit_costs(self._db.execute(query, (self.since or 0, Cause.EXPIRED)))

    def latest_misses(self, most: int) -> list[Row]:
        """Returns those that say where or when the cache was lost."""
        return self._newest_calls("cause <> '' AND detail <> ''", most)

    def latest_calls(self, most: int) -> list[Row]:
        return self._newest_calls("1", most)

    def whole_session(self, name: str) -> SessionTotal | None:
        """Returns a session's totals, whatever the period."""
        found = self._db.execute(f"{_SESSIONS} WHERE session = ?", (name,)).fetchone()
        if found is None:
            return None
        whole, flying = _session_total(found), (row for row in self._flying if row.session == name)
        return whole._replace(sums=whole.sums.less(added(map(sums_of, flying))))

    def share_of(self, whole: SessionTotal) -> Sums:
        """Returns what a session adds to the period."""
        if whole.first_day >= self._first_whole_day:
            return whole.sums
        return next((one.sums for one in self._cut_sessions if one.name == whole.name), Sums())

    def calls_of(self, session: str, most: int) -> list[Row]:
        """Returns a session's latest calls whatever the period, oldest first."""
        query = f"{_CALLS} WHERE session = ? ORDER BY at DESC, id DESC LIMIT ?"
        return self._ended(query, session, most)[::-1]

    def rescues_of_others(self, session: str) -> list[Row]:
        """Returns the requests of other sessions that its probes rescued."""
        query = f"{_CALLS} WHERE probed_by <> '' AND probed_by = ? AND session <> probed_by"
        return self._ended(query, session)

    def recent_caches(self, among: int) -> list[CacheInUse]:
        """Returns those of so many of the last calls, the newest first."""
        query = f"""SELECT {",".join(CacheInUse._fields)}, max(id) FROM calls
            WHERE {_AMONG_THE_LAST} AND role = :main
            GROUP BY upstream, model, tier ORDER BY max(id) DESC"""
        found = self._db.execute(query, {"among": among, "main": Role.MAIN})
        return [CacheInUse._make(columns[:-1]) for columns in found]

    def recent_first_tokens(self, among: int) -> list[FirstToken]:
        """Returns the times to the first token of the last hits and misses, in any period."""
        query = f"""SELECT model, outcome = :hit, prompt_tokens - cached_tokens, first_token_s
            FROM calls WHERE {_AMONG_THE_LAST} AND role <> :probe AND outcome IN (:hit, :miss)
                AND first_token_s IS NOT NULL AND cached_tokens IS NOT NULL"""
        values = {"among": among, "probe": Role.PROBE, "hit": Outcome.HIT, "miss": Outcome.MISS}
        return list(map(FirstToken._make, self._db.execute(query, values)))

    def latest_lessons(self, kind: str, cache: tuple[str, ...], most: int) -> list[str]:
        """Returns the latest lessons of one kind as they are stored, oldest first."""
        query = "SELECT lesson FROM lessons WHERE topic = ? ORDER BY id DESC LIMIT ?"
        found = self._db.execute(query, (" ".join((kind, *cache)), most)).fetchall()
        return [text for (text,) in reversed(found)]

    def revision(self) -> str:
        """Returns a text that differs once any call or lesson has changed."""
        query = """SELECT (SELECT min(id) FROM calls), (SELECT max(id) FROM calls),
            (SELECT sum(spent_estimated) FROM totals), (SELECT max(id) FROM lessons)"""
        return "-".join(map(str, self._db.execute(query).fetchone()))

    def _by_payer(self, only_notional: bool) -> dict[tuple[str, ...], Sums]:
        """The calls that have no payer are what is left of the total."""
        payers = self._summed("label_totals", ("payer_name", "payer"), only_notional)
        payers.pop(("", ""), None)
        total = added(self._summed("totals", ("notional",), only_notional).values())
        return payers | {("", ""): total.less(added(payers.values()))}

    def _summed(
        self, table: str, keys: tuple[str, ...], only_notional: bool = False
    ) -> dict[tuple[str, ...], Sums]:
        parts, columns = defaultdict(list), ",".join(keys)
        query = f"""SELECT {columns}, {_SUMMED} FROM {table}
            WHERE day >= ? AND notional >= ? AND requests + probes > 0 GROUP BY {columns}"""
        for found in self._db.execute(query, (self._first_whole_day, only_notional)):
            parts[found[: len(keys)]].append(Sums(*found[len(keys) :]))
        for row, share in self._part_day:
            if row.notional >= only_notional:
                parts[tuple(getattr(row, key) for key in keys)].append(share)
        return {key: added(shares) for key, shares in parts.items()}

    def _newest_calls(self, condition: str, most: int) -> list[Row]:
        query = f"{_CALLS} WHERE at >= ? AND {condition} ORDER BY at DESC LIMIT ?"
        return self._ended(query, self.since or 0, most)

    def _ended(self, query: str, *values: object) -> list[Row]:
        return [Row(*row) for row in self._db.execute(query, values) if row not in self._flying]

    def _sessions(
        self,
        clause: str,
        cut: list[SessionTotal],
        order: Callable[[SessionTotal], float],
        most: int | None,
    ) -> list[SessionTotal]:
        query = f"{_SESSIONS} WHERE {self._is_whole} AND {clause} LIMIT :most"
        values = {"day": self._first_whole_day, "since": self.since or 0, "most": most or -1}
        whole = map(_session_total, self._db.execute(query, values))
        return list(islice(heapq.merge(whole, sorted(cut, key=order), key=order), most))

    def _begin_at(self, since: float) -> None:
        """A call's day is that of the time zone in which it was made, which may not be ours."""
        day = self._first_whole_day = day_of(since)
        query = "SELECT day FROM calls WHERE at < ? ORDER BY at DESC LIMIT 1"
        if before := self._db.execute(query, (since,)).fetchone():
            self._first_whole_day = max(day, str(date.fromisoformat(before[0]) + timedelta(days=1)))
        elif self._is_pruned(day):
            self.since = since = midnight_before(since)  # A pruned day can only be counted whole.
        query = f"{_CALLS} WHERE at BETWEEN ? AND ? AND day < ?"
        found = self._db.execute(query, (since, since + _LONGEST_DAY_S, self._first_whole_day))
        self._part_day = [(row, sums_of(row)) for row in map(Row._make, found)]

    def _is_pruned(self, day: str) -> bool:
        (oldest,) = self._db.execute("SELECT min(at) FROM calls").fetchone()
        has_totals = self._db.execute("SELECT 1 FROM totals WHERE day = ?", (day,)).fetchone()
        return bool(has_totals) and (oldest is None or day_of(oldest) > day)

    def _sessions_to_sum(self) -> Iterator[SessionTotal]:
        shares = defaultdict(list)
        for row, share in self._part_day:
            shares[row.session].append(share)
        later_days = f"""SELECT {",".join(Sums._fields)} FROM session_days
            WHERE session = ? AND day >= ?"""
        query = f"""{_SESSIONS} WHERE last_at >= :since
            AND (first_day < :day OR session IN {self._probing})"""
        day = self._first_whole_day
        for whole in map(
            _session_total, self._db.execute(query, {"since": self.since or 0, "day": day})
        ):
            later = self._db.execute(later_days, (whole.name, day))
            yield whole._replace(sums=added([*shares[whole.name], *later]))


@contextmanager
def read_ledger(
    ledger: Path, since: float | None = None, is_running: Callable[[str], bool] = lambda _: False
) -> Iterator[LedgerView]:
    """Gives a view of the ledger. One that does not exist reads as empty, and is not created."""
    if has_rows(ledger):
        with whole_ledger(ledger) as database, database.reading() as db:
            yield LedgerView(db, since, in_flight(db, datetime.now().timestamp(), is_running))
    else:
        with closing(sqlite3.connect(":memory:")) as db:
            db.executescript(";".join(step for migration in MIGRATIONS for step in migration))
            yield LedgerView(db, since, {})


def probe_times(ledger: Path) -> dict[str, list[float]]:
    """Returns when each model was probed, in order. A missing ledger is not created."""
    times: defaultdict[str, list[float]] = defaultdict(list)
    if has_rows(ledger):
        with whole_ledger(ledger) as database, database.reading() as db:
            query = "SELECT model, at FROM calls WHERE role = ? ORDER BY at"
            for model, at in db.execute(query, (Role.PROBE.value,)):
                times[model].append(at)
    return dict(times)


def midnight_before(at: float) -> float:
    return datetime.combine(date.fromtimestamp(at), time()).timestamp()


def _has_sign(sign: Sign) -> str:
    """Spelled so that SQLite sees that its partial index applies."""
    return f"saved <> spent AND saved - spent {'>' if sign > 0 else '<'} 0"


def _session_total(columns: tuple[Any, ...]) -> SessionTotal:
    name, agent, model, project, notional, first_day, first_at, last_at, *sums = columns
    return SessionTotal(
        name, agent, model, project, bool(notional), first_day, first_at, last_at, Sums(*sums)
    )
