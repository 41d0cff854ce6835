import json

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.lab.plan import Choices
from keepwarm.lab.protocol import SmokeDesign
from tests.support.lab import run_simulated

CHECKS = ("probe_accepted", "probe_hits", "billed_as_priced", "next_request_hits")


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, (True, True, True, True)),
        ({"faults": ["ok", 400]}, (False, None, None, True)),
        ({"lifetime": 1}, (True, False, False, False)),
    ],
)
async def test_each_assumption_is_judged_apart(how, expected):
    result, _ = await run_simulated(SmokeDesign(), Choices(), **how)
    assert tuple(result.analysis.figures[name] for name in CHECKS) == expected


def test_it_writes_a_bundle_that_verifies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert CliRunner().invoke(main, ["lab", "smoke", "--simulate", "--yes"]).exit_code == 0
    (bundle,) = tmp_path.glob("*.zip")
    verified = CliRunner().invoke(main, ["lab", "verify", str(bundle), "--json"])
    assert (verified.exit_code, json.loads(verified.stdout)["problems"]) == (0, [])
