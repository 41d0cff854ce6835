"""Gives the engine its events and the time, and carries out its commands."""

import asyncio
import math
import secrets
from collections.abc import Callable
from contextlib import suppress

from keepwarm.engine import events
from keepwarm.engine.calls import Call, Role
from keepwarm.engine.commands import (
    Command,
    Decline,
    RecordRequest,
    Remember,
    SendProbe,
    SettleProbe,
)
from keepwarm.engine.engine import Engine
from keepwarm.engine.reasons import Reason, Why
from keepwarm.server.books import Books
from keepwarm.server.capture import Capture, offset_of
from keepwarm.server.clock import Clock
from keepwarm.server.faults import contained, log
from keepwarm.server.logins import Logins
from keepwarm.server.prober import probe_body, probe_headers, send_probe
from keepwarm.server.upstream import Upstream
from keepwarm.store.keys import conflicts
from keepwarm.store.rows import Row, row_of
from keepwarm.store.settings import LiveSettings
from keepwarm.text import counted
from keepwarm.wire.outline import Change

_TICK_S = 0.5
"""Timers stand still during sleep, and other processes change files, so both are polled."""
_BATCH_S = 0.05
_OTHER_ACCOUNT = Reason(Why.LOGIN, "paused: the agent is now logged in to another account")
_OWN_FAULT = Reason(Why.ERRORS, "paused: keepwarm could not build the probe")


