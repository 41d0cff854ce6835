"""The real proxy between a script and the simulator, on a clock that can jump."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import aiohttp

from keepwarm.control.spec import ProxySpec, Route, listen, new_secret
from keepwarm.demo.script import Seller, Step
from keepwarm.engine.protocol import Signal
from keepwarm.errors import KeepwarmError
from keepwarm.server.clock import Clock
from keepwarm.server.serving import Proxy, serving
from keepwarm.simulator import ReceivedCall, Simulator
from keepwarm.wire.sender import SESSION_HEADER

_POLL_S = 0.001


class _Time:
    """The real clocks, both moved by the same amount."""

    def __init__(self, start: float) -> None:
        self.shift_s = start - time.time()

    def wall(self) -> float:
        return time.time() + self.shift_s

    def monotonic(self) -> float:
        return time.monotonic() + self.shift_s


class Stage:
    def __init__(self, proxy: Proxy, client: aiohttp.ClientSession, times: _Time) -> None:
        self._proxy, self._client, self._time = proxy, client, times

    async def play(self, steps: Iterable[Step]) -> None:
        control = self._proxy.control
        for step in sorted(steps, key=lambda step: step.at):
            await self.skip_to(step.at)
            if step.body is None:
                control.signal(step.session, Signal.EXITED)
                await control.status()
            else:
                await self._send(step)
                await control.status(step.session)  # The engine has then heard of the request.

    async def skip_to(self, at: float) -> None:
        """Time jumps from each of the engine's alarms to the next, and waits there for probes."""
        driver = self._proxy.control.driver
        while (left_s := at - self._time.wall()) > 0:
            alarm_s = driver.engine.wakeup_at - driver.clock.now()
            self._time.shift_s += max(0.0, min(alarm_s, left_s)) + _POLL_S
            driver.wake()
            while driver.engine.is_probing:
                await asyncio.sleep(_POLL_S)

    async def _send(self, step: Step) -> None:
        headers = {
            "authorization": "Bearer sk-made-up",
            "anthropic-version": "2023-06-01",
            "user-agent": step.user_agent,
            SESSION_HEADER: step.session,
        }
        url = self._proxy.url + step.path
        async with self._client.post(url, json=step.body, headers=headers) as response:
            answer = await response.text()
        if not response.ok:
            raise KeepwarmError(f"a demo request was answered {response.status}: {answer}")


@asynccontextmanager
async def staged(sellers: Sequence[Seller], start: float, *, probes: bool) -> AsyncIterator[Stage]:
    """For use inside `scratch_home`. The proxy has its default settings."""
    times = _Time(start)
    async with AsyncExitStack() as stack:
        routes = []
        for seller in sellers:
            simulator = Simulator(
                seller.route, clock=times.wall, on_call=_forget,
                lifetime=seller.lifetime_s, miss_rate=seller.miss_rate,
            )  # fmt: skip
            await stack.enter_async_context(simulator)
            routes.append(Route(seller.route, simulator.url, provider=seller.route))
        spec = ProxySpec(tuple(routes), {"enabled": str(probes).lower()}, secret=new_secret())
        clock = Clock(times.wall, times.monotonic)
        listener = stack.enter_context(listen())
        proxy = await stack.enter_async_context(serving(spec, listener, drain_s=0.1, clock=clock))
        yield Stage(proxy, await stack.enter_async_context(aiohttp.ClientSession()), times)


@contextmanager
def scratch_home() -> Iterator[None]:
    """Meanwhile this process has settings, a ledger and a list of proxies of its own."""
    own = os.environ.get("KEEPWARM_HOME")
    with tempfile.TemporaryDirectory(prefix="keepwarm-demo-") as folder:
        os.environ["KEEPWARM_HOME"] = folder
        try:
            yield
        finally:
            del os.environ["KEEPWARM_HOME"]
            if own is not None:
                os.environ["KEEPWARM_HOME"] = own


def _forget(_: ReceivedCall) -> None:
    pass
