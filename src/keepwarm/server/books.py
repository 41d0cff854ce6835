"""The ledger, kept on its own thread. When it fails, what is to be written waits in memory."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from keepwarm.engine.lessons import Lesson
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.store import files
from keepwarm.store.database import LedgerError
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import Row

_T = TypeVar("_T")
MOST_WAITING = 50_000


class Books:
    def __init__(self, process: str) -> None:
        self.fault = ""
        self._process, self._path = process, files.ledger_file()
        self._thread = ThreadPoolExecutor(1, "keepwarm-ledger")
        self._ledger: Ledger | None = None
        self._rows: deque[Row] = deque()
        self._lessons: deque[Lesson] = deque()
        self._edits: deque[Callable[[Ledger], None]] = deque()
        self._bookmark = 0

    def record(self, row: Row) -> None:
        if len(self._rows) < MOST_WAITING:
            self._rows.append(row)

    def settle(self, row_id: int, reserved: Row, settled: Row | None) -> None:
        self._edits.append(lambda ledger: ledger.settle(row_id, reserved, settled))

    def remember(self, lesson: Lesson) -> None:
        if len(self._lessons) < MOST_WAITING:
            self._lessons.append(lesson)

    def reset_cap(self, session: str) -> None:
        self._edits.append(lambda ledger: ledger.reset_cap(session))

    async def reserve(self, probe: Row, settings: Settings) -> int | Reason | None:
        """None if the ledger cannot be used."""
        return await self._with_ledger(lambda ledger: ledger.reserve(probe, settings))

    async def sync(self) -> list[Lesson]:
        """Write what waits, and fetch what other processes have learned."""
        return await self._with_ledger(self._share_lessons) or []

    async def close(self) -> None:
        await self.sync()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._close_ledger)
        self._thread.shutdown(wait=False)

    async def _with_ledger(self, work: Callable[[Ledger], _T]) -> _T | None:
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._attempt, work)

    def _attempt(self, work: Callable[[Ledger], _T]) -> _T | None:
        if self._ledger and self._ledger.database.is_gone():
            self._close_ledger()
            self._bookmark = 0
        try:
            if self._ledger is None:
                self._ledger = Ledger(self._path)
                self._ledger.check_writable()
            self._write_waiting(self._ledger)
            result = work(self._ledger)
        except LedgerError as error:
            self.fault = str(error)
            self._close_ledger()
            return None
        self.fault = ""
        return result

    def _write_waiting(self, ledger: Ledger) -> None:
        _drain(self._rows, ledger.record)
        while self._edits:
            self._edits[0](ledger)
            self._edits.popleft()

    def _share_lessons(self, ledger: Ledger) -> list[Lesson]:
        _drain(self._lessons, lambda lessons: ledger.remember(lessons, self._process))
        lessons, self._bookmark = ledger.recall(self._bookmark, not_from=self._process)
        return lessons

    def _close_ledger(self) -> None:
        if self._ledger:
            self._ledger.database.close()
            self._ledger = None


def _drain(waiting: deque[_T], write: Callable[[list[_T]], None]) -> None:
    """More may be added meanwhile, and if the write fails, all of it goes on waiting."""
    if batch := list(waiting.copy()):
        write(batch)
        for _ in batch:
            waiting.popleft()
