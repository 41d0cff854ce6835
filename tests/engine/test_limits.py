"""A limit that is set is hard, and one left unset is the mode's to choose."""

import pytest

from keepwarm.engine import protocol
from keepwarm.money import DOLLAR, from_usd
from tests.support.timeline import timeline

LARGE = 300_000
"""A probe costs $0.09, and a rescue saves $0.81."""


def breaks(count, **settings):
    line = timeline(**settings)
    for turn in range(1, count + 2):
        line.request("a" * turn, tokens=LARGE, wants_tool=True)
        line.until(line.now + 700)
    return line


def test_auto_goes_on_past_a_dollar_while_the_session_is_ahead():
    line = breaks(12, mode="auto")
    assert sum(probe.cost for probe in line.probes) > 2 * DOLLAR
    assert not any(call.extra for call in line.requests) and line.net > 7 * DOLLAR


def test_a_cap_that_is_set_binds_auto_however_far_ahead_it_is():
    line = breaks(12, mode="auto", cap=1)
    assert sum(probe.cost for probe in line.probes) <= DOLLAR < line.net


def test_auto_stops_a_session_that_is_a_dollar_behind_until_it_has_earned_that_back():
    line = timeline(mode="auto")
    line.request("a", wants_tool=True)
    line.tell(protocol.Spent("s", from_usd("5"), from_usd("4.02")))
    assert line.shown()["reason"] == "cap" and "$1.00 behind" in line.shown()["explanation"]
    line.tell(protocol.Spent("s", from_usd("5"), from_usd("4.50")))
    assert line.shown()["reason"] is None


@pytest.mark.parametrize("mode", ["fixed", "smart"])
@pytest.mark.parametrize(("tokens", "probes"), [(100_000, 6), (900_000, 3)])
def test_the_cadences_keep_thirty_minutes_and_a_dollar(mode, tokens, probes):
    line = timeline(mode=mode)
    line.request("a", tokens=tokens)
    line.until(7200)
    assert len(line.probes) == probes


@pytest.mark.parametrize("mode", ["auto", "fixed", "smart"])
@pytest.mark.parametrize(("cap", "lasts"), [("", True), ("1", False)])
def test_a_hold_runs_to_its_end_within_the_limits_that_were_set(mode, cap, lasts):
    line = timeline(mode=mode, cap=cap)
    line.request("a", tokens=LARGE)
    line.tell(protocol.Spent("s", from_usd("0.95")))
    assert (line.engine.quote_hold("s", 2000, line.now).objection is None) is lasts
    line.tell(protocol.Hold("s", 2000))
    line.until(2000)
    assert (line.request("ab", tokens=LARGE).saved > 0) is lasts
