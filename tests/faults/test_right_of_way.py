"""A refused request goes again at most once, and only if a probe of its account was in its way."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from tests.support.proxy import KEY, chat, ledger_rows, running, until
from tests.support.upstream import HIT, PROBE_COST, probes_among, whole

PROBES = "role = 'probe'"


def refusal(status, message, *headers, **more):
    body = json.dumps({"error": {"message": message, **more}}).encode()
    return (status, body), whole(body, f"{status} No", *headers)


AT_ONCE = refusal(429, "reached max organization concurrency: 1")
IN_FLIGHT = refusal(
    402, "No", "Retry-After: 120", metadata={"reason": "in_flight_budget_exhausted"}
)
BY_THE_MINUTE = refusal(429, "Rate limit reached on tokens per min (TPM)")


@asynccontextmanager
async def probing(proxy, upstream, *steps):
    """The probe is in flight within the block, and then is answered unless it has other steps."""
    await proxy.post(chat(), headers={"x-session-id": "idle"})
    upstream.will(answer := asyncio.Event(), *steps or [whole()])
    probe = asyncio.create_task(proxy.proxy.control.order("now", "idle"))
    await until(lambda: probes_among(upstream.received))
    yield answer
    answer.set()
    await probe


def arrivals(upstream):
    return sum(b"refused" in request.body for request in upstream.received)


@pytest.mark.parametrize("refused", [AT_ONCE, IN_FLIGHT], ids=["429", "402"])
async def test_it_goes_again_when_the_probe_has_ended(proxy, upstream, refused):
    async def then_answer_the_probe(*_):
        answer.set()

    async with probing(proxy, upstream) as answer:
        upstream.will(refused[1], then_answer_the_probe)
        assert await proxy.post(chat(salt="refused")) == (200, HIT)
    assert arrivals(upstream) == 2
    assert [(row["outcome"], row["cost"]) for row in ledger_rows(PROBES)] == [("hit", PROBE_COST)]


async def test_it_waits_only_so_long_for_a_slow_probe_and_a_second_refusal_stands(
    proxy, upstream, monkeypatch
):
    monkeypatch.setattr("keepwarm.server.right_of_way._PATIENCE_S", 0.05)
    async with probing(proxy, upstream):
        upstream.otherwise = lambda: [AT_ONCE[1]]
        assert await proxy.post(chat(salt="refused")) == AT_ONCE[0]
    assert arrivals(upstream) == 2


@pytest.mark.parametrize("whose", ["another key", "another proxy", "an overloaded provider"])
async def test_any_other_refusal_passes_while_the_probe_is_in_flight(proxy, upstream, whose):
    refused = refusal(529, "Overloaded") if whose == "an overloaded provider" else AT_ONCE
    async with running(upstream.url) as other, probing(proxy, upstream):
        upstream.will(refused[1])
        terminal = other if whose == "another proxy" else proxy
        key = "sk-another" if whose == "another key" else KEY
        assert await terminal.post(chat(salt="refused"), key=key) == refused[0]
    assert arrivals(upstream) == 1
    assert [row["outcome"] for row in ledger_rows(PROBES)] == ["hit"]


async def test_a_probe_that_ended_before_the_request_is_not_to_blame(proxy, upstream):
    await proxy.post(chat())
    await proxy.idle(290)
    upstream.will(AT_ONCE[1])
    assert await proxy.post(chat(salt="refused")) == AT_ONCE[0]
    assert arrivals(upstream) == 1


async def test_a_refused_probe_says_why_and_goes_again_beside_a_running_request(proxy, upstream):
    await proxy.post(chat(), headers={"x-session-id": "idle"})
    upstream.will(ends := asyncio.Event(), whole())
    running_request = asyncio.create_task(proxy.post(chat(salt="long")))
    await until(lambda: len(upstream.received) == 2)
    for _ in range(3):
        upstream.will(BY_THE_MINUTE[1])
    for seconds, state in ((281, "warm"), (15, "paused")):
        await proxy.idle(seconds)
        shown = (await proxy.proxy.control.status("idle"))["sessions"][0]["conversations"][0]
        assert shown["state"] == state and "tokens per min" in shown["explanation"]
    await proxy.proxy.control.order("resume", "idle")
    await proxy.idle(1)
    assert [row["outcome"] for row in ledger_rows(PROBES)] == ["error"] * 3 + ["hit"]
    ends.set()
    await running_request
