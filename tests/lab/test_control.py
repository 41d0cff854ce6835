from dataclasses import replace
from decimal import Decimal
from itertools import pairwise

import pytest

from keepwarm.lab.clock import VirtualClock
from keepwarm.lab.plan import highest_cost
from keepwarm.lab.protocol import ControlDesign
from keepwarm.money import from_usd
from keepwarm.simulator import Fault
from tests.support.lab import CONTROL, delta, run_at, run_simulated, scripted, stream

ONCE = ControlDesign()
EXPECTED = ["miss", "hit", "miss", "hit"]
USAGE = {"prompt_tokens": 900, "completion_tokens": 9}


def outcomes(result):
    return [call.outcome for call in result.scores]


def published_response(prompt, cached):
    """As in a published run on kimi-k2.6: 95 tokens of reasoning, and no answer."""
    usage = {"prompt_tokens": prompt, "completion_tokens": 96}
    usage["completion_tokens_details"] = {"reasoning_tokens": 95}
    if cached:
        usage["cached_tokens"] = cached
    return stream(
        {**delta(role="assistant", content=""), "model": "kimi-k2.6"},
        *[delta(reasoning_content="hm")] * 95,
        delta("length"),
        {"choices": [], "usage": usage},
    )


async def test_the_published_run_is_reproduced_to_the_last_digit():
    counts = [(937, 0), (937, 937), (939, 0), (937, 937)]
    async with scripted(published_response(*pair) for pair in counts) as url:
        summary = (await run_at(url, ONCE, model="kimi-k2.6")).as_json()

    calls = summary["calls"]
    assert [(call["prompt_tokens"], call["cached_tokens"]) for call in calls] == counts
    assert [call["cost_usd"] for call in calls] == [0.00127415, 0.00053392, 0.00127605, 0.00053392]
    assert (summary["total_cost_usd"], summary["saving_percent"]) == (0.00361804, 58.096)
    each = {
        "returned_model": "kimi-k2.6",
        "events": 98,
        "done": True,
        "parse_errors": 0,
        "finish_reason": "length",
        "reasoning_tokens": 95,
        "reasoning_chars": 190,
        "first_answer_ms": None,
        "exact_answer": False,
    }
    assert all(each.items() <= call.items() for call in calls)
    findings = " ".join(summary["findings"])
    assert "58.096% less" in findings
    assert "0 of 4" in findings
    assert "4 calls used up the output cap" in findings
    assert "Latency" not in findings


@pytest.mark.parametrize(
    ("style", "where"),
    [
        ("kimi", {}),
        ("kimi", {"dialect": "messages"}),
        ("kimi", {"dialect": "responses"}),
        ("anthropic", {"model": "claude-sonnet-5"}),
        ("openai", {"model": "gpt-6.2-sol"}),
    ],
)
async def test_every_dialect_gives_miss_hit_miss_hit(style, where):
    result, received = await run_simulated(ONCE, style=style, where=where)

    assert outcomes(result) == EXPECTED
    for call, truth in zip(result.scores, received, strict=True):
        assert (call.prompt_tokens, call.cached_tokens) == (
            truth.prompt_tokens,
            truth.cached_tokens,
        )
        assert call.first_event_ms <= call.first_answer_ms <= call.wall_ms
        assert call.exact_answer and call.done
        assert call.reasoning_chars == (0 if style == "anthropic" else 84)
    assert 0 < result.total_cost < highest_cost(result.run.protocol)


async def test_only_the_marker_changes_and_each_run_has_its_own_salt():
    (_, first), (_, second) = await run_simulated(ONCE), await run_simulated(ONCE)
    fixed, identical, mutated, restored = (call.body for call in first)

    assert fixed == identical == restored == mutated.replace(b"BRAVO", b"ALPHA") != mutated
    assert fixed != second[0].body
    assert 900 < first[0].prompt_tokens < 980
    assert all(later.time - earlier.time >= 1.5 for earlier, later in pairwise(first))
    assert first[0].headers["User-Agent"].startswith("keepwarm-lab/")
    assert first[0].headers["Connection"] == "close"
    assert "prompt_cache_key" not in first[0].json


