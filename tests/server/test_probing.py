"""The real proxy against the simulator, with the waiting skipped."""

import base64
import json
import threading
import time

import pytest

from keepwarm.control.choices import choose
from keepwarm.money import to_usd
from keepwarm.providers.pricing import list_price
from keepwarm.simulator import Fault, Simulator
from keepwarm.wire.compression import compress, decompress
from tests.support.ledger import call, record
from tests.support.proxy import TOOLS, chat, ledger_rows, running

STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
SESSION = {"x-session-id": "s"}


@pytest.fixture
async def sim():
    async with Simulator(lifetime=300) as simulator:
        yield simulator


async def shown(proxy, field="reason"):
    return [conversation[field] for conversation in await proxy.conversations()]


def jwt(subject, serial):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject}).encode()).decode()
    return f"e30.{claims}.{serial}"


@pytest.mark.parametrize("path", ["/chat/completions", "/messages"])
@pytest.mark.parametrize("enabled", [True, False])
async def test_a_pause_longer_than_the_lifetime_ends_warm_only_with_probes(sim, path, enabled):
    def request(turns):
        body = chat(turns, tokens=50_000, thinking={"type": "adaptive"}, **STREAMED)
        return body | {"messages": body["messages"][1:]}

    sim.compression = "gzip"
    async with running(sim.url, enabled=enabled) as proxy:
        await proxy.post(request(1), path)
        await proxy.idle(900, sim)
        await proxy.post(request(2), path)
    back = ledger_rows()[-1]
    assert (len(sim.calls), back["outcome"]) == ((5, "hit") if enabled else (2, "miss"))
    assert back["saved"] == sim.calls[-1].cached_tokens * 2_700_000
    assert back["gap_s"] == pytest.approx(900, abs=20)


async def test_a_probe_keeps_every_header_the_query_and_every_other_byte(sim):
    prompt = json.dumps(chat()["messages"], indent=1)
    kept = f'"model" : "kimi-k3", "prompt_cache_key":"é","top_p":1.0,\n"messages":{prompt}'
    body = f'{{"stream":true,{kept},"max_tokens":999}}'.encode()
    headers = {"User-Agent": "pi/1", "anthropic-beta": "b", "Content-Encoding": "zstd"}
    async with running(sim.url) as proxy:
        await proxy.post(compress(body, "zstd"), "/chat/completions?beta=true", headers=headers)
        await proxy.idle(290, sim)
    real, probe = sim.calls
    assert decompress(probe.body, "zstd") == f'{{{kept},"max_tokens":16}}'.encode()
    assert probe.path == real.path
    unsized = [
        {k.lower(): v for k, v in c.headers.items()} | {"content-length": 0} for c in sim.calls
    ]
    assert unsized[0] == unsized[1]


@pytest.mark.parametrize(("retention", "sent"), [({"prompt_cache_retention": "24h"}, 3), ({}, 2)])
async def test_a_400_is_retried_once_and_only_to_drop_the_retention_field(sim, retention, sent):
    async with running(sim.url, errors=1) as proxy:
        await proxy.post(chat(**retention))
        sim.fail(400)
        await proxy.idle(290, sim)
    assert len(sim.calls) == sent
    assert "prompt_cache_retention" not in sim.calls[-1].json
    assert ledger_rows()[-1]["outcome"] == ("hit" if retention else "error")


async def test_an_expired_token_costs_one_probe_and_the_next_request_brings_a_new_one(sim, home):
    async with running(sim.url) as proxy:
        await proxy.post(chat(model="k3"), key="first-token", headers=SESSION)
        sim.fail(Fault(status=401, message="first-token is not valid"))
        await proxy.idle(1000, sim)
        (explanation,) = await shown(proxy, "explanation")
        await proxy.post(chat(2, model="k3"), key="second-token", headers=SESSION)
        await proxy.idle(500, sim)
    assert "login" in explanation and "first-token" not in explanation
    assert [call.key for call in sim.calls] == ["first-token"] * 2 + ["second-token"] * 2
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert b"-token" not in stored and b"wordword" not in stored


@pytest.mark.parametrize(("now_of", "probes"), [("ann", 1), ("bo", 0)])
async def test_a_probe_uses_the_token_file_unless_it_is_now_another_accounts(
    sim, tmp_path, now_of, probes
):
    login = tmp_path / "login.json"
    login.write_text(json.dumps({"access_token": jwt("ann", 1), "expires_at": time.time() + 100}))
    async with running(sim.url, route={"token_file": str(login)}) as proxy:
        await proxy.post(chat(), key=jwt("ann", 1))
        assert await shown(proxy) == ["login_expires"]
        login.write_text(json.dumps({"access_token": jwt(now_of, 2), "expires_at": 4e9}))
        await proxy.status()
        await proxy.idle(290, sim)
    assert [call.key for call in sim.calls[1:]] == [jwt("ann", 2)] * probes


@pytest.mark.parametrize(
    "login", [{"anthropic-beta": "oauth-2025-04-20"}, {"chatgpt-account-id": "1"}]
)
async def test_a_claude_or_chatgpt_login_is_only_observed(sim, login):
    async with running(sim.url) as proxy:
        await proxy.post(chat(), headers=login)
        await proxy.idle(900, sim)
        assert await shown(proxy) == ["unsafe"]
        (conversation,) = proxy.proxy.driver.engine._tracker.conversations.values()
        assert conversation.request.capture is None
    assert [(row["role"], row["notional"]) for row in ledger_rows()] == [("main", 1)]


