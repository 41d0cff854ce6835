"""A hold keeps the machine awake until it ends, and says so if its agent or proxy ends it."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from keepwarm.engine.protocol import Signal
from keepwarm.server import driver
from keepwarm.simulator import Simulator
from tests.server.test_hooks import named
from tests.support.proxy import chat, running, until


async def hold(proxy, session):
    await proxy.post(chat(), headers=named(session))
    answer = await proxy.proxy.control.hold(session, 600, force=True)
    assert answer["ok"]
    return answer


@pytest.fixture
def power(monkeypatch):
    """Stands in for the system's service, and counts the blocks on sleep."""
    service = SimpleNamespace(agrees=True, blocks=0)

    @contextmanager
    def keep_running(on_fail):
        service.blocks += service.agrees
        yield SimpleNamespace(active=service.agrees)
        service.blocks -= service.agrees

    monkeypatch.setattr("wakepy.keep.running", keep_running)
    return service


@pytest.mark.parametrize("ending", ["time", "prompt", "done", "stop"])
async def test_the_machine_stays_awake_for_a_hold_and_no_longer(power, ending):
    async with Simulator() as sim, running(sim.url) as proxy:
        await hold(proxy, "s")
        assert "kept from idle sleep" in (await hold(proxy, "s"))["message"]
        await proxy.idle(500, sim)
        assert power.blocks == 1
        if ending == "time":
            await proxy.idle(101, sim)
        elif ending == "prompt":
            await proxy.post(chat(2), headers=named("s"))
        elif ending == "done":
            await proxy.proxy.control.order("done", "s")
        await until(lambda: ending == "stop" or not power.blocks)
    await until(lambda: not power.blocks)


async def test_a_hold_says_so_where_the_machine_cannot_be_kept_awake(power):
    power.agrees = False
    async with Simulator() as sim, running(sim.url) as proxy:
        answer = await hold(proxy, "s")
    assert "cannot be kept awake" in answer["message"] and not answer["stays_awake"]


@pytest.mark.parametrize("moved_on", [False, True])
async def test_an_exit_is_not_blamed_for_a_hold_that_the_user_left_earlier(moved_on):
    async with Simulator() as sim, running(sim.url) as proxy:
        await hold(proxy, "first")
        proxy.proxy.control.signal("first", Signal.EXITED)
        if moved_on:
            await proxy.post(chat(salt="other"), headers=named("second"))
        await proxy.status()
        assert (await proxy.proxy.control.seen())["was_held"] is not moved_on


async def test_a_server_that_stops_during_a_hold_says_so(monkeypatch):
    said = []
    monkeypatch.setattr(driver.log, "warning", said.append)
    async with Simulator() as sim, running(sim.url) as proxy:
        await hold(proxy, "s")
    assert said == ["a hold has ended early, since the proxy stopped"]