class Keeper:
    def __init__(self, name: str, settings: LiveSettings, upstream: Upstream, clock: Clock) -> None:
        # A restarted proxy keeps its name, but must not reuse its conversations' ids.
        life = name + secrets.token_hex(2)
        self.settings, self.clock = settings, clock
        self.engine = Engine(settings.current, life)
        self.books = Books(life)
        self.logins = Logins()
        self.listeners: list[Callable[[Row], None]] = []
        """Each is told of every finished request and probe."""
        self._name, self._upstream = name, upstream
        self._probes: dict[int, asyncio.Task[Call | Reason | None]] = {}
        self._notes: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._unwritten = asyncio.Event()
        self._ticker = asyncio.create_task(self._tick())
        self._ledger_fault = ""
        self._not_inspected, self._why_not_inspected = 0, ""

    def warnings(self) -> list[str]:
        warnings = [self.settings.fault, self.books.fault]
        if self._not_inspected:
            many = counted(self._not_inspected, "request")
            warnings.append(f"{many} forwarded but not inspected: {self._why_not_inspected}")
        return [*filter(None, warnings), *conflicts(self.engine.settings)]

    def tell(self, event: events.Event) -> list[Command]:
        commands = self.engine.handle(event, self.clock.now())
        for command in commands:
            match command:
                case SendProbe(id_):
                    self._probes[id_] = asyncio.create_task(self._probe(command))
                case RecordRequest():
                    self._record(command)
                case Remember(lesson):
                    self.books.remember(lesson)
        self._set_timer()
        return commands

    def refresh_settings(self) -> None:
        fault = self.settings.fault
        if self.settings.refresh():
            self.tell(events.SettingsChanged(self.settings.current))
        if self.settings.fault not in ("", fault):
            log.warning("%s; the earlier settings stay in force", self.settings.fault)

    def wake(self) -> None:
        with contained("scheduling"):
            self.refresh_settings()
            for route, expires in self.logins.changed_expiries():
                offset = self.clock.unix_time(0)
                self.tell(events.LoginChanged(route, expires and expires - offset))
            self._timer_at = math.inf
            self.tell(events.Wakeup())

    async def probe_now(self, session: str) -> Call | Reason | None:
        """The probe as it ended, or why none left."""
        for command in self.tell(events.ProbeNow(session)):
            if isinstance(command, Decline):
                return command.reason
            if isinstance(command, SendProbe):
                return await asyncio.shield(self._probes[command.id])
        return None

    async def sync(self) -> None:
        if lessons := await self.books.sync():
            self.tell(events.Recalled(lessons))
        self._note_ledger_fault()

    async def close(self) -> None:
        """A probe that is cut off here stays in the ledger at its reserved price."""
        for session in list(self.engine.tracker.sessions):
            self.tell(events.Signalled(session, events.Signal.EXITED))
        self._ticker.cancel()
        if self._timer:
            self._timer.cancel()
        if tasks := {*self._probes.values(), *self._notes}:
            _, unfinished = await asyncio.wait(tasks, timeout=0.5)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.books.close()

    async def _tick(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_TICK_S):
                    await self._unwritten.wait()
                await asyncio.sleep(_BATCH_S)
            self._unwritten.clear()
            self.wake()
            with contained("the ledger"):
                await self.sync()

    async def _probe(self, order: SendProbe) -> Call | Reason | None:
        try:
            result: Call | Reason | None = _OWN_FAULT
            with contained("a probe"):
                result = await self._send(order)
            if not isinstance(result, Call):
                self.tell(events.ProbeWithheld(order.id, result))
            return result
        finally:
            del self._probes[order.id]

    async def _send(self, order: SendProbe) -> Call | Reason | None:
        capture, settings = order.capture, self.settings.current
        assert isinstance(capture, Capture)
        body = await asyncio.to_thread(probe_body, capture, settings.maxoutput)
        headers = probe_headers(capture, await self.logins.current_token(capture.route))
        if headers is None:
            return _OTHER_ACCOUNT
        reserved = self._row(order.call)
        row_id = await self.books.reserve(reserved, settings)
        if not isinstance(row_id, int):
            self._note_ledger_fault()
            return row_id
        self.refresh_settings()
        if not self.engine.still_wants(order.id, self.clock.now()):
            self.books.settle(row_id, reserved, None)
            return None
        reply, seen = await send_probe(self._upstream, capture, headers, body, settings.maxoutput)
        commands = self.tell(events.ProbeFinished(order.id, reply, seen))
        call = next(command.call for command in commands if isinstance(command, SettleProbe))
        self.books.settle(row_id, reserved, settled := self._row(call))
        self._announce(settled)
        return call

    def _record(self, command: RecordRequest) -> None:
        row = self._row(command.call)
        if command.call.role is Role.NOT_INSPECTED:
            self._not_inspected, self._why_not_inspected = self._not_inspected + 1, row.detail
        conversation = self.engine.tracker.conversations.get(row.conversation)
        old, new = command.predecessor, conversation.hold.capture if conversation else None
        if command.change and isinstance(old, Capture) and isinstance(new, Capture):
            note = asyncio.create_task(self._record_with_offset(row, command.change, old, new))
            self._notes.add(note)
            note.add_done_callback(self._notes.discard)
        else:
            self.books.record(row)
            self._announce(row)

    async def _record_with_offset(
        self, row: Row, change: Change, old: Capture, new: Capture
    ) -> None:
        try:
            with contained("inspection"):
                if (offset := await asyncio.to_thread(offset_of, change, old, new)) is not None:
                    row = row._replace(detail=f"{row.detail}, at offset {offset}")
        finally:
            self.books.record(row)
            self._announce(row)

    def _set_timer(self) -> None:
        if (at := self.engine.wakeup_at) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            delay_s = max(0.001, at - self.clock.now())
            self._timer, self._timer_at = (
                asyncio.get_running_loop().call_later(delay_s, self.wake),
                at,
            )

    def _note_ledger_fault(self) -> None:
        if self.books.fault != self._ledger_fault:
            self._ledger_fault = self.books.fault
            if self.books.fault:
                log.warning("%s; requests go on, and probes stop", self.books.fault)
            self.tell(events.LedgerChanged(self.books.fault))

    def _row(self, call: Call) -> Row:
        return row_of(call, self.clock.unix_time(call.started), self._name)

    def _announce(self, row: Row) -> None:
        self._unwritten.set()
        for listener in self.listeners:
            with contained("a listener"):
                listener(row)
