"""A bundle's page, from the command to the ZIP, where a provider refuses, hangs or never renews."""

import html
import re
import zipfile

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.lab.clock import VirtualClock
from keepwarm.simulator import Simulator

RENEWAL = ("renewal", "--lifetime", "5m")
EXPERIMENTS = [("smoke",), ("control",), ("control", "--repeat", "2"), ("lifetime",), RENEWAL]


def lab(*words):
    return CliRunner().invoke(main, ["lab", *map(str, words)], catch_exceptions=False)


@pytest.fixture
def page_of(monkeypatch, tmp_path):
    """Run an experiment, check that its bundle verifies, and give its exit status and its page."""
    clock, bundle = VirtualClock(), tmp_path / "run.zip"
    monkeypatch.setattr("keepwarm.lab.conduct.LabClock", lambda: clock)

    def run(*experiment, faults=(), **switches):
        if "hang" in faults:
            monkeypatch.setattr("keepwarm.lab.conduct.CALL_TIMEOUT_S", 2 if "ok" in faults else 0.2)
        with Simulator(clock=clock.wall, **switches) as provider:
            provider.fail(*faults)
            where = ("--url", f"{provider.url}/v1", "--model", "kimi-k3")
            done = lab(*experiment, *where, "--yes", "--out", bundle)
        assert lab("verify", bundle).exit_code == 0
        with zipfile.ZipFile(bundle) as archive:
            body = archive.read("report.html").decode().partition("<main>")[2]
        return done.exit_code, " ".join(html.unescape(re.sub("<.*?>", " ", body)).split())

    return run


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=" ".join)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [(401, "wants a valid key"), (403, "refused the lab"), ("hang", "no complete answer")],
)
def test_a_run_that_got_no_answer_says_why_and_judges_nothing(page_of, experiment, fault, cause):
    status, page = page_of(*experiment, faults=[fault] * 4)
    assert status == 1
    assert cause in page
    assert re.search("(works|is reused) not tested|(Lifetime|renew) unknown", page)
    assert not re.search(r"\b0 of|No:|does not hold", page)


def test_a_budget_that_allows_no_probe_leaves_the_assumptions_untested(page_of):
    status, page = page_of("smoke", "--budget", "0.006")
    assert status == 1
    assert "budget of $0.006" in page
    assert "Not tested: none of the 4 assumptions could be checked." in page


def test_a_probe_that_times_out_is_untested(page_of):
    _, page = page_of("smoke", faults=["ok", "hang"])
    assert "The probe is accepted not tested no complete answer" in page
    assert "Partly tested: 1 of the 1 assumptions that were tested hold" in page
    assert "bug report" not in page


def test_a_probe_that_is_rejected_has_failed(page_of):
    status, page = page_of("smoke", faults=["ok", 400])
    assert status == 1
    assert "The probe works no" in page
    assert "The probe is accepted no HTTP 400" in page


def test_an_unfinished_round_is_not_counted(page_of):
    _, page = page_of("control", "--repeat", "3", "--budget", "0.015")
    assert "The prefix is reused yes" in page
    assert "Whole rounds: 1, of which 1 went miss, hit, miss, hit." in page


@pytest.mark.parametrize(
    ("experiment", "switches", "answer"),
    [
        (("control",), {}, "The prefix is reused yes"),
        (("control",), {"lifetime": 0.1}, "The prefix is reused no"),
        (("smoke",), {}, "The probe works yes"),
        (RENEWAL, {}, "Probes renew yes"),
        (RENEWAL, {"renews": False}, "Probes renew no Kept with probes 0 of"),
    ],
)
def test_a_whole_run_answers_its_title(page_of, experiment, switches, answer):
    status, page = page_of(*experiment, **switches)
    assert status == 0
    assert re.search(
        rf"\? kimi-k3 at \S+ [\d-]+ at \d\d:\d\d UTC (Simulated.*?provider. )?{answer}", page
    )
    assert not re.search(r" 200 \d+ no ", page), "a call that worked is shown as broken"
