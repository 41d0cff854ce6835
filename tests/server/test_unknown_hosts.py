"""A host that serves a vendor's model need not follow the vendor's rules or bill as it does."""

import pytest

from keepwarm.control.choices import choose
from keepwarm.simulator import Simulator
from keepwarm.store.keys import parse_assignments
from keepwarm.wire.failure import Trouble, read_failure
from tests.support.lab import delta, scripted, stream
from tests.support.proxy import ledger_rows, running, until
from tests.support.workday import prompt, text

CLAUDE = prompt("anthropic", [text("ask", 4000)])
GPT = {"model": "gpt-6.2-sol", "messages": [{"role": "user", "content": text("ask", 4000)}]}


@pytest.mark.parametrize(
    ("simulator", "path", "body"),
    [
        (lambda: Simulator("anthropic", smallest_cap=1), "/v1/messages", CLAUDE),
        (lambda: Simulator("openai", cap_reached_fails=True), "/v1/chat/completions", GPT),
    ],
    ids=["zero", "tiny"],
)
async def test_a_refused_probe_is_made_plainer_and_the_next_process_knows(simulator, path, body):
    async with simulator() as sim:
        for _ in range(2):
            async with running(sim.url, interval="4m") as proxy:
                await proxy.post(body, path)
                await proxy.idle(280, sim)
    assert [call.status for call in sim.calls] == [200, 400, 200, 200, 200]


@pytest.mark.parametrize("mode", ["auto", "fixed"])
async def test_an_unknown_host_is_observed_until_the_user_runs_the_command_in_its_status(mode):
    settings = {"route": {"provider": "anthropic"}, "route__up__provider": None, "mode": mode}
    async with Simulator("anthropic") as sim, running(sim.url, **settings) as proxy:
        await proxy.post(CLAUDE, "/v1/messages")
        await proxy.idle(290, sim)
        [observed] = await proxy.conversations()
        assert len(sim.calls) == 1

        _, _, assignment = observed["explanation"].split("`")[1].split()
        choose(parse_assignments([assignment]))
        await until(lambda: proxy.proxy.driver.engine.settings.route("up").provider)
        await proxy.post(CLAUDE, "/v1/messages")
        await proxy.idle(290, sim)
    assert [row["outcome"] for row in ledger_rows("role = 'probe'")] == ["hit"]


@pytest.mark.parametrize(
    ("tiers", "probes"),
    [(["ultrafast"] * 3, 0), (["default", "ultrafast", "ultrafast"], 1), (["priority"] * 3, 2)],
)
async def test_no_probe_follows_a_reply_at_a_tier_whose_price_is_unknown(tiers, probes):
    usage = {"prompt_tokens": 4000, "completion_tokens": 1, "cached_tokens": 4000}
    replies = (stream({**delta("stop"), "service_tier": tier, "usage": usage}) for tier in tiers)
    async with scripted(replies) as url, running(f"{url}/v1", interval="4m") as proxy:
        await proxy.post(GPT)
        await proxy.idle(500)
        [conversation] = await proxy.conversations()
    assert len(ledger_rows("role = 'probe'")) == probes
    assert ("tier" in conversation["explanation"]) == ("ultrafast" in tiers)


@pytest.mark.parametrize(
    ("message", "headers", "trouble", "wait_s"),
    [
        ("Slow down", {"retry-after-ms": "1500", "retry-after": "2"}, Trouble.TRANSIENT, 1.5),
        ("Quota exceeded for requests per minute", {}, Trouble.TRANSIENT, None),
        ("Too many tokens per day", {}, Trouble.QUOTA, None),
        ("You exceeded your current quota", {}, Trouble.QUOTA, None),
    ],
)
def test_a_429_for_a_used_up_quota_is_told_from_a_passing_one(message, headers, trouble, wait_s):
    failure = read_failure(429, headers, {"message": message}, 0)
    assert (failure.trouble, failure.retry_after_s) == (trouble, wait_s)
