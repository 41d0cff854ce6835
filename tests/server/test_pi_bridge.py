"""The proxy as the Pi extension sees it. The tests play the extension's part."""

import asyncio
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from keepwarm.bridges import pi as bridge
from keepwarm.control.choices import CONSENT
from keepwarm.simulator import Simulator
from keepwarm.store.settings import stored_values
from tests.support.proxy import chat, running


class Extension:
    def __init__(self, proxy, provider, model):
        self.proxy, self.provider = proxy, provider
        self.model = {"provider": "kimi-coding", "api": "openai-completions", "url": provider.url}
        self.model |= model

    def post(self, what, token=None, **options):
        url = f"http://{urlsplit(self.proxy.url).netloc}/_keepwarm/pi/{what}"
        headers = {"Authorization": f"Bearer {token or self.proxy.spec.control_token}"}
        return self.proxy.client.post(url, headers=headers, **options)

    async def ask(self, what, **fields):
        async with self.post(what, json={"session": "s", "model": self.model, **fields}) as reply:
            assert reply.status == 200
            return await reply.json()

    async def keepalive(self, text, **fields):
        answer = await self.ask("command", text=text, **fields)
        return "\n".join(notice["text"] for notice in answer["notices"])

    async def turn(self, *, settles=True, **body):
        route = (await self.ask("attach", signal="turn_started"))["route"]
        url = f"{self.proxy.proxy.url}/{route}/chat/completions"
        headers = {"Authorization": "Bearer first", "x-keepwarm-session": "s"}
        body = chat(**{"model": "k3"} | body)
        async with self.proxy.client.post(url, json=body, headers=headers) as reply:
            assert reply.status == 200
            await reply.read()
        if settles:
            await self.ask("signal", signal="settled")
        await self.proxy.status()


@asynccontextmanager
async def extension(settings=None, **model):
    async with (
        Simulator(style="kimi-coding") as provider,
        running(provider.url, **(settings or {})) as proxy,
    ):
        yield Extension(proxy, provider, model)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("keepwarm.bridges.hooks.POLL_S", 0.01)


async def test_the_footer_follows_the_turn():
    async with extension() as pi:
        assert (await pi.ask("poll"))["footer"] == "keepwarm: waiting for a request"
        await pi.turn(settles=False)
        assert (await pi.ask("poll"))["footer"] == "keepwarm: turn running"
        await pi.turn(turns=2)
        assert (await pi.ask("poll"))["footer"].startswith("keepwarm: warm")
        assert "waiting" in (await pi.ask("poll", session="another"))["footer"]


async def test_a_model_that_is_not_routed_shows_why():
    async with extension(provider="anthropic", login=True) as pi:
        assert await pi.ask("attach") == {"route": None}
        why = "keepwarm: not routed (the anthropic login is left alone)"
        assert (await pi.ask("poll"))["footer"] == why
        assert (await pi.keepalive("")).endswith(why)


async def test_a_probe_for_a_login_carries_the_token_that_pi_supplies():
    async with extension(login=True) as pi:
        await pi.turn()
        probe = asyncio.create_task(pi.keepalive("now"))
        while not (wanted := (await pi.ask("poll"))["tokens"]):
            assert not probe.done()
        assert wanted == ["kimi-coding"]
        await pi.ask("token", provider="anthropic", token="for-another-host")
        await pi.ask("token", provider="kimi-coding", token="second")
        await probe
        assert [call.key for call in pi.provider.calls] == ["first", "second"]
        assert (await pi.ask("poll"))["tokens"] == []


async def test_a_suspended_pi_leaves_the_probe_its_captured_token(monkeypatch):
    monkeypatch.setattr(bridge, "PATIENCE_S", 0.01)
    async with extension(login=True) as pi:
        await pi.turn()
        assert "probe hit" in await pi.keepalive("now")


async def test_after_a_logout_no_token_is_asked_for():
    async with extension(login=True) as pi:
        await pi.ask("attach")
        pi.model["login"] = False
        await pi.ask("attach")
        assert pi.proxy.proxy.driver.logins.sources == {}


@pytest.mark.parametrize(
    ("settings", "turn", "stop"),
    [
        ({}, {}, True),
        ({"cap": "0.000001"}, {}, True),
        ({"enabled": "false"}, {}, False),
        ({}, {"settles": False}, False),
        ({}, {"model": "unpriced"}, False),
        ({}, {"tokens": 10}, False),
    ],
)
async def test_pis_warmer_is_stopped_only_where_keepwarm_is_in_charge(settings, turn, stop):
    async with extension(settings) as pi:
        assert await pi.ask("warmer") == {"stop": False}
        await pi.turn(**turn)
        assert await pi.ask("warmer") == {"stop": stop}


async def test_settings_are_stored_and_take_effect_and_a_wrong_one_changes_nothing():
    async with extension({"enabled": "false"}) as pi:
        assert CONSENT in await pi.keepalive("on")
        assert (await pi.proxy.status())["enabled"]
        assert "only with mode=fixed" in await pi.keepalive("interval=1h")
        (notice,) = (await pi.ask("command", text="miss=2 cap=\x1b[2J"))["notices"]
        assert notice["level"] == "error"
        assert "\x1b" not in notice["text"]
    assert stored_values() == {"enabled": "True", "interval": "1h"}


async def test_a_wizard_that_keeps_everything_is_not_offered_again_and_undoes_no_set_option():
    async with extension() as pi:
        assert (await pi.ask("hello"))["command"] == "setup"
        assert "keepwarm is on; mode: fixed" in await pi.keepalive("setup", answers=[None] * 6)
        assert await pi.ask("hello") == {"command": None, "notices": []}


async def test_another_keepalive_draws_a_warning():
    async with extension() as pi:
        (notice,) = (await pi.ask("hello", commands=["keepalive:1", "keepalive:2"]))["notices"]
        assert "pi remove npm:pi-kimi-keepalive" in notice["text"]


async def test_a_call_needs_the_token_and_a_readable_body():
    async with extension() as pi:
        async with pi.post("attach", token="wrong", json={"session": "s"}) as reply:
            assert reply.status == 401
        for body in (b"", b"[]", b'{"session": "\xff"}', b'{"session": "s", "signal": "x"}'):
            async with pi.post("attach", data=body) as reply:
                assert reply.status == 400