async def test_side_requests_are_counted_and_never_probed(sim):
    compaction = SESSION | {"x-keepwarm-purpose": "compaction"}
    async with running(sim.url) as proxy:
        await proxy.post(chat(tools=TOOLS), headers=SESSION)
        await proxy.post(chat(salt="title"), headers=SESSION)
        await proxy.post(chat(2, tools=TOOLS), "/messages/count_tokens", headers=SESSION)
        await proxy.idle(290, sim)
        await proxy.post(chat(2, tools=TOOLS), headers=compaction)
        await proxy.idle(900, sim)
    assert [row["role"] for row in ledger_rows()] == ["main", "side", "side", "probe", "side"]
    assert sim.calls[3].json["messages"] == sim.calls[0].json["messages"]


async def test_the_daily_cap_admits_exactly_what_fits_and_a_restart_does_not_refill_it(sim):
    for restart in range(2):
        async with running(sim.url, cap=0, dailycap="0.05") as proxy:
            for salt in "ab":
                await proxy.post(chat(tokens=100_000, salt=f"{salt}{restart}"))
            await proxy.idle(295, sim)
            assert "dailycap" in await shown(proxy)
        assert len(ledger_rows("role = 'probe'")) == 1
    assert len(sim.calls) == 5


async def test_the_miss_after_the_daily_cap_is_put_down_to_it(sim):
    async def bill_with(dailycap, salt):
        before = len(sim.calls)
        async with running(sim.url, dailycap=dailycap) as proxy:
            await proxy.post(chat(tokens=100_000, salt=salt))
            await proxy.idle(700, sim)
            await proxy.post(chat(2, tokens=100_000, salt=salt))
        return float(sum(call.usd for call in sim.calls[before:]))

    limited = await bill_with("0.01", "a")
    [miss] = ledger_rows("stopped_by = 'dailycap' AND cause = 'expired'")
    lifted = await bill_with("0", "b")
    probes = sum(row["cost"] for row in ledger_rows("role = 'probe'"))
    assert lifted < limited
    assert limited - lifted == pytest.approx(to_usd(miss["extra"] - probes), rel=0.01)


async def test_a_sessions_cap_outlives_its_proxy_until_it_is_reset(sim):
    for expected in ([True, False], [False, False]):
        async with running(sim.url, cap="0.05") as proxy:
            await proxy.post(chat(tokens=100_000), headers=SESSION)
            order = proxy.proxy.control.order
            assert [(await order("now", "s"))["ok"] for _ in range(2)] == expected
            if not expected[0]:
                await order("reset", "s")
                assert (await order("now", "s"))["outcome"] == "hit"
    assert len(ledger_rows("role = 'probe'")) == 2


async def test_a_resumed_session_keeps_the_start_that_the_reports_give_it(sim):
    record(call(session="s", at=time.time() - 7200))
    async with running(sim.url) as proxy:
        await proxy.post(chat(), headers=SESSION)
        [session] = (await proxy.status())["sessions"]
    assert session["started_ago_s"] == pytest.approx(7200, abs=60)


async def test_a_back_off_is_shared_through_the_ledger_until_interval_is_set_again(sim):
    async with running(sim.url) as first, running(sim.url) as second:
        for proxy in (first, second):
            await proxy.post(chat(model="k3", salt=proxy.spec.name))
        await first.idle(490, sim)
        assert "backed off" in (await shown(second, "explanation"))[0]
        choose({"interval": "8m"})
        assert await shown(second, "explanation") == ["every 8m (fixed)"]


async def test_turning_it_off_overrules_set_in_a_running_proxy(sim):
    async with running(sim.url, enabled=True) as proxy:
        await proxy.post(chat())
        choose({"enabled": "false"})
        await proxy.idle(900, sim)
    assert len(sim.calls) == 1


async def test_sleep_ends_the_probes_and_a_clock_set_back_does_not_extend_them(sim):
    async with running(sim.url) as proxy:
        await proxy.post(chat())
        proxy.time.slept -= 3600
        assert 200 < (await shown(proxy, "next_probe_s"))[0] <= 280
        proxy.time.slept += 7200
        assert await shown(proxy, "explanation") == ["expired during sleep"]
    assert len(sim.calls) == 1


async def test_a_miss_is_stored_by_position_and_offset_alone(sim):
    async with running(sim.url) as proxy:
        for clock in ("10:00", "10:05"):
            await proxy.post(chat(salt=f"It is {clock}. "), headers=SESSION)
    last = ledger_rows()[-1]
    assert (last["cause"], last["detail"]) == ("history_changed", "message 2 changed, at offset 10")


async def test_a_hook_is_answered_at_once_and_heeded_however_slow_inspection_is(monkeypatch):
    go_on = threading.Event()
    monkeypatch.setattr(
        "keepwarm.server.events.list_price", lambda *a, **k: go_on.wait() and list_price(*a, **k)
    )
    async with Simulator() as sim, running(sim.url) as proxy:
        url, session = f"{proxy.url}/chat/completions", {"x-session-id": "s"}
        await (await proxy.client.post(url, json=chat(), headers=session)).read()
        hook = await proxy.client.post(
            f"{proxy.proxy.url}/_keepwarm/signal/turn_started",
            json={"session_id": "s"},
            headers={"Authorization": f"Bearer {proxy.spec.control_token}"},
        )
        go_on.set()
        assert await hook.json() == {}
        assert [c["reason"] for c in await proxy.conversations()] == ["turn_running"]
