"""Reads finished and running exchanges, in order, off the path of real traffic."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from typing import TypeVar

from keepwarm.control.spec import ProxySpec
from keepwarm.engine.events import MemoryShort, RequestFinished
from keepwarm.server.capture import Capture, Captures, pack
from keepwarm.server.exchange import Exchange
from keepwarm.server.faults import contained
from keepwarm.server.inspection import inspect_reply, inspect_request
from keepwarm.server.keeper import Keeper
from keepwarm.server.process import return_free_memory
from keepwarm.wire.reply import Reply
from keepwarm.wire.skimming import Skimmer

_T = TypeVar("_T")
_HEAD_START_S = 0.1
"""How long a request has the processor to itself before it is inspected."""
_LARGEST_BACKLOG = 512 * 2**20
_BURST, _BURST_OVER_S = 16 * 2**20, 10.0
"""Memory is returned only after a lull, since the next burst would have to map it again."""


class Ticket:
    """One exchange's place in the observer's queue."""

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


class Observer:
    def __init__(self, keeper: Keeper, spec: ProxySpec) -> None:
        self._keeper, self._spec = keeper, spec
        self._ids = count(1)
        self._jobs: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self._thread = ThreadPoolExecutor(1, "keepwarm-inspect")
        self._captures = Captures()
        self._skimmer = Skimmer()
        self._backlog = self._peak_backlog = 0
        self._worker = asyncio.create_task(self._work())

    def admit(self, exchange: Exchange) -> Ticket:
        id_ = next(self._ids)
        return Ticket(partial(self._started, id_, exchange), partial(self._finished, id_, exchange))

    def afterwards(self, act: Callable[[], object]) -> None:
        """Do this once the engine knows of every exchange that has ended so far."""

        async def job() -> None:
            act()

        self._jobs.put_nowait(job)

    async def catch_up(self) -> None:
        done = asyncio.Event()
        self.afterwards(done.set)
        await done.wait()

    async def close(self) -> None:
        await self.catch_up()
        self._worker.cancel()
        self._thread.shutdown(wait=False)

    def _started(self, id_: int, exchange: Exchange) -> None:
        size = sum(map(len, exchange.body))
        skip = "inspection fell behind" if self._backlog > _LARGEST_BACKLOG else ""
        if skip:
            exchange.body, size = [], 0
        self._backlog += size
        self._peak_backlog = max(self._peak_backlog, self._backlog)
        self._jobs.put_nowait(partial(self._read_request, id_, exchange, size, skip))

    def _finished(self, id_: int, exchange: Exchange) -> None:
        self._jobs.put_nowait(partial(self._read_reply, id_, exchange))

    async def _work(self) -> None:
        while True:
            with contained("inspection"):
                await (await self._next_job())()

    async def _next_job(self) -> Callable[[], Awaitable[None]]:
        if self._jobs.empty() and self._peak_backlog > _BURST:
            try:
                async with asyncio.timeout(_BURST_OVER_S):
                    return await self._jobs.get()
            except TimeoutError:
                self._peak_backlog = 0
                await self._off_loop(return_free_memory)
        return await self._jobs.get()

    async def _read_request(self, id_: int, exchange: Exchange, size: int, skip: str) -> None:
        self._keeper.refresh_settings()
        settings = self._keeper.settings.current
        inspect = partial(inspect_request, id_, exchange, settings, self._spec, self._skimmer)
        event = None
        with contained("inspection"):
            event = await self._off_loop(partial(inspect, skip))
        exchange.body = []
        self._backlog -= size
        event = event or inspect("a fault in keepwarm")
        self._keeper.logins.watch(exchange.route)
        self._keeper.tell(event)
        if isinstance(event.capture, Capture):
            self._captures.add(event.capture)

    async def _read_reply(self, id_: int, exchange: Exchange) -> None:
        reply = Reply(exchange.status)
        with contained("inspection"):
            reply = await self._off_loop(partial(inspect_reply, exchange))
        self._keeper.tell(RequestFinished(id_, reply))
        await self._bound_memory()

    async def _bound_memory(self) -> None:
        limit = self._keeper.settings.current.memory_mb * 2**20
        while capture := self._captures.next_to_pack(limit):
            await self._off_loop(partial(pack, capture))
            self._captures.recount(capture)
        if self._captures.size > limit:
            # A tenth more than is needed, since choosing what to release looks at everything.
            self._keeper.tell(MemoryShort(self._captures.size - limit + limit // 10))

    async def _off_loop(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
