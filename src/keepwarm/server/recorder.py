"""Turns finished calls into rows, for the ledger and for whoever listens."""

import asyncio
from collections.abc import Callable

from keepwarm.engine.calls import Call, Role
from keepwarm.engine.commands import RecordRequest
from keepwarm.server.books import Books
from keepwarm.server.capture import Capture, offset_of
from keepwarm.server.clock import Clock
from keepwarm.server.faults import contained
from keepwarm.store.rows import Row, row_of
from keepwarm.text import counted
from keepwarm.wire.outline import Change


class Recorder:
    def __init__(self, process: str, books: Books, clock: Clock) -> None:
        self.listeners: list[Callable[[Row], None]] = []
        """Each is told of every finished request and probe."""
        self.tasks: set[asyncio.Task[None]] = set()
        self._process, self._books, self._clock = process, books, clock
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

    def record_request(self, record: RecordRequest) -> None:
        row = self.row(record.call)
        if record.call.role is Role.NOT_INSPECTED:
            self._not_inspected += 1
            self._why_not_inspected = row.detail
        old, new = record.predecessor, record.capture
        if record.change and isinstance(old, Capture) and isinstance(new, Capture):
            task = asyncio.create_task(self._record_with_offset(row, record.change, old, new))
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)
        else:
            self._record(row)

    def record_probe(self, row_id: int, reserved: Row, call: Call) -> None:
        settled = self.row(call)
        self._books.settle(row_id, reserved, settled)
        self._announce(settled)

    async def _record_with_offset(
        self, row: Row, change: Change, old: Capture, new: Capture
    ) -> None:
        try:
            with contained("inspection"):
                if (offset := await asyncio.to_thread(offset_of, change, old, new)) is not None:
                    row = row._replace(detail=f"{row.detail}, at offset {offset}")
        finally:
            self._record(row)

    def _record(self, row: Row) -> None:
        self._books.record(row)
        self._announce(row)

    def _announce(self, row: Row) -> None:
        for listener in self.listeners:
            with contained("a listener"):
                listener(row)
