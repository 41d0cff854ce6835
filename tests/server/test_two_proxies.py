"""Two proxies with one ledger count each saving once, and hold each session once."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.engine.protocol import Hold
from keepwarm.simulator import Simulator
from tests.server.test_hooks import named
from tests.support.proxy import chat, ledger_rows, running


@asynccontextmanager
async def two_proxies():
    async with Simulator() as sim, running(sim.url) as one, running(sim.url) as two:
        yield sim, one, two


async def idle(seconds, sim, one, two):
    for _ in range(seconds // 50):
        await one.idle(50, sim)
        await two.idle(50)


def with_shared_opening(task, turns):
    body = chat(turns, tokens=3000, salt=task)
    body["messages"][0]["content"] = "rule" * 20_000
    return body


async def test_terminals_that_start_and_return_together_are_credited_once_for_what_they_share():
    async with two_proxies() as (sim, one, two):

        def both(turns):
            tasks = {"a": one, "b": two}.items()
            posts = (p.post(with_shared_opening(t, turns), headers=named(t)) for t, p in tasks)
            return asyncio.gather(*posts)

        await both(1)
        await idle(500, sim, one, two)
        await both(2)
    rescued = sum(row["rescued_tokens"] for row in ledger_rows())
    assert rescued == pytest.approx(20_000 + 2 * 3000, rel=0.03)


async def test_a_session_that_goes_on_in_another_proxy_is_probed_only_there():
    async with two_proxies() as (sim, one, two):
        await one.post(chat(1), headers=named("s"))
        await idle(50, sim, one, two)
        await two.post(chat(2), headers=named("s"))
        for proxy in (one, two):
            proxy.proxy.control.tell(Hold("s", proxy.proxy.control.now() + 1000))
        await idle(700, sim, one, two)
        assert "another terminal" in (await one.conversations())[0]["explanation"]
    assert [row["process"] for row in ledger_rows("role = 'probe'")] == [two.spec.name] * 2


async def test_a_hold_goes_to_the_proxy_that_served_the_session_last():
    async with two_proxies() as (sim, one, two):
        await one.post(chat(), headers=named("s"))
        await idle(50, sim, one, two)
        await two.post(chat(), headers=named("s"))
        result = await asyncio.to_thread(CliRunner().invoke, main, ["hold", "10m"])
        assert result.exit_code == 0, result.output
        assert (one.proxy.control.held(), two.proxy.control.held()) == ((), ("s",))
