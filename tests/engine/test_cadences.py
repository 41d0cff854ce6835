from itertools import pairwise

import pytest

from keepwarm.engine.protocol import Recalled
from keepwarm.learning.lessons import SettingChosen, SmartCadence
from tests.support.timeline import UNDOCUMENTED, timeline


def gaps(line):
    return [round(b - a) for a, b in pairwise([0, *line.probe_times])]


def smart(lifetime, **more):
    line = timeline(lifetime, UNDOCUMENTED, mode="smart", maxidle=0, cap=0, **more)
    line.request()
    return line


def stored_cadences(line):
    return [(s.confirmed_s, s.parked) for s in line.lessons if isinstance(s, SmartCadence)]


def test_fixed_probes_every_eight_minutes_until_maxidle():
    line = timeline(600, UNDOCUMENTED)
    line.request()
    line.until(4000)
    assert line.probe_times == [480, 960, 1440]
    assert line.shown()["reason"] == "maxidle"


def test_a_known_lifetime_less_its_margin_is_the_default_cadence():
    documented, stated = timeline(), timeline(100, route__up__lifetime="100s")
    for line in (documented, stated):
        line.request()
        line.until(600)
    assert (documented.probe_times, stated.probe_times[:2]) == ([280, 560], [90, 180])


def test_time_counts_from_the_start_of_each_call_however_long_it_runs():
    line = timeline(interval="4m")
    line.probe_takes = 20
    line.request(takes=90)
    line.until(1000)
    assert line.probe_times == [240, 480, 720, 960]
    assert {probe.outcome for probe in line.probes} == {"hit"}


def test_slow_probes_widen_the_margin():
    line = timeline()
    line.probe_takes = 30
    line.request()
    line.until(600)
    assert gaps(line) == [280, 255]


def test_a_miss_drops_fixed_to_its_floor_and_the_next_process_starts_there():
    line = timeline(400, UNDOCUMENTED)
    line.request()
    line.until(1100)
    assert gaps(line) == [480, 300, 300]
    assert [probe.outcome for probe in line.probes] == ["miss", "hit", "hit"]

    later = timeline(400, UNDOCUMENTED, lessons=line.lessons)
    later.request()
    assert later.shown()["next_probe_s"] == 300
    later.tell(Recalled([SettingChosen("interval")]))
    assert later.shown()["next_probe_s"] == 480


def test_the_floor_keeps_a_margin_under_a_documented_lifetime():
    line = timeline(interval="8m")
    line.request()
    assert "warning" in line.shown()["explanation"]
    line.until(1100)
    assert gaps(line) == [480, 280, 280]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, [480, 300]), ({"miss": 2}, [480, 300, 300]), ({"interval": "2m"}, [120])],
)
def test_only_misses_at_or_below_the_floor_pause_and_none_lengthens_the_cadence(settings, expected):
    line = timeline(60, UNDOCUMENTED, **settings)
    line.request()
    line.until(1700)
    assert gaps(line) == expected
    assert line.shown()["reason"] == "misses"


def test_a_hit_resets_the_run_of_misses():
    line = timeline(interval="4m", miss=2, cap=0)
    line.request()
    for evicted_at in (100, 600):
        line.until(evicted_at)
        line.cache.clear()
    line.until(1000)
    assert [probe.outcome for probe in line.probes] == ["miss", "hit", "miss", "hit"]


@pytest.mark.parametrize(("local", "first"), [(False, 30), (True, 2)])
def test_only_loopback_is_probed_more_often_than_every_thirty_seconds(local, first):
    line = timeline(local=local, interval="2s")
    line.request()
    line.until(31)
    assert line.probe_times[0] == first


def test_smart_grows_after_three_hits_and_stores_only_what_is_confirmed():
    line = smart(3600)
    line.until(3600)
    assert gaps(line) == [480, 480, 480, 510, 510, 510, 540]
    assert stored_cadences(line) == [(480, False), (510, False)]


def test_a_miss_parks_smart_one_step_back_until_it_is_chosen_again():
    line = smart(520)
    line.until(6000)
    assert gaps(line)[-2:] == [510, 540]
    assert stored_cadences(line)[-1] == (510, True)

    later = smart(520, lessons=line.lessons)
    assert later.shown()["reason"] == "parked"
    later.request("ab")
    assert later.shown()["reason"] == "parked"
    later.tell(Recalled([SettingChosen("smart")]))
    assert later.shown()["next_probe_s"] == 510


def test_smart_never_steps_back_below_eight_minutes():
    line = smart(100)
    line.until(2000)
    assert (gaps(line), stored_cadences(line)) == ([480], [(480, True)])


def test_smart_goes_back_to_eight_minutes_above_200k_tokens():
    line = smart(3600)
    line.until(3000)
    line.request("ab", tokens=200_001)
    line.until(3000 + 5 * 480)
    assert line.probe_times[-5:] == [3480, 3960, 4440, 4920, 5400]
    assert stored_cadences(line)[-1] == (480, False)


def test_smart_does_not_grow_past_a_documented_lifetime():
    line = timeline(mode="smart")
    line.request()
    line.until(1700)
    assert gaps(line) == [280] * 6


@pytest.mark.parametrize("mode", ["fixed", "smart"])
@pytest.mark.parametrize("running", [{"takes": 1000}, {"wants_tool": True}])
def test_no_probe_leaves_while_a_turn_runs(mode, running):
    line = timeline(mode=mode)
    line.request(**running)
    line.until(900)
    assert (line.probe_times, line.shown()["reason"]) == ([], "turn_running")


def test_the_agents_own_signals_say_when_a_turn_runs():
    line = timeline(interval="4m")
    line.signal("turn_started")
    line.request()
    line.until(250)
    assert line.probe_times == []
    line.signal("settled")
    line.until(260)
    assert line.probe_times == [250]


def test_a_turn_that_outlasts_the_entry_is_not_followed_by_a_rebuild():
    line = timeline()
    line.request(takes=400)
    line.until(1000)
    assert (line.probe_times, line.shown()["reason"]) == ([], "expired")


@pytest.mark.parametrize("mode", ["smart", "fixed"])
def test_one_payers_miss_leaves_anothers_cadence_alone(mode):
    line = timeline(400, UNDOCUMENTED, mode=mode)
    line.request(session="one", payer="one")
    line.until(500)
    line.request(session="two", payer="two", account="two")
    assert line.shown("two")["next_probe_s"] == 480
    line.request("ab", session="one", payer="one")
    assert line.shown("one")["next_probe_s"] == (None if mode == "smart" else 300)
