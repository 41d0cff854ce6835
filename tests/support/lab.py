"""Runs the lab's experiments over real sockets, on a virtual clock."""

import json
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestServer

from keepwarm.engine.settings import Settings
from keepwarm.lab.clock import VirtualClock
from keepwarm.lab.conduct import conduct
from keepwarm.lab.plan import Choices, freeze
from keepwarm.lab.result import LabResult
from keepwarm.lab.runner import Progress
from keepwarm.lab.target import resolve
from keepwarm.simulator import Simulator

CONTROL = Choices(output_cap=96, pause_s=1.5)


async def run_at(url, design, choices=CONTROL, clock=None, progress=None, **where):
    target = resolve(Settings(), url=url, **{"model": "kimi-k3", **where})
    run = freeze(target, design, choices)
    await conduct(run, target, progress or Progress(), clock or VirtualClock())
    return LabResult.of(run)


async def run_simulated(design, choices=CONTROL, *, faults=(), where=None, clock=None, **switches):
    """The result, and the calls that the simulator received."""
    clock = clock or VirtualClock()
    async with Simulator(clock=clock.wall, **switches) as simulator:
        simulator.fail(*faults)
        result = await run_at(simulator.url, design, choices, clock, **where or {})
    return result, simulator.calls


def stream(*events):
    """A chat stream. Events that are bytes go out as they are."""
    lines = (event if isinstance(event, bytes) else json.dumps(event).encode() for event in events)
    return b"".join(b"data: %s\n\n" % line for line in (*lines, b"[DONE]"))


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


@asynccontextmanager
async def scripted(bodies):
    """A server that answers each call with the next body, and yields its URL."""
    remaining = iter(bodies)

    async def answer(_):
        return web.Response(body=next(remaining), content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer)
    async with TestServer(app) as server:
        yield str(server.make_url(""))
