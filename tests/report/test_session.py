"""Why a session gained or lost: what became of each of its probes."""

from random import Random

import pytest

from keepwarm.money import to_usd
from keepwarm.report.figures import Report
from keepwarm.report.session import IdleOutcome, account_of
from keepwarm.store.files import ledger_file
from keepwarm.store.reading import read_ledger
from tests.support.ledger import call, miss, probe, record, reported

START = 1.7e9
RESCUE = {"saved": "0.27", "probed_by": "s"}


def fates():
    with read_ledger(ledger_file()) as ledger:
        groups = account_of(ledger, "s").probes
    return [(group.fate, group.sums.probes, to_usd(group.sums.net)) for group in groups]


@pytest.mark.parametrize(
    ("then", "fate"),
    [
        ([], IdleOutcome.NO_RETURN),
        (
            [call(outcome="error"), call(role="side"), miss(conversation="new")],
            IdleOutcome.NO_RETURN,
        ),
        ([call()], IdleOutcome.NOT_NEEDED),
        ([miss(cause="expired")], IdleOutcome.EXPIRED),
        ([miss(cause="tools_changed")], IdleOutcome.MISSED),
        ([miss(cause="model_changed", conversation="new")], IdleOutcome.MISSED),
        ([call(session="other", **RESCUE)], IdleOutcome.RESCUE_ELSEWHERE),
    ],
)
def test_probes_that_earned_the_session_nothing(then, fate):
    record(miss(START), probe(START + 280), probe(START + 560), *then)
    assert fates() == [(fate, 2, -0.06)]


@pytest.mark.parametrize(
    "how",
    [{}, {"probed_by": ""}, {"role": "side", "conversation": ""}, {"conversation": "resumed"}],
)
def test_any_request_can_be_the_rescue(how):
    record(miss(START), probe(START + 280), call(START + 500, **RESCUE | how), call())
    assert fates() == [(IdleOutcome.RESCUE, 1, 0.24)]


@pytest.mark.parametrize(
    ("last", "then", "why"),
    [
        ({"outcome": "error", "status": 504}, miss(cause="expired"), "1 probe failed (HTTP 504)"),
        ({"outcome": "error"}, call(role="side"), "not renewed; 1 probe failed (no answer)"),
        ({"outcome": "miss"}, miss(cause="expired"), "already gone; 1 probe missed"),
        ({}, miss(cause="expired", stopped_by="cap"), "then cap stopped probing"),
        ({}, call(saved="0.01"), "rescued; that saved only $0.01"),
        ({}, call(unverified="0.27"), "rescued; its credit of $0.27 is unverified"),
        ({}, call(saved="-0.1"), "kept a request from caching on a longer tier"),
    ],
)
def test_the_reason_for_a_loss_is_the_real_one(last, then, why):
    record(miss(START), probe(START + 280), probe(START + 560, **last), then)
    assert why in reported()["lost"]["largest"][0]["why"]


def test_a_warm_session_has_lost_only_what_its_ended_idle_periods_lost():
    def sides():
        with read_ledger(ledger_file()) as ledger:
            report = Report(ledger, warm={"s"})
        return report.undecided.sessions, report.lost.sessions, report.losses

    record(miss(START), probe(START + 280))
    assert sides() == (1, 0, {})
    record(miss(START + 4000, "expired"), probe(START + 4280), probe(START + 4560))
    undecided, lost, losses = sides()
    assert (undecided, lost, [way.fate for way in losses["s"]]) == (0, 1, [IdleOutcome.EXPIRED])


def test_a_rescue_by_another_sessions_probes_is_set_apart():
    record(call(saved="0.27", probed_by="other"))
    assert fates() == [(IdleOutcome.RESCUE_BY_ANOTHER, 0, 0.27)]


def test_conversations_side_by_side_each_meet_their_own_fate():
    a, b = {"conversation": "a"}, {"conversation": "b"}
    record(
        probe(START, **a), call(START + 1, **b), probe(START + 2, **b), probe(START + 3, **b),
        call(START + 4, **a, **RESCUE), miss(START + 5, "expired", **b),
    )  # fmt: skip
    assert fates() == [(IdleOutcome.EXPIRED, 2, -0.06), (IdleOutcome.RESCUE, 1, 0.24)]


@pytest.mark.parametrize("seed", range(10))
def test_the_fates_add_up_to_the_sessions_row_in_any_period(seed):
    dice, rows = Random(seed), []
    for second in range(40):
        at, about = START + second, {"conversation": dice.choice("abc")}
        rescue = {
            "saved": dice.choice(("0.27", "-0.1")),
            "probed_by": dice.choice(("s", "", "other")),
        }
        kinds = [call(at, **about), miss(at, "expired", **about), call(at, **about, **rescue)]
        kinds += [call(at, session="other", **RESCUE), *[probe(at, **about)] * 4]
        rows.append(dice.choice(kinds))
    record(*rows)
    for since in (None, START + 13, START + 27):
        with read_ledger(ledger_file(), since) as ledger:
            row, groups = ledger.share_of(ledger.whole_session("s")), account_of(ledger, "s").probes
        assert sum(group.sums.net for group in groups) == row.net
        assert sum(group.sums.probes for group in groups) == row.probes


def test_a_session_that_lost_in_three_ways_is_given_all_three():
    record(
        miss(START), probe(START + 280), miss(START + 4000, "expired"),
        probe(START + 4280), miss(START + 4300, "tools_changed"), probe(START + 4580),
    )  # fmt: skip
    why = reported()["lost"]["largest"][0]["why"]
    assert all(way in why for way in ("still expired", "missed anyway", "no request followed"))


def test_probes_stay_with_their_own_rescue_when_another_session_read_the_prefix_first():
    others = [call(START + 600 + n, session=f"other-{n}", **RESCUE) for n in range(2)]
    record(
        miss(START), probe(START + 280), probe(START + 560), *others, call(START + 700, **RESCUE)
    )
    assert fates() == [(IdleOutcome.RESCUE, 2, 0.21)]


def test_calls_that_are_out_of_reach_are_accounted_for_as_such(monkeypatch):
    monkeypatch.setattr("keepwarm.report.session.MOST_CALLS", 2)
    record(probe(START), probe(START + 280), miss(START + 4000, "expired"), probe(START + 4280))
    assert fates() == [(IdleOutcome.UNTOLD, 2, -0.06), (IdleOutcome.NO_RETURN, 1, -0.03)]
