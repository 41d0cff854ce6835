import json
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.lab.clock import VirtualClock
from keepwarm.learning.lessons import CacheId, MeasuredLifetime, MeasuredRenewal
from keepwarm.simulator import Simulator
from keepwarm.store.ledger import Ledger
from tests.support.systems import OWN_TERMINAL, press_ctrl_c


def lab(*words, answer=None):
    return CliRunner().invoke(main, ["lab", *map(str, words)], answer, catch_exceptions=False)


@pytest.fixture
def simulator(monkeypatch):
    """A server of the user's own, which shares a virtual clock with the lab."""
    clock = VirtualClock()
    monkeypatch.setattr("keepwarm.lab.conduct.LabClock", lambda: clock)
    with Simulator(clock=clock.wall) as running:
        running.flags = ("--url", f"{running.url}/v1", "--model", "kimi-k3")
        yield running


def lessons():
    with Ledger() as ledger:
        return ledger.recall()[0]


@pytest.mark.parametrize("experiment", ["control", "lifetime", "renewal"])
def test_simulate_needs_no_key_and_is_labelled(experiment, home):
    result = lab(experiment, "--simulate")
    assert result.exit_code == 0
    assert "Simulated: these figures" in result.stdout
    assert not home.exists()


def test_json_stands_alone_on_stdout_and_the_bundle_verifies(simulator, tmp_path):
    result = lab("control", *simulator.flags, "--json", "--yes", "--out", tmp_path / "b.zip")
    summary = json.loads(result.stdout)
    verified = json.loads(lab("verify", tmp_path / "b.zip", "--json").stdout)

    assert [call["cached_tokens"] for call in summary["calls"]] == [0, 768, 0, 768]
    assert summary["protocol_sha256"] in result.stderr
    assert "4/4" in result.stderr
    assert verified["ok"]
    assert verified["result"].items() <= summary.items()


@pytest.mark.parametrize(
    ("flags", "answer", "calls", "status"),
    [([], "y\n", 4, 0), ([], "n\n", 0, 1), ([], "", 0, 1), (["--dry-run", "--yes"], "", 0, 0)],
)
def test_nothing_is_sent_without_consent(simulator, flags, answer, calls, status):
    result = lab("control", *simulator.flags, *flags, answer=answer)
    assert "Highest cost     $0.03," in result.stdout
    assert (len(simulator.calls), result.exit_code) == (calls, status)


def test_a_failed_call_fails_the_command(simulator):
    simulator.fail(500)
    result = lab("control", *simulator.flags, "--yes")
    assert result.exit_code == 1
    assert "Call 1 failed" in result.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["control", "--out", __file__], "never overwritten"),
        (["control", "--out", "/no/such/folder/b.zip"], "cannot write in"),
        (["control", "--budget", "1,5"], "--budget: expected dollars"),
        (["control", "--model", "mine", "--budget", "1"], "price.mine.input"),
        (["control", "--prompt-cache-key", "sk-" + "a" * 30], "looks like a credential"),
        (["lifetime", "--min-age", "2h"], "must be below --max-age"),
        (["lifetime", "--max-age", "0"], "--max-age must be from"),
        (["renewal", "--model", "kimi-k2.6"], "give --lifetime"),
    ],
)
def test_wrong_usage_is_found_before_any_call(simulator, words, message):
    result = lab(words[0], *simulator.flags, "--yes", *words[1:])
    assert (result.exit_code, simulator.calls) == (2, [])
    assert message in result.stderr


def test_saved_results_reach_the_keepalives_lessons(simulator):
    simulator.change(lifetime=1000, renews=False)
    found = json.loads(lab("lifetime", *simulator.flags, "--yes", "--save", "--json").stdout)
    renewal = lab("renewal", *simulator.flags, "--yes", "--save")

    cache = CacheId(simulator.url, "kimi-k3", "5m")
    assert lessons() == [MeasuredLifetime(cache, found["safe_s"]), MeasuredRenewal(cache, False)]
    assert "for a lifetime of 16m" in renewal.stdout
    assert "no longer probes kimi-k3" in renewal.stdout


def test_an_uncertain_incomplete_or_simulated_result_is_not_saved(simulator):
    uncertain = lab("renewal", *simulator.flags, "--yes", "--save", "--lifetime", "10s")
    incomplete = lab("lifetime", *simulator.flags, "--yes", "--save", "--budget", "0.07")
    simulated = lab("lifetime", "--simulate", "--save")

    assert [result.exit_code for result in (uncertain, incomplete, simulated)] == [1, 1, 0]
    assert "Not saved" in simulated.stdout
    assert lessons() == []


def test_ctrl_c_during_a_call_leaves_a_valid_incomplete_bundle(simulator, tmp_path):
    simulator.fail("hang")
    command = [sys.executable, "-m", "keepwarm", "lab", "control", *simulator.flags, "--yes"]
    with subprocess.Popen([*command, "--out", tmp_path / "b.zip"], **OWN_TERMINAL) as process:
        try:
            simulator.wait_for(1, timeout=60)
        finally:
            press_ctrl_c(process)
    verified = lab("verify", tmp_path / "b.zip")

    assert (process.returncode, verified.exit_code) == (1, 0)
    assert "Incomplete: interrupted." in verified.stdout
    assert "Call 1 failed, unretried: interrupted" in verified.stdout


def test_verify_exits_1_and_names_the_file(tmp_path):
    (tmp_path / "b.zip").write_text("not a zip")
    broken, absent = lab("verify", tmp_path / "b.zip"), lab("verify", tmp_path / "absent.zip")
    assert (broken.exit_code, absent.exit_code) == (1, 1)
    assert "b.zip: not readable as a ZIP" in broken.stderr
    assert "absent.zip" in absent.stderr


def test_a_lower_bound_is_not_saved_as_the_lifetime(simulator):
    simulator.change(lifetime=3600)
    result = lab("lifetime", *simulator.flags, "--yes", "--save", "--max-age", "10m")
    assert (result.exit_code, lessons()) == (1, [])
    assert "raise --max-age" in result.stderr


def test_a_simulator_that_is_reached_by_its_url_is_labelled_too(simulator, tmp_path):
    result = lab("smoke", *simulator.flags, "--yes", "--out", tmp_path / "run.zip")
    page = zipfile.ZipFile(tmp_path / "run.zip").read("report.html").decode()
    assert "Simulated: these figures" in result.stdout and "Simulated: these figures" in page
    assert "<code>keepwarm lab renewal</code>" in page and "`" not in page
