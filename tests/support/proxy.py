"""A real proxy on a real socket, inside the test's own event loop."""

import asyncio
import json
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass

import aiohttp

from keepwarm.bridges.hooks import agent_endpoints
from keepwarm.control.spec import ProxySpec, Route, listen
from keepwarm.server.clock import Clock
from keepwarm.server.serving import RunningProxy, serving
from keepwarm.store import files

KEY = "sk-made-up-key"
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


def chat(turns=1, *, tokens=4000, salt="", **fields):
    """A conversation's request after this many turns; each extends the one before."""
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": salt + "word" * tokens},
    ]
    for turn in range(1, turns):
        messages += [
            {"role": "assistant", "content": f"Answer {turn}."},
            {"role": "user", "content": f"Question {turn}?"},
        ]
    return {"model": "kimi-k3", "messages": messages, "max_tokens": 1000, **fields}


def ledger_rows(where="1"):
    with closing(sqlite3.connect(files.ledger_file())) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(f"SELECT * FROM calls WHERE {where} ORDER BY id")]


async def until(condition, timeout_s=20):
    async with asyncio.timeout(timeout_s):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


class SkippingTime:
    """The real clocks plus what a test has skipped, so that nobody waits for minutes."""

    def __init__(self):
        self.skipped = self.slept = 0.0

    def wall(self):
        return time.time() + self.skipped + self.slept

    def monotonic(self):
        return time.monotonic() + self.skipped


@dataclass
class Running:
    proxy: RunningProxy
    spec: ProxySpec
    client: aiohttp.ClientSession
    time: SkippingTime

    @property
    def url(self):
        return f"{self.proxy.url}/up"

    async def post(self, body, path="/chat/completions", key=KEY, headers=None):
        """Returns the status and the body, once the engine has heard of the request."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {key}", **(headers or {})}
        async with self.client.post(self.url + path, data=data, headers=headers) as response:
            answer = response.status, await response.read()
        await self.status()
        return answer

    async def status(self):
        return await self.proxy.control.status()

    async def misses(self):
        return (await self.proxy.control.seen())["misses"]

    async def conversations(self):
        return [c for s in (await self.status())["sessions"] for c in s["conversations"]]

    async def idle(self, seconds, simulator=None):
        """Let this much time pass, stopping at each of the engine's alarms until its probes end."""
        driver = self.proxy.driver
        end = driver.clock.now() + seconds
        while (now := driver.clock.now()) < end:
            step = max(0.0, min(driver.engine.wakeup_at, end) - now) + 0.001
            self.time.skipped += step
            if simulator:
                simulator.advance(step)
            driver.wake()
            await until(lambda: not driver.engine.is_probing)
        await self.status()


@asynccontextmanager
async def running(upstream_url, *, route=None, spec=None, **settings):
    """A proxy whose route `up` goes to the URL. Write a dotted setting as `route__up__lifetime`.

    The host is said to bill by the token. A setting of None is left unset.
    """
    overrides = {"enabled": "true", "mode": "fixed", "route.up.provider": "per-token"}
    overrides |= {key.replace("__", "."): value for key, value in settings.items()}
    overrides = {key: str(value) for key, value in overrides.items() if value is not None}
    spec = ProxySpec((Route("up", upstream_url, **(route or {})),), overrides, **(spec or {}))
    times = SkippingTime()
    clock = Clock(times.wall, times.monotonic)
    with listen() as listener:
        async with (
            serving(spec, listener, agent_endpoints, drain_s=0.1, clock=clock) as proxy,
            aiohttp.ClientSession(auto_decompress=False) as client,
        ):
            yield Running(proxy, spec, client, times)