async def test_a_cache_key_is_sent_and_disclosed():
    result, received = await run_simulated(ONCE, replace(CONTROL, prompt_cache_key="{prefix}"))
    assert (received[0].json["prompt_cache_key"], outcomes(result)) == ("{prefix}", EXPECTED)
    assert any("prompt_cache_key was sent" in finding for finding in result.findings)


@pytest.mark.parametrize(
    ("fault", "error", "may_be_billed"),
    [
        ("500", "HTTP 500", False),
        ("html", "HTTP 504", False),
        ("stream-error", "overloaded", True),
        ("truncate", "no complete answer", True),
        ("cut", "ended early", True),
    ],
)
async def test_a_failed_call_stays_in_the_record_and_is_not_retried(fault, error, may_be_billed):
    result, received = await run_simulated(ONCE, faults=["ok", fault])
    failed = result.scores[1]

    assert outcomes(result) == ["miss", "failed", "miss", "hit"]
    assert len(received) == 4
    assert error in failed.error
    assert (failed.cost, bool(failed.charged)) == (None, may_be_billed)
    assert result.as_json()["saving_percent"] is None
    assert "in 1 of 1 repeat" in result.findings[0]


async def test_a_dropped_connection_is_not_retried_either():
    result, received = await run_simulated(ONCE, faults=["ok", "reset"])
    assert (outcomes(result)[1], len(received)) == ("failed", 4)


async def test_retry_after_delays_the_next_call():
    _, received = await run_simulated(ONCE, faults=["429:30s"])
    assert received[1].time - received[0].time >= 30


async def test_a_subscription_that_refuses_the_lab_is_reported_as_such():
    result, received = await run_simulated(ONCE, agents_only=True)
    assert len(received) == 1
    assert "does not pose as an agent" in result.run.stopped


async def test_an_absent_cache_field_is_zero_only_where_the_provider_says_so():
    result, _ = await run_simulated(ONCE, where={"model": "my-model"})
    assert [call.cached_tokens for call in result.scores] == [None, 768, None, 768]
    assert outcomes(result) == ["unknown", "partial", "unknown", "partial"]
    assert result.as_json()["total_cost_usd"] is None


async def test_impossible_or_missing_usage_fails_the_call():
    bodies = [
        stream(delta("stop"), {"usage": {**USAGE, "cached_tokens": 901}}),
        stream(delta("stop")),
        stream(b"{not json", delta("stop", content="x"), {"usage": USAGE, "model": "other"}),
        b"x" * (5 * 2**20),
    ]
    async with scripted(bodies) as url:
        result = await run_at(url, ONCE)

    assert "more cached tokens" in result.scores[0].error
    assert "no prompt_tokens" in result.scores[1].error
    assert (result.scores[2].parse_errors, result.scores[2].outcome) == (1, "miss")
    assert "over 4 MB" in result.scores[3].error
    assert "kimi-k3 was requested, but other answered." in result.findings


@pytest.mark.parametrize(("budget", "calls"), [("0", 0), ("0.006", 1), ("0.01", 3), ("1", 4)])
async def test_the_budget_is_a_hard_stop(budget, calls):
    result, received = await run_simulated(ONCE, replace(CONTROL, budget_usd=Decimal(budget)))
    assert len(received) == calls
    assert result.total_cost <= from_usd(budget)
    assert ("budget" in (result.run.stopped or "")) == (calls < 4)


async def test_repeats_add_intervals_and_may_speak_of_latency():
    clock = VirtualClock()

    def slow_when_cold(call):
        clock.skipped += 0 if call.cached_tokens else 60

    result, _ = await run_simulated(ControlDesign(6), clock=clock, on_call=slow_when_cold)
    summary = result.as_json()

    assert summary["rounds_as_expected"] == 6
    assert summary["hit_rates"]["identical"] == {"hits": 6, "calls": 6, "low": 0.61, "high": 1.0}
    assert summary["latency"]["wall_ms"]["median_change"] == pytest.approx(-60_000, rel=0.1)
    assert any("wall time: hits were faster" in finding for finding in summary["findings"])

    few, _ = await run_simulated(ControlDesign(5), clock=clock, on_call=slow_when_cold)
    assert not any("faster" in finding for finding in few.findings)


async def test_a_run_of_failures_ends_the_run():
    result, received = await run_simulated(ControlDesign(3), faults=[Fault(status=400)] * 9)
    assert len(received) == 4
    assert "4 calls in a row failed" in result.run.stopped
