"""Each real agent's working day on its defaults. With RECORD_DAYS=1, it is saved to tests/days."""

import os

import pytest

from keepwarm.agents.base import Invocation
from keepwarm.agents.versions import installed_version
from tests.support import recording
from tests.support.real_day import day_with, work_a_day
from tests.support.real_drivers import DRIVERS, ClaudeOnAPlan

PLANS = {"claude-on-max": ClaudeOnAPlan("max"), "claude-on-team": ClaudeOnAPlan("team")}
"""These are not recorded, since a proxy does not probe a plan."""


@pytest.mark.parametrize("name", DRIVERS | PLANS)
def test_every_return_is_warm_the_bill_is_lower_and_the_report_is_true(sandbox, name):
    agent = (DRIVERS | PLANS)[name]
    if agent.on_a_plan:
        sandbox.run("keepwarm", "set", "planprobes=true")
    own_headers = sandbox.write("own-headers", "")
    if records := os.environ.get("RECORD_DAYS") and name in DRIVERS:
        sandbox.env["OWN_HEADERS_FILE"] = str(own_headers)
    with day_with(sandbox, agent) as day:
        work_a_day(day)
    if records:  # Before the verdict, so that a new version's fault can be mended in quick tests.
        version = installed_version(Invocation(list(agent.command), sandbox.env))
        recording.save(name, recording.shape_of(day, version, own_headers.read_text().splitlines()))

    bills, reported_net = day.bills(), day.report()["net_usd"]
    print(f"{name}: {bills.summary(reported_net)}")
    bills.assert_that_probes_paid(reported_net)
    assert not [name for call in day.provider.calls for name in call.headers if "keepwarm" in name]
    assert day.stale_probes() == []
    assert {day.kind_of(call) for call in day.real_requests()} >= set(agent.side_requests)
