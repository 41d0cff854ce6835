"""Turns each finished call into a row for the ledger and for whoever listens."""

import asyncio
from collections.abc import Callable

from keepwarm.engine.calls import Call, Role
from keepwarm.engine.protocol import RecordRequest
from keepwarm.server.clock import Clock
from keepwarm.server.explainer import Case, Explainer
from keepwarm.server.ledger_writer import LedgerWriter
from keepwarm.server.logs import contained
from keepwarm.store.rows import Row, row_of
from keepwarm.text import counted
from keepwarm.why.misses import Miss


class Recorder:
    def __init__(
        self, process: str, ledger_writer: LedgerWriter, explainer: Explainer, clock: Clock
    ) -> None:
        self._explainer = explainer
        self.listeners: list[Callable[[Row], None]] = []
        """Each is told of every finished request and probe."""
        self.tasks: set[asyncio.Task[None]] = set()
        self._process, self._ledger_writer, self._clock = process, ledger_writer, clock
        self._one_at_a_time = asyncio.Lock()
        self._not_inspected = 0
        self._why_not_inspected = ""

    @property
    def warning(self) -> str:
        if not self._not_inspected:
            return ""
        many = counted(self._not_inspected, "request")
        return f"{many} forwarded but not inspected: {self._why_not_inspected}"

    def row(self, call: Call) -> Row:
        return row_of(call, self._clock.unix_time(call.started), self._process)

    def record_request(self, record: RecordRequest, memory: int) -> None:
        row = self.row(record.call)
        if record.call.role is Role.NOT_INSPECTED:
            self._not_inspected += 1
            self._why_not_inspected = row.detail
        if case := self._explainer.note(record, memory, len(self.tasks)):
            task = asyncio.create_task(self._record_explained(row, case))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        else:
            self._record(row)

    def record_probe(self, row_id: int, reserved: Row, call: Call) -> None:
        settled = self.row(call)
        self._ledger_writer.settle(row_id, reserved, settled)
        self._announce(settled)

    async def _record_explained(self, row: Row, case: Case) -> None:
        try:
            miss, offset = await self._solve(row, case)
            self._explainer.add(miss)
            if not miss["estimated"]:
                row = row._replace(culprit=miss["culprit"])
            if offset is not None:
                row = row._replace(detail=f"{row.detail}, at offset {offset}")
        finally:
            self._record(row)

    async def _solve(self, row: Row, case: Case) -> tuple[Miss, int | None]:
        """Returns the miss even if explaining it fails, since a gate must still count it."""
        with contained("inspection"):
            await asyncio.sleep(case.delay_s)
            async with self._one_at_a_time:  # Each unpacks and parses two whole requests.
                return await asyncio.to_thread(case.solve, row)
        return case.unsolved(row), None

    def _record(self, row: Row) -> None:
        self._ledger_writer.record(row)
        self._announce(row)

    def _announce(self, row: Row) -> None:
        for listener in self.listeners:
            with contained("a listener"):
                listener(row)
