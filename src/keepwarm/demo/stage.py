"""A made-up agent, the real proxy and the simulator, on a clock that can jump."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import aiohttp

from keepwarm.control.spec import ProxySpec, Route, listen, new_secret
from keepwarm.engine.protocol import Signal
from keepwarm.errors import KeepwarmError
from keepwarm.server.clock import Clock
from keepwarm.server.serving import RunningProxy, serving
from keepwarm.simulator import ReceivedCall, Simulator
from keepwarm.wire.document import Json
from keepwarm.wire.prefixes import BYTES_PER_TOKEN
from keepwarm.wire.sender import PROJECT_HEADER, SESSION_HEADER

_LINE = "def renew(entry, now): return entry.touch(now) if entry.alive(now) else None\n"
_QUESTION_TOKENS = 1500


class SimulatedRoute(NamedTuple):
    """A simulated provider, and the route to it."""

    name: str
    """Also the simulator's style, and whose rules and prices keepwarm applies."""
    model: str
    lifetime_s: float
    miss_rate: float = 0.0


class Cue(NamedTuple):
    at: float
    session: str
    path: str
    user_agent: str
    project: str
    body: Json | None
    """None when the user quits the agent."""


@dataclass
class Script:
    """One session. Change its fields between requests, as a user or an agent would."""

    session: str
    route: SimulatedRoute
    user_agent: str
    at: float
    model: str
    project: str = ""
    system: str = "You are a careful coding agent."
    effort: str = "high"
    tools: list[str] = field(default_factory=lambda: ["bash", "read", "edit"])
    history: list[str] = field(default_factory=list)
    cues: list[Cue] = field(default_factory=list)

    def ask(self, after_s: float, tokens: int = _QUESTION_TOKENS) -> None:
        self.at += after_s
        if self.history:
            self.history.append("Done. What next?")
        code = _LINE * (tokens * BYTES_PER_TOKEN // len(_LINE))
        self.history.append(f"Turn {len(self.cues) + 1} of {self.session}. Review this:\n{code}")
        is_messages = self.route.name == "anthropic"
        endpoint = "messages" if is_messages else "chat/completions"
        self._add(endpoint, self._messages_body() if is_messages else self._chat_body())

    def quit(self, after_s: float) -> None:
        self.at += after_s
        self._add("", None)

    def _add(self, endpoint: str, body: Json | None) -> None:
        path = f"/{self.route.name}/v1/{endpoint}"
        self.cues.append(Cue(self.at, self.session, path, self.user_agent, self.project, body))

    def _turns(self) -> list[Json]:
        roles = ("user", "assistant")
        return [{"role": roles[n % 2], "content": text} for n, text in enumerate(self.history)]

    def _chat_body(self) -> Json:
        schemas = [{"name": name, "parameters": {"type": "object"}} for name in self.tools]
        return {
            "model": self.model,
            "messages": [{"role": "system", "content": self.system}, *self._turns()],
            "tools": [{"type": "function", "function": schema} for schema in schemas],
            "reasoning_effort": self.effort,
            "max_tokens": 8000,
            "stream": True,
            "stream_options": {"include_usage": True},
        }

    def _messages_body(self) -> Json:
        *earlier, last = self._turns()
        marked = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
        return {
            "model": self.model,
            "system": self.system,
            "messages": [*earlier, {**last, "content": [marked]}],
            "tools": [{"name": name, "input_schema": {"type": "object"}} for name in self.tools],
            "output_config": {"effort": self.effort},
            "max_tokens": 8000,
            "stream": True,
        }


_POLL_S = 0.001
_LATENCY_S, _TOKENS_READ_A_SECOND = 0.8, 8000


class _Time:
    """The real clocks, both moved by the same amount."""

    def __init__(self, start: float) -> None:
        self.shift_s = start - time.time()

    def wall(self) -> float:
        return time.time() + self.shift_s

    def monotonic(self) -> float:
        return time.monotonic() + self.shift_s

    def pass_for(self, call: ReceivedCall) -> None:
        """A model takes time to read what is not cached."""
        uncached = call.prompt_tokens - call.cached_tokens
        self.shift_s += _LATENCY_S + uncached / _TOKENS_READ_A_SECOND


class Stage:
    def __init__(self, proxy: RunningProxy, client: aiohttp.ClientSession, times: _Time) -> None:
        self._proxy, self._client, self._time = proxy, client, times

    async def play(self, cues: Iterable[Cue]) -> None:
        control = self._proxy.control
        for cue in sorted(cues, key=lambda cue: cue.at):
            await self.skip_to(cue.at)
            if cue.body is None:
                control.signal(cue.session, Signal.EXITED)
                await control.status()
            else:
                await self._send(cue)
                await control.status(cue.session)  # The engine has then heard of the request.

    async def skip_to(self, at: float) -> None:
        """Time jumps from each of the engine's alarms to the next, and waits there for probes."""
        driver = self._proxy.driver
        while (left_s := at - self._time.wall()) > 0:
            alarm_s = driver.engine.wakeup_at - driver.clock.now()
            self._time.shift_s += max(0.0, min(alarm_s, left_s)) + _POLL_S
            driver.wake()
            while driver.engine.is_probing:
                await asyncio.sleep(_POLL_S)

    async def hold(self, session: str, duration_s: float) -> None:
        await self._proxy.control.hold(session, duration_s, force=True)

    async def _send(self, cue: Cue) -> None:
        headers = {
            "authorization": "Bearer sk-made-up",
            "anthropic-version": "2023-06-01",
            "user-agent": cue.user_agent,
            SESSION_HEADER: cue.session,
            PROJECT_HEADER: cue.project,
        }
        url = self._proxy.url + cue.path
        async with self._client.post(url, json=cue.body, headers=headers) as response:
            answer = await response.text()
        if not response.ok:
            raise KeepwarmError(f"a demo request was answered {response.status}: {answer}")


@asynccontextmanager
async def staged(
    routes: Sequence[SimulatedRoute], start: float, *, probes: bool
) -> AsyncIterator[Stage]:
    """For use inside `scratch_home`. The proxy has its default settings."""
    times = _Time(start)
    async with AsyncExitStack() as stack:
        served = []
        for route in routes:
            simulator = Simulator(
                route.name, clock=times.wall, on_call=times.pass_for,
                lifetime=route.lifetime_s, miss_rate=route.miss_rate,
            )  # fmt: skip
            await stack.enter_async_context(simulator)
            served.append(Route(route.name, simulator.url))
        chosen = {f"route.{route.name}.provider": route.name for route in served}
        chosen["enabled"] = str(probes).lower()
        spec = ProxySpec(tuple(served), chosen, secret=new_secret())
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
