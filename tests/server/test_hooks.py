"""What an agent's status line and hooks get from a real proxy."""

import asyncio
import json
import subprocess
import sys

from keepwarm.control import hook, registry
from keepwarm.simulator import Simulator
from tests.support.proxy import chat, running


def named(session):
    return {"x-keepwarm-session": session}


async def ask(proxy, what, **body):
    return await asyncio.to_thread(hook.ask, registry.file_of(proxy.spec.name), what, body)


async def warning(proxy):
    address = hook.address_in(registry.file_of(proxy.spec.name))
    return (await asyncio.to_thread(address.ask, "agent/poll", {"session": "s"}))["warning"]


async def output_of(*command, given):
    options = {"input": json.dumps(given), "text": True, "capture_output": True, "check": True}
    return await asyncio.to_thread(subprocess.run, command, **options)


async def test_the_line_is_that_of_the_session_on_standard_input():
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat(tokens=10), headers=named("small"))
        await proxy.post(chat(), headers=named("large"))
        command = sys.executable, "-m", "keepwarm", "status", "--line"
        small, large = [
            await output_of(*command, given={"session_id": s}) for s in ("small", "large")
        ]
    assert "prefix too small" in small.stdout and "next probe 4:" in large.stdout


async def test_with_probes_off_a_prompt_into_a_large_expired_cache_is_warned_of_once():
    async with Simulator() as sim, running(sim.url, enabled="false") as proxy:
        await proxy.post(chat(tokens=100_000), headers=named("s"))
        assert "expires in 5:00" in (await ask(proxy, "agent/line", session_id="s"))["line"]
        await proxy.idle(400, sim)
        first, second = [await warning(proxy) for _ in "12"]
        await proxy.post(chat(2, tokens=100_000), headers=named("s"))
        line = (await ask(proxy, "agent/line", session_id="s"))["line"]
    assert second == ""
    assert "100k tokens ($0.27" in first
    assert "miss: expiry" in line


async def test_the_warning_can_be_switched_off():
    async with Simulator() as sim, running(sim.url, enabled="false", warn="false") as proxy:
        await proxy.post(chat(tokens=100_000), headers=named("s"))
        await proxy.idle(400, sim)
        assert not await warning(proxy)


async def test_a_model_switch_in_the_status_line_ends_the_probes():
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat(), headers=named("s"))
        for model in ("one", "another"):
            await ask(proxy, "agent/line", session_id="s", model=model)
        await proxy.idle(400, sim)
    assert len(sim.calls) == 1


async def test_a_status_line_that_lags_behind_the_new_models_request_ends_no_probes():
    async with Simulator() as sim, running(sim.url) as proxy:
        for model in ("kimi-k3", "kimi-k3.1-pro"):
            await proxy.post(chat(model=model), headers=named("s"))
            await ask(proxy, "agent/line", session_id="s", model=model.title())
        await proxy.idle(400, sim)
    assert [call.json["model"] for call in sim.calls[2:]] == ["kimi-k3.1-pro"]
