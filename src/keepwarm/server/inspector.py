"""Has each exchange inspected, in order, on a thread that is off the path of real traffic."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import TypeAlias, TypeVar

from keepwarm.control.spec import ProxySpec
from keepwarm.engine.protocol import MemoryShort, RequestFinished, RequestStarted
from keepwarm.server.capture import Body, Capture, Captures, pack
from keepwarm.server.driver import Driver
from keepwarm.server.events import Inspection
from keepwarm.server.exchange import Exchange
from keepwarm.server.logs import contained
from keepwarm.system.loop import return_free_memory
from keepwarm.wire.reply import Reply

_T = TypeVar("_T")
_Act: TypeAlias = Callable[[], object]
_Job: TypeAlias = Callable[[], _Act]
"""It runs on the inspector's thread, and returns what is left to do on the loop."""

_LARGEST_BATCH = 32
_HEAD_START_S = 0.1
"""How long a request has the processor to itself before it is inspected."""
_LARGEST_BACKLOG = 512 * 2**20
_BURST, _BURST_OVER_S = 16 * 2**20, 10.0
"""Memory is returned only after a lull, since the next burst would have to map it again."""


class Ticket:
    """One exchange's place in the inspector's queue."""

    def __init__(self, on_start: Callable[[], None], on_finish: Callable[[], None]) -> None:
        self._on_start: Callable[[], None] | None = on_start
        self._on_finish = on_finish
        self._timer = asyncio.get_running_loop().call_later(_HEAD_START_S, self._start)

    def finish(self) -> None:
        self._timer.cancel()
        self._start()
        self._on_finish()

    def _start(self) -> None:
        if self._on_start:
            self._on_start()
            self._on_start = None


class Inspector:
    def __init__(self, driver: Driver, spec: ProxySpec) -> None:
        self._driver = driver
        self._ids = count(1)
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._thread = ThreadPoolExecutor(1, "keepwarm-inspect")
        self._captures = Captures()
        self._inspection = Inspection(spec)
        self._backlog = self._peak_backlog = 0
        self._worker = asyncio.create_task(self._work())

    def admit(self, exchange: Exchange) -> Ticket:
        id_ = next(self._ids)
        finished = partial(self._jobs.put_nowait, partial(self._read_reply, id_, exchange))
        return Ticket(partial(self._started, id_, exchange), finished)

    def afterwards(self, act: _Act) -> None:
        """Do this once the engine knows of every exchange that has ended so far."""
        self._jobs.put_nowait(lambda: act)

    async def catch_up(self) -> None:
        done = asyncio.Event()
        self.afterwards(done.set)
        await done.wait()

    async def close(self) -> None:
        await self.catch_up()
        self._worker.cancel()
        self._thread.shutdown(wait=False)

    def _started(self, id_: int, exchange: Exchange) -> None:
        skip = "inspection fell behind" if self._backlog > _LARGEST_BACKLOG else ""
        if skip:
            exchange.body = []
        self._backlog += sum(map(len, exchange.body))
        self._peak_backlog = max(self._peak_backlog, self._backlog)
        self._jobs.put_nowait(partial(self._read_request, id_, exchange, skip))

    async def _work(self) -> None:
        with contained("the ledger"):  # The first request may continue another process's.
            await self._driver.sync()
        while True:
            with contained("inspection"):
                await self._work_off(await self._next_batch())
                await self._bound_memory()

    async def _next_batch(self) -> list[_Job]:
        """One trip to the thread for each job would not keep up with a busy loop."""
        batch = [await self._next_job()]
        while len(batch) < _LARGEST_BATCH and not self._jobs.empty():
            batch.append(self._jobs.get_nowait())
        return batch

    async def _next_job(self) -> _Job:
        if self._jobs.empty() and self._peak_backlog > _BURST:
            try:
                async with asyncio.timeout(_BURST_OVER_S):
                    return await self._jobs.get()
            except TimeoutError:
                self._peak_backlog = 0
                await self._off_loop(return_free_memory)
        return await self._jobs.get()

    async def _work_off(self, batch: list[_Job]) -> None:
        with contained("the settings"):
            self._driver.refresh_settings()
        for act in await self._off_loop(partial(_results_of, batch)):
            with contained("inspection"):
                if asyncio.iscoroutine(rest := act()):
                    await rest

    def _read_request(self, id_: int, exchange: Exchange, skip: str) -> _Act:
        settings, event = self._driver.settings.current, None
        inspect = partial(self._inspection.request, id_, exchange, settings)
        with contained("inspection"):
            event = inspect(skip)
            encoding = exchange.headers.get("content-encoding", "identity")
            if encoding != "identity" and isinstance(event.capture, Capture):
                # Unpacked it may be a thousand times as large, and a whole batch is read at once.
                event.capture.stored = b"".join(exchange.body), encoding
            if isinstance(event.capture, Capture):
                event.body = Body(event.capture.dialect, *event.capture.stored)
            elif event.outline and exchange.dialect and exchange.body:
                event.body = Body(exchange.dialect, b"".join(exchange.body), encoding)
        size, exchange.body = sum(map(len, exchange.body)), []
        return partial(self._tell_started, event or inspect("a fault in keepwarm"), exchange, size)

    def _tell_started(self, event: RequestStarted, exchange: Exchange, size: int) -> None:
        self._backlog -= size
        self._driver.logins.watch(exchange.route)
        if self._driver.logins.can_refresh(exchange.route):
            event.token_expires = None
        self._driver.tell(event)
        if isinstance(event.capture, Capture):
            self._captures.add(event.capture)

    def _read_reply(self, id_: int, exchange: Exchange) -> _Act:
        event = RequestFinished(id_, Reply(exchange.status), ended=exchange.ended)
        with contained("inspection"):
            event.reply = self._inspection.reply(exchange)
            event.first_token_s = exchange.first_token_s()
        with contained("inspection"):
            event.list_price = self._inspection.hosts.learn(id_, event.reply)
        return partial(self._driver.finish, event)

    async def _bound_memory(self) -> None:
        memory, explainer = self._driver.settings.current.memory_mb * 2**20, self._driver.explainer
        if self._captures.size > (limit := memory - explainer.size):
            limit = memory - explainer.size_besides(self._captures.unpacked())
        if captures := self._captures.to_pack(limit):
            await self._off_loop(partial(pack, captures))
            self._captures.recount(captures)
            limit = memory - explainer.size
        if self._captures.size > limit:
            # A tenth more than is needed, since choosing what to release looks at everything.
            self._driver.tell(MemoryShort(self._captures.size - limit + limit // 10))

    async def _off_loop(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)


def _results_of(batch: list[_Job]) -> list[_Act]:
    acts = []
    for job in batch:
        with contained("inspection"):
            acts.append(job())
    return acts
