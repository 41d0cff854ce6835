import getpass
import json
import socket
from pathlib import Path

import pytest

from keepwarm.demo.selftest import self_test
from keepwarm.simulator import Simulator
from tests.support.ledger import keepwarm


def test_doctor_tries_a_real_proxy_and_leaves_nothing_and_names_nobody(home, monkeypatch):
    monkeypatch.setattr("keepwarm.launcher.checkup.known_agents", dict)
    system, trial = json.loads(keepwarm("doctor", "--json").stdout)["checks"][:2]
    assert (trial["name"], trial["result"]) == ("self-test", "ok")
    assert "Python 3." in system["finding"]
    words = system["finding"].replace(",", "").split()
    assert not {getpass.getuser(), socket.gethostname(), str(Path.home())} & set(words)
    assert not home.exists()


@pytest.mark.parametrize(
    ("faults", "step"), [(["500"], "forward a request"), (["ok", "500"], "send a probe")]
)
def test_the_step_that_fails_is_named(monkeypatch, faults, step):
    provider = Simulator()
    provider.fail(*faults)
    monkeypatch.setattr("keepwarm.demo.selftest.Simulator", lambda: provider)
    check = self_test()
    assert (check.result, check.finding) == ("fault", f"it could not {step}")
