"""A hold that ends with its agent or its proxy says so."""

import pytest

from keepwarm.engine.protocol import Signal
from keepwarm.server import driver
from keepwarm.simulator import Simulator
from tests.server.test_hooks import named
from tests.support.proxy import chat, running


async def hold(proxy, session):
    await proxy.post(chat(), headers=named(session))
    assert (await proxy.proxy.control.hold(session, 600, force=True))["ok"]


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
