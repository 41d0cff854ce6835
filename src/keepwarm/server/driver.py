"""Gives the engine its events and the time, and carries out its commands."""

import asyncio
import math
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import partial

from keepwarm.control.faults import FaultCount
from keepwarm.control.registry import running_proxies
from keepwarm.control.spec import ProxySpec
from keepwarm.control.words import restart_warning
from keepwarm.engine import protocol
from keepwarm.engine.calls import Call
from keepwarm.engine.engine import Engine
from keepwarm.engine.protocol import (
    Command,
    Decline,
    RecordRequest,
    Remember,
    SendProbe,
    SettleProbe,
)
from keepwarm.engine.reasons import Reason, Why
from keepwarm.errors import KeepwarmError
from keepwarm.server.capture import Capture, Delegated
from keepwarm.server.clock import Clock
from keepwarm.server.explainer import Explainer
from keepwarm.server.ledger_writer import LedgerWriter
from keepwarm.server.logs import FaultCounter, contained, log
from keepwarm.server.probe import ByteBudget, Logins, probe_body, probe_headers, send_probe
from keepwarm.server.recorder import Recorder
from keepwarm.server.right_of_way import RightOfWay
from keepwarm.server.signing import Signer
from keepwarm.server.totals import Totals
from keepwarm.server.upstream import Upstream
from keepwarm.store import files
from keepwarm.store.keys import conflicts
from keepwarm.store.settings import LiveSettings
from keepwarm.system.awake import SleepBlocker

_Sender = Callable[[], Awaitable[protocol.ProbeFinished | Reason | None]]
"""It answers how the probe ended, or else why none left."""

_TICK_S = 0.5
"""Timers stand still during sleep, and other processes change files, so both are polled."""
_BATCH_S = 0.05
_LONGEST_TURN_S = 1.0
_PROBE_BYTES_IN_FLIGHT = 64 * 2**20
"""A slow provider must not make thousands of unpacked probes pile up in memory."""
_LEAST_PROBE_BYTES = 2**19
"""So at most 128 are in flight, which leaves the process's open files to real requests."""
_OTHER_ACCOUNT = Reason(Why.LOGIN, "paused: the agent is now logged in to another account")
_OWN_FAULT = Reason(Why.ERRORS, "paused: keepwarm could not build the probe")


