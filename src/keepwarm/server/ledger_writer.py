"""Writes calls to the ledger on its own thread.

Whatever the ledger does not take at once goes to the spool, where a kill cannot lose it. Only if
the disk has no room for that do rows stay in memory, and they count as lost while they do.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from keepwarm.control.faults import FaultCount
from keepwarm.control.registry import is_running
from keepwarm.engine.entries import Entry
from keepwarm.engine.protocol import CacheChanged, Recalled
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money
from keepwarm.server.logs import contained, log
from keepwarm.store import database, files
from keepwarm.store.database import Database, LedgerError
from keepwarm.store.ledger import Ledger, SessionTotals, at_worst
from keepwarm.store.rows import Row, added, sums_of
from keepwarm.store.spool import Settlement, adopt_spooled, spool
from keepwarm.text import counted

_T = TypeVar("_T")
MOST_WAITING = 50_000
_ATTEMPT_S = 0.1
"""One wait for a lock is short, since the rows that come meanwhile are only in memory."""
_MOST_CHANGES = 5000


class News(NamedTuple):
    recalled: Recalled
    totals: dict[str, SessionTotals]


class LedgerWriter:
    def __init__(self, process: str, faults: FaultCount) -> None:
        self.fault = ""
        self._faults = faults
        self._process, self._path = process, files.ledger_file()
        self._thread = ThreadPoolExecutor(1, "keepwarm-ledger")
        self._ledger: Ledger | None = None
        self._rows: deque[Row] = deque()
        self._settlements: deque[Settlement] = deque()
        self._lessons: deque[Lesson] = deque()
        self._edits: deque[Callable[[Ledger], None]] = deque()
        self._changes: deque[CacheChanged] = deque()
        self._reserved: dict[int, Row] = {}
        self._bookmark = self._shadow_bookmark = self._dropped = 0

    def record(self, row: Row) -> None:
        if len(self._rows) < MOST_WAITING:
            self._rows.append(row)
        else:
            self._dropped += 1

    def settle(self, row_id: int, reserved: Row, settled: Row | None) -> None:
        self._settlements.append(Settlement(row_id, reserved, settled))

    def remember(self, lesson: Lesson) -> None:
        if len(self._lessons) < MOST_WAITING:
            self._lessons.append(lesson)

    def share(self, change: CacheChanged) -> None:
        if len(self._changes) < _MOST_CHANGES:
            self._changes.append(change)

    def reset_cap(self, session: str) -> None:
        self._edits.append(lambda ledger: ledger.reset_cap(session))

    async def reserve(self, probe: Row, settings: Settings) -> int | Reason | None:
        """Returns the probe's row id, the cap that refuses it, or None if the ledger fails."""
        return await self._with_ledger(partial(self._reserve, probe, settings))

    async def sync(self, sessions: Collection[str] = ()) -> News | None:
        """Write what waits, and fetch these sessions' totals and what others have learned."""
        return await self._with_ledger(partial(self._swap, sessions))

    async def spent_today(self, payer: str) -> Money | None:
        return await self._with_ledger(lambda ledger: ledger.spent_today(payer))

    async def close(self) -> None:
        with contained("the ledger"):
            await self.sync()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._finish)
        self._thread.shutdown(wait=False)

    async def _with_ledger(self, work: Callable[[Ledger], _T]) -> _T | None:
        """Returns None, and sets `fault`, if the ledger cannot be used."""
        loop = asyncio.get_running_loop()
        patient_until = time.monotonic() + (0 if self.fault else database.LOCK_WAIT_S)
        while True:
            try:
                result = await loop.run_in_executor(self._thread, self._attempt, work)
            except LedgerError as error:
                if not error.is_locked or time.monotonic() >= patient_until:
                    self.fault = str(error)
                    return None
            else:
                self.fault = ""
                return result

    def _attempt(self, work: Callable[[Ledger], _T]) -> _T:
        if self._ledger and self._ledger.database.is_gone():
            self._close_ledger()
            self._bookmark = self._shadow_bookmark = 0
        try:
            if self._ledger is None:
                self._ledger = Ledger(Database(self._path, _ATTEMPT_S))
                self._ledger.check_writable()
                adopt_spooled(self._ledger)
            self._write_waiting(self._ledger)
            self._faults.lost_rows = self._dropped
            return work(self._ledger)
        except LedgerError:
            self._close_ledger()
            self._spool()
            raise

    def _write_waiting(self, ledger: Ledger) -> None:
        _drain(self._rows, ledger.record)
        while self._settlements:
            ledger.settle(*self._settlements[0])
            self._reserved.pop(self._settlements.popleft().row_id, None)
        while self._edits:
            self._edits[0](ledger)
            self._edits.popleft()

    def _reserve(self, probe: Row, settings: Settings, ledger: Ledger) -> int | Reason:
        if isinstance(row_id := ledger.reserve(probe, settings, is_running), int):
            self._reserved[row_id] = at_worst(probe)
        return row_id

    def _swap(self, sessions: Collection[str], ledger: Ledger) -> News:
        _drain(self._lessons, lambda lessons: ledger.remember(lessons, self._process))
        _drain(self._changes, lambda changes: ledger.share(*_net_of(changes), self._process))
        lessons, bookmark = ledger.recall(self._bookmark, not_from=self._process)
        entries, self._shadow_bookmark = ledger.shared(self._shadow_bookmark, self._process)
        self._bookmark = bookmark
        totals = {name: self._settled_totals(ledger, name) for name in sessions}
        return News(Recalled(lessons, entries), totals)

    def _settled_totals(self, ledger: Ledger, session: str) -> SessionTotals:
        """Returns the totals less this proxy's probes in flight, which count as each ends."""
        sums, against_cap, first_at = ledger.session_totals(session)
        open_ = added(sums_of(row) for row in self._reserved.values() if row.session == session)
        return SessionTotals(sums.less(open_), max(0, against_cap - open_.spent), first_at)

    def _spool(self) -> None:
        for settlement in self._settlements.copy():
            self._reserved.pop(settlement.row_id, None)
        stranded = 0
        try:
            _drain(self._rows, lambda rows: spool(self._path, rows, ()))
            _drain(self._settlements, lambda settlements: spool(self._path, (), settlements))
        except OSError:
            stranded = len(self._rows) + len(self._settlements)
        self._faults.lost_rows = self._dropped + stranded

    def _finish(self) -> None:
        self._close_ledger()
        self._spool()
        if lost := self._faults.lost_rows:
            log.warning("%s lost, since %s", counted(lost, "ledger row"), self.fault)

    def _close_ledger(self) -> None:
        if self._ledger:
            self._ledger.database.close()
            self._ledger = None


def _net_of(changes: list[CacheChanged]) -> tuple[list[Entry], list[int]]:
    """A busy conversation replaces its entry several times between two writes."""
    latest: dict[int, Entry | None] = {}
    for change in changes:
        latest |= dict.fromkeys(change.dropped) | {entry.id: entry for entry in change.entries}
    return list(filter(None, latest.values())), [id_ for id_, one in latest.items() if not one]


def _drain(waiting: deque[_T], write: Callable[[list[_T]], None]) -> None:
    """More may be added meanwhile, and if the write fails, all of it goes on waiting."""
    if batch := list(waiting.copy()):
        write(batch)
        for _ in batch:
            waiting.popleft()
