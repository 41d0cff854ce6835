"""Every cause of a miss, from real requests through the proxy to the report."""

import time

import pytest

from keepwarm.demo.script import Seller, Visit
from keepwarm.demo.stage import staged
from keepwarm.engine.calls import Cause
from keepwarm.store.files import ledger_file
from tests.support.ledger import reported
from tests.support.proxy import ledger_rows

KIMI = Seller("kimi", "kimi-k3", lifetime_s=300)
CLAUDE = Seller("anthropic", "claude-sonnet-4-5", lifetime_s=300)


def mishaps(seller, other_model):
    visit = Visit("mishaps", seller, "pi/1", time.time(), seller.model)
    visit.ask(0, 8000)
    visit.ask(30)  # A hit. On Anthropic, the cache marker has moved.
    visit.ask(400)
    visit.tools.insert(1, "private_tool")
    visit.ask(30)
    visit.tools.reverse()
    visit.ask(30)
    visit.system += " It is private noon."
    visit.ask(30)
    visit.history[2] = visit.history[2].replace("Review", "Skip private")
    visit.ask(30)
    visit.effort = "low"
    visit.ask(30)
    visit.model = other_model
    visit.ask(30)
    return visit


@pytest.mark.parametrize(
    ("seller", "other_model", "message", "effort"),
    [
        (KIMI, "kimi-k2.6", 4, "reasoning_effort"),
        (CLAUDE, "claude-opus-4-1", 3, "output_config"),
    ],
)
async def test_each_miss_is_placed_priced_and_counted_with_probes_off(
    seller, other_model, message, effort
):
    visit = mishaps(seller, other_model)
    tiny = Visit("tiny", seller, "pi/1", visit.at + 1, seller.model)
    tiny.ask(0, 20)
    forgetful = (CLAUDE if seller is KIMI else KIMI)._replace(miss_rate=1)
    unlucky = Visit("unlucky", forgetful, "pi/1", tiny.at + 1, forgetful.model)
    unlucky.ask(0, 3000)
    unlucky.ask(5)
    async with staged([seller, forgetful], visit.steps[0].at, probes=False) as stage:
        await stage.play([*visit.steps, *tiny.steps, *unlucky.steps])

    rows = sorted(ledger_rows("session = 'mishaps'"), key=lambda row: row["at"])
    assert [(row["cause"], row["detail"].partition(" for ")[0]) for row in rows] == [
        ("first_request", ""),
        ("", ""),
        ("expired", "unused"),
        ("tools_changed", "tool 2 was added"),
        ("tools_changed", "tool 1 was moved from place 4"),
        ("system_changed", "system block 1, at offset 31"),
        ("history_changed", f"message {message} changed, at offset 19"),
        ("settings_changed", effort),
        ("model_changed", f"from {seller.model} to {other_model}"),
    ]
    assert [row["extra"] > 0 for row in rows] == [False, False] + [True] * 7
    report = reported()
    assert report["misses"] == dict.fromkeys(Cause, 1) | {"first_request": 2, "tools_changed": 2}
    assert report["probes"] == 0
    assert b"private" not in ledger_file().read_bytes()
