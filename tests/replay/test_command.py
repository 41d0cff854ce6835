import json

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.replay.trace import COLUMNS

ROWS = ["x,,a,100,1,100000,0,9,end_turn,main", "x,,a,500,1,100000,100000,9,end_turn,main"]
EVERY_4M = ("--set", "mode=fixed", "--set", "interval=4m")


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("\n".join([",".join(COLUMNS), *ROWS]))
    return path


def run(trace, *more, model="kimi-k3", lifetime="5m"):
    arguments = ["replay", trace, "--model", model, "--true-lifetime", lifetime, *more]
    return CliRunner().invoke(main, list(map(str, arguments)))


def test_it_sets_each_mode_beside_no_probes_and_the_oracle_and_stores_nothing(trace, home):
    modes = json.loads(run(trace, "--exits", "--json", *EVERY_4M).stdout)["modes"]
    assert list(modes) == ["none", "fixed", "smart", "auto", "oracle"]
    assert modes["none"]["bill_usd"] == 0.6
    fixed = modes["fixed"]
    assert (fixed["spent_usd"], fixed["saved_usd"], fixed["net_usd"]) == (0.03024, 0.27, 0.23976)
    assert (fixed["bill_usd"], fixed["oracle_share"], fixed["worse_off_share"]) == (0.36024, 1, 0)
    assert not home.exists()


def test_the_table_says_that_it_is_simulated(trace):
    printed = run(trace, "--exits", *EVERY_4M).stdout
    assert printed.startswith("Simulated: 2 requests in 1 conversation")
    assert "+$0.24" in printed and "exits reported, dailycap $10.00." in printed


def test_the_configured_modes_probes_are_written_on_the_traces_clock(trace, tmp_path):
    run(trace, "--exits", "--probes", tmp_path / "probes.csv", *EVERY_4M)
    assert (tmp_path / "probes.csv").read_text() == "session,t_s\na,340.0\n"


def test_a_session_name_cannot_become_a_formula(trace, tmp_path):
    trace.write_text(trace.read_text().replace(",a,", ",=1+1,"))
    run(trace, "--exits", "--probes", tmp_path / "probes.csv", *EVERY_4M)
    assert "\n'=1+1," in (tmp_path / "probes.csv").read_text()


def test_a_lifetime_is_told_to_the_engine_by_set_but_not_by_the_stored_settings(trace):
    def auto_probes(*more):
        return json.loads(run(trace, "--exits", "--json", *more).stdout)["modes"]["auto"]["probes"]

    assert CliRunner().invoke(main, ["set", "route.replay.lifetime=5m"]).exit_code == 0
    assert auto_probes() == 0
    assert auto_probes("--set", "route.any.lifetime=5m") == 1


def test_an_unknown_model_needs_a_price(trace):
    refused = run(trace, model="mine")
    assert (refused.exit_code, "--set price.mine.input=N" in refused.stderr) == (2, True)
    prices = ("--set", "price.mine.input=1", "--set", "price.mine.read=0.1")
    priced = json.loads(run(trace, "--json", *prices, model="mine").stdout)
    assert priced["expiry_usd"] == 0.09


def test_an_endless_cadence_draws_a_warning(trace):
    free = ("--set", "price.kimi-k3.read=0.0001")  # Or the breaker would stop it.
    printed = run(trace, "--set", "cap=0", "--set", "maxidle=0", *free, *EVERY_4M)
    assert "fixed never stops" in printed.stderr


def test_bad_arguments_lose_nothing(trace, tmp_path):
    before = trace.read_text()
    assert run(trace, "--probes", trace).exit_code == 2
    assert run(trace, lifetime="0").exit_code == 2
    assert "No such file" in run(tmp_path / "absent.csv").stderr
    assert trace.read_text() == before