class Driver:
    def __init__(
        self,
        spec: ProxySpec,
        settings: LiveSettings,
        upstream: Upstream,
        signer: Signer,
        right_of_way: RightOfWay,
        clock: Clock,
    ) -> None:
        # A restarted proxy keeps its name, but must not reuse its conversations' ids.
        self._life = life = spec.name + secrets.token_hex(2)
        self.settings, self.clock = settings, clock
        self.engine = Engine(settings.current, life)
        self.faults = FaultCount()
        self.ledger_writer = LedgerWriter(life, self.faults)
        self.logins, self.sleep = Logins(), SleepBlocker()
        self.explainer = Explainer(spec.mcp_servers)
        self.recorder = Recorder(spec.name, self.ledger_writer, self.explainer, clock)
        self._upstream, self._signer, self._right_of_way = upstream, signer, right_of_way
        self._budget = ByteBudget(_PROBE_BYTES_IN_FLIGHT)
        self._probes: dict[int, asyncio.Task[Call | Reason | None]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._unwritten = asyncio.Event()
        self.totals = Totals()
        self.recorder.listeners += [self.totals.add, lambda _: self._unwritten.set()]
        self._ticker = asyncio.create_task(self._tick())
        self._ledger_fault = ""
        self._faults_saved = (0, 0)
        self._fault_counter = FaultCounter(self.faults)
        log.addHandler(self._fault_counter)
        self._restarts = spec.restarts
        for session in spec.held:
            self.tell(protocol.HoldLost(session))

    def warnings(self) -> list[str]:
        warnings = [self.settings.current.fault, self.ledger_writer.fault, self.recorder.warning]
        if self._restarts:
            warnings.append(restart_warning(self._restarts))
        if dropped := self.engine.live_entries_dropped:
            full = f"the model of the cache is full, and has dropped {dropped:,} live entries"
            warnings.append(f"{full}; the net may read low")
        return [*filter(None, warnings), *self.faults.warnings(), *conflicts(self.engine.settings)]

    def tell(self, event: protocol.Event) -> list[Command]:
        commands = self.engine.handle(event, self.clock.now())
        for command in commands:
            match command:
                case SendProbe(id_):
                    self._probes[id_] = asyncio.create_task(self._probe(command))
                case protocol.ForgetCredential(Capture() as capture):
                    capture.forget_credential()
                case RecordRequest():
                    self.recorder.record_request(command, self.engine.settings.memory_mb * 2**20)
                case Remember(lesson):
                    self.ledger_writer.remember(lesson)
                case protocol.CacheChanged(entries, dropped):
                    moved = [entry.moved(self.clock.unix_time(0)) for entry in entries]
                    self.ledger_writer.share(protocol.CacheChanged(moved, dropped))
        self._set_timer()
        return commands

    async def finish(self, event: protocol.RequestFinished) -> None:
        """Tells the engine of a reply. Proxies take turns where both could claim one prefix."""
        async with AsyncExitStack() as turn:
            is_contested = self.engine.is_contested(event.id) and not self.ledger_writer.fault
            if is_contested and len(running_proxies()) > 1:
                from filelock import AsyncFileLock  # Slow to import, and one proxy needs none.

                lock = AsyncFileLock(files.state_folder() / "credit.lock", _LONGEST_TURN_S)
                with suppress(OSError):  # A proxy that hangs must not hold up the others.
                    await turn.enter_async_context(lock)
                await self.sync()
                turn.push_async_callback(self.sync)
            self.tell(event)

    def refresh_settings(self) -> None:
        before = self.settings.current
        if self.settings.refresh():
            self.tell(protocol.SettingsChanged(self.settings.current))
            if (fault := self.settings.current.fault) not in ("", before.fault):
                log.warning("%s; requests go on, and probes stop", fault)

    def wake(self) -> None:
        with contained("scheduling"):
            self.refresh_settings()
            for route, expires in self.logins.changed_expiries():
                offset = self.clock.unix_time(0)
                self.tell(protocol.LoginChanged(route, expires and expires - offset))
            self._timer_at = math.inf
            self.tell(protocol.Wakeup())
            if not self.held():
                self.sleep.release()

    def held(self) -> tuple[str, ...]:
        """Returns the names of the sessions that are under a hold."""
        now = self.clock.now()
        return tuple(one.name for one in self.engine.sessions.values() if one.held_until > now)

    async def probe_now(self, session: str) -> Call | Reason | None:
        """Returns the probe as it ended, or why none left."""
        for command in self.tell(protocol.ProbeNow(session)):
            if isinstance(command, Decline):
                return command.reason
            if isinstance(command, SendProbe):
                return await asyncio.shield(self._probes[command.id])
        return None

    async def sync(self) -> None:
        stale, self.totals.stale = self.totals.stale, set()
        if news := await self.ledger_writer.sync(stale):
            lessons, entries = news.recalled.lessons, news.recalled.entries
            if lessons or entries:
                moved = [entry.moved(-self.clock.unix_time(0)) for entry in entries]
                self.tell(protocol.Recalled(lessons, moved))
            self.totals.correct({name: totals.sums for name, totals in news.totals.items()})
            for name, (_, against_cap, first_at) in news.totals.items():
                if first_at is not None:
                    self.totals.started[name] = first_at - self.clock.unix_time(0)
                if name not in self.totals.stale:
                    self.tell(protocol.Spent(name, against_cap, self.totals.of_session(name).saved))
        else:
            self.totals.stale |= stale & self.engine.sessions.keys()
        self._note_ledger_fault()

    def stop_probing(self) -> None:
        """Stops probes for good, however long the proxy still forwards."""
        self.tell(protocol.Stopping())

    def end_sessions(self) -> None:
        with contained("ending the sessions"):
            for session in list(self.engine.sessions):
                self.tell(protocol.Signalled(session, protocol.Signal.EXITED))

    async def close(self) -> None:
        """Flushes the ledger. A probe that is cut off here stays in it at its reserved price."""
        if self.held():
            log.warning("a hold has ended early, since the proxy stopped")
        self.sleep.release()
        self._ticker.cancel()
        if self._timer:
            self._timer.cancel()
        if tasks := {*self._probes.values(), *self.recorder.tasks}:
            _, unfinished = await asyncio.wait(tasks, timeout=0.5)
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
        await self.ledger_writer.close()
        await self._save_faults()
        log.removeHandler(self._fault_counter)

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
            await self._save_faults()

    async def _save_faults(self) -> None:
        if (counts := (self.faults.internal, self.faults.lost_rows)) != self._faults_saved:
            self._faults_saved = counts
            await asyncio.to_thread(self.faults.save, self._life)

    async def _probe(self, order: SendProbe) -> Call | Reason | None:
        try:
            result: Call | Reason | None = _OWN_FAULT
            with contained("a probe"):
                if isinstance(capture := order.capture, Delegated):
                    send = partial(capture.send, order.id, partial(self._still_wanted, order))
                    result = capture.objection() or await self._paid_for(order, send)
                else:
                    assert isinstance(capture, Capture)
                    async with self._budget.taking(max(capture.plain_size, _LEAST_PROBE_BYTES)):
                        objection = self._right_of_way.objection(capture)
                        result = objection or await self._send(order, capture)
            if not isinstance(result, Call):
                self.tell(protocol.ProbeWithheld(order.id, result))
            return result
        finally:
            del self._probes[order.id]

    async def _send(self, order: SendProbe, capture: Capture) -> Call | Reason | None:
        body = await asyncio.to_thread(probe_body, capture, plain=order.plain)
        headers = probe_headers(capture, await self.logins.current_token(capture.route))
        if headers is None:
            return _OTHER_ACCOUNT
        try:
            await self._signer.sign("POST", capture.url, headers, [body])
        except KeepwarmError as error:
            return Reason(Why.LOGIN, f"paused: {error}")

        async def send() -> protocol.ProbeFinished | Reason | None:
            objection = self._right_of_way.objection(capture)
            if objection or not self._still_wanted(order):
                return objection
            way = self._right_of_way
            reply, seen = await send_probe(self._upstream, way, capture, headers, body)
            return protocol.ProbeFinished(order.id, reply, seen)

        return await self._paid_for(order, send)

    def _still_wanted(self, order: SendProbe) -> bool:
        self.refresh_settings()
        return self.engine.still_wants(order.id, self.clock.now())

    async def _paid_for(self, order: SendProbe, send: _Sender) -> Call | Reason | None:
        """Reserves the probe's price, has it sent, and settles."""
        # Until it is settled, the column of a miss's cost holds what its miss would add.
        reserved = self.recorder.row(order.call)._replace(extra=order.miss_surcharge)
        limits = self.settings.current.under_hold() if order.held else self.settings.current
        row_id = await self.ledger_writer.reserve(reserved, limits)
        if not isinstance(row_id, int):
            self._note_ledger_fault()
            return row_id
        if not isinstance(outcome := await send(), protocol.ProbeFinished):
            self.ledger_writer.settle(row_id, reserved, None)
            return outcome
        commands = self.tell(outcome)
        call = next(command.call for command in commands if isinstance(command, SettleProbe))
        self.recorder.record_probe(row_id, reserved, call)
        return call

    def _set_timer(self) -> None:
        if (at := self.engine.wakeup_at) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            delay_s = max(0.001, at - self.clock.now())
            self._timer = asyncio.get_running_loop().call_later(delay_s, self.wake)
            self._timer_at = at

    def _note_ledger_fault(self) -> None:
        if self.ledger_writer.fault != self._ledger_fault:
            self._ledger_fault = self.ledger_writer.fault
            if self.ledger_writer.fault:
                log.warning("%s; requests go on, and probes stop", self.ledger_writer.fault)
            self.tell(protocol.LedgerChanged(self.ledger_writer.fault))
