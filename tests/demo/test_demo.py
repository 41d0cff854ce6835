import json
import os

import pytest

from tests.support.ledger import keepwarm


def test_probes_lower_the_bill_by_what_the_ledger_claims_and_the_users_home_is_untouched(home):
    home.mkdir()
    (home / "settings.toml").write_text("not even TOML")
    demo = json.loads(keepwarm("demo", "--json").stdout)
    cold, warm = demo["without_probes"], demo["with_probes"]

    assert (demo["simulated"], cold["probes"], cold["rescues"]) == (True, 0, 0)
    expired = [turn["cause"] == "expired" for turn in cold["turns"]]
    assert expired == [turn["pause_s"] > demo["lifetime_s"] for turn in cold["turns"]]
    assert 0 < warm["rescues"] < sum(expired)
    # The ledger sees one run only. The other run is the truth that it is held to.
    assert 0 < warm["net_usd"] == pytest.approx(cold["total_usd"] - warm["total_usd"], rel=0.01)
    assert [path.name for path in home.iterdir()] == ["settings.toml"]
    assert os.environ["KEEPWARM_HOME"] == str(home)


def test_it_prints_both_bills_as_simulated():
    lines = keepwarm("demo").stdout.splitlines()
    assert len([line for line in lines if line.startswith("Simulated bill")]) == 2
    assert max(map(len, lines)) <= 80
