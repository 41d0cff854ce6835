"""Every cause of a miss, from real requests through the proxy to the report."""

import time

import pytest

from keepwarm.demo.stage import Script, SimulatedRoute, staged
from keepwarm.engine.calls import Cause
from keepwarm.store.files import ledger_file
from tests.support.ledger import reported
from tests.support.proxy import ledger_rows

KIMI = SimulatedRoute("kimi", "kimi-k3", lifetime_s=300)
CLAUDE = SimulatedRoute("anthropic", "claude-sonnet-4-5", lifetime_s=300)


def mishaps(route, other_model):
    script = Script("mishaps", route, "pi/1", time.time(), route.model)
    script.ask(0, 8000)
    script.ask(30)  # A hit. On Anthropic, the cache marker has moved.
    script.ask(400)
    script.tools.insert(1, "private_tool")
    script.ask(30)
    script.tools.reverse()
    script.ask(30)
    script.system += " It is private noon."
    script.ask(30)
    script.history[2] = script.history[2].replace("Review", "Skip private")
    script.ask(30)
    script.effort = "low"
    script.ask(30)
    script.model = other_model
    script.ask(30)
    return script


@pytest.mark.parametrize(
    ("route", "other_model", "message", "effort"),
    [
        (KIMI, "kimi-k2.6", 4, "reasoning_effort"),
        (CLAUDE, "claude-opus-4-1", 3, "output_config"),
    ],
)
async def test_each_miss_is_placed_priced_and_counted_with_probes_off(
    route, other_model, message, effort
):
    script = mishaps(route, other_model)
    tiny = Script("tiny", route, "pi/1", script.at + 1, route.model)
    tiny.ask(0, 20)
    forgetful = (CLAUDE if route is KIMI else KIMI)._replace(miss_rate=1)
    unlucky = Script("unlucky", forgetful, "pi/1", tiny.at + 1, forgetful.model)
    unlucky.ask(0, 3000)
    unlucky.ask(5)
    async with staged([route, forgetful], script.cues[0].at, probes=False) as stage:
        await stage.play([*script.cues, *tiny.cues, *unlucky.cues])

    rows = sorted(ledger_rows("session = 'mishaps'"), key=lambda row: row["at"])
    assert [(row["cause"], row["detail"].partition(" for ")[0]) for row in rows] == [
        ("first_request", ""),
        ("", ""),
        ("expired", "away 6m40s; no probes, since keepwarm was off"),
        ("tools_changed", "tool 2 was added"),
        ("tools_changed", "tool 1 was moved from place 4"),
        ("system_changed", "system block 1, at offset 31"),
        ("history_changed", f"message {message} changed, at offset 19"),
        ("settings_changed", effort),
        ("model_changed", f"from {route.model} to {other_model}"),
    ]
    assert [row["extra"] > 0 for row in rows] == [False, False] + [True] * 7
    report = reported()
    others = {"first_request": 2, "tools_changed": 2, "marker_misplaced": 0, "marker_missing": 0}
    assert report["misses"] == dict.fromkeys(Cause, 1) | others | {"host_changed": 0}
    assert report["probes"] == 0
    assert b"private" not in ledger_file().read_bytes()
