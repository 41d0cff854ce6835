"""What the limits cost, from the engine through the ledger to the words that the user reads."""

import json
import time

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.control.spec import ProxySpec
from keepwarm.engine.protocol import Done
from keepwarm.engine.settings import Settings
from keepwarm.launcher.summary import summary
from keepwarm.money import to_usd
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import row_of
from tests.support.timeline import timeline


def work(*away_s, **settings):
    """A tool runs for each of these times."""
    line = timeline(**settings)
    line.signal("settled")
    line.request("a", wants_tool=True)
    for count, seconds in enumerate(away_s, 2):
        line.until(line.now + seconds)
        line.request("a" * count, wants_tool=True)
    return line


def store(line):
    began = time.time() - line.now - 1
    with Ledger() as ledger:
        for call in line.calls:
            row = row_of(call, began + call.started, "run")
            if call.role == "probe":
                ledger.settle(0, row, row)
            else:
                ledger.record([row])


def report(*arguments):
    return CliRunner().invoke(main, ["report", *arguments]).stdout


@pytest.mark.parametrize("mode", ["auto", "fixed"])
@pytest.mark.parametrize(("limit", "value"), [("maxidle", "5m"), ("cap", "0.04")])
def test_the_report_says_what_the_misses_after_a_limit_cost(mode, limit, value):
    limited = work(700, 700, mode=mode, **{limit: value})
    store(limited)
    command, cost = f"keepwarm set {limit}=0", to_usd(sum(call.extra for call in limited.requests))
    assert cost > 0.5
    assert json.loads(report("--json"))["limits"] == [
        {"limit": limit, "misses": 2, "cost_usd": pytest.approx(float(cost)), "command": command}
    ]
    assert f"`keepwarm whatif --set {limit}=0`" in " ".join(report().split())
    assert not any(call.extra for call in work(700, 700, mode=mode, **{limit: 0}).requests)


def test_the_exit_line_says_it_too():
    store(work(700, mode="fixed", maxidle="5m"))
    spec = ProxySpec(name="run", given_at=0)
    assert list(summary(spec, None, [], Settings(), 0))[-1] == (
        "Your maxidle stopped the probes before 1 miss, which cost $0.27. "
        "To try without it, run `keepwarm whatif --set maxidle=0`."
    )


@pytest.mark.parametrize("settings", [{"mode": "auto"}, {"enabled": "false", "maxidle": "5m"}])
def test_a_miss_that_no_limit_came_before_is_not_listed(settings):
    line = work(9000, **settings)
    store(line)
    assert line.calls[-1].cause == "expired" and json.loads(report("--json"))["limits"] == []


def test_a_cap_is_not_blamed_once_the_user_is_done():
    line = timeline(mode="fixed", cap="0.01")
    line.request("a")
    line.tell(Done("s"))
    line.until(400)
    line.request("ab")
    store(line)
    assert json.loads(report("--json"))["limits"] == []
