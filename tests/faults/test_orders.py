"""Every order, in every mode, with two proxies that are restarted. After `off`, no probe leaves."""

import asyncio
import random
from contextlib import AsyncExitStack

import pytest

from keepwarm.control import hook, registry
from keepwarm.store.settings import snapshot
from tests.support.ledger import keepwarm
from tests.support.proxy import chat, running
from tests.support.upstream import probes_among

SWITCHES = ["off", "on", "off --session", "on --session"]
OTHERS = ["hold 20m --force", "done", "now", "resume", "reset", "cap=5", "restart"]


class Terminal:
    """One session, behind a proxy that was started with `--set enabled=true`."""

    def __init__(self, name, upstream, mode):
        self.name, self.upstream, self.mode = name, upstream, mode
        self.given_over, self.stack, self.turns = snapshot(), AsyncExitStack(), 0

    async def restart(self):
        await self.stack.aclose()
        spec = {"given_over": self.given_over}
        started = running(f"{self.upstream.url}/{self.name}", spec=spec, mode=self.mode, cap=0)
        self.proxy = await self.stack.enter_async_context(started)
        await self.prompt()

    async def prompt(self):
        self.turns += 1
        await self.proxy.post(chat(self.turns, salt=self.name), headers={"x-session-id": self.name})

    async def say(self, order, *, in_the_agent):
        if order == "restart":
            await self.restart()
        elif in_the_agent:
            body = {"session": self.name, "text": order}
            address = hook.address_in(registry.file_of(self.proxy.spec.name))
            await asyncio.to_thread(address.ask, "agent/command", body, timeout_s=60)
        else:
            words = order.removesuffix(" --session").split()
            if "=" in order:
                words.insert(0, "set")
            elif order not in ("on", "off"):
                words += ["--session", self.name]
            await asyncio.to_thread(keepwarm, *words)

    def probes(self):
        return sum(self.name.encode() in one.body for one in probes_among(self.upstream.received))


@pytest.mark.parametrize("mode", ["auto", "fixed", "smart"])
async def test_the_latest_word_stands_in_every_proxy(upstream, mode):
    dice = random.Random(mode)
    terminals = [Terminal(name, upstream, mode) for name in ("alpha", "beta")]
    is_on, probes_while_on = dict.fromkeys(terminals, True), 0
    async with AsyncExitStack() as stack:
        for terminal in terminals:
            stack.push_async_callback(terminal.stack.aclose)
            await terminal.restart()
        for order in dice.sample(3 * SWITCHES + 2 * OTHERS, k=26):
            speaker = dice.choice(terminals)
            before = [terminal.probes() for terminal in terminals]
            await speaker.say(order, in_the_agent=dice.random() < 0.5)
            if order in SWITCHES:
                switched = [speaker] if "--session" in order else terminals
                is_on |= dict.fromkeys(switched, order.startswith("on"))
            for terminal, sent in zip(terminals, before, strict=True):
                await terminal.proxy.idle(285)
                assert is_on[terminal] or terminal.probes() == sent, order
                assert (await terminal.proxy.status())["sessions"][0]["enabled"] == is_on[terminal]
                probes_while_on += terminal.probes() - sent
                if dice.random() < 0.7:
                    await terminal.prompt()
    assert probes_while_on >= 3, "the run was too tame to show anything"
