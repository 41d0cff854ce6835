"""What an idle period waits for decides how long `auto` keeps it warm."""

import pytest

from keepwarm.engine.protocol import Background, Hold
from keepwarm.learning.idle_times import IdleKind
from keepwarm.learning.lessons import IdleSpan
from tests.support.timeline import timeline

MINUTE = 60


def parent(*, wants_tool=False, **settings):
    line = timeline(**{"mode": "auto", **settings})
    line.request("a", wants_tool=True)
    line.request("ab", wants_tool=wants_tool)
    return line


def subagent_works(line, minutes, name="helper"):
    """It calls a tool each minute, and then answers. An empty name leaves it unlabelled."""
    for step in range(minutes + 1):
        line.until(line.now + MINUTE * bool(step))
        line.request("x" * (step + 1), subagent=name, system="sub", wants_tool=step < minutes)


def comes_back_warm(line, history="abc", **about):
    return line.request(history, **about).saved > 0


@pytest.mark.parametrize("name", ["helper", ""])
@pytest.mark.parametrize(("foreground", "minutes"), [(False, 20), (True, 40)])
def test_a_parent_is_kept_warm_while_its_subagent_works(name, foreground, minutes):
    line = parent(wants_tool=foreground)
    subagent_works(line, minutes, name)
    assert comes_back_warm(line) and line.net > 0
    assert [one.kind for one in line.lessons if getattr(one, "reused", 0)] == [IdleKind.SUBAGENT]


def test_with_nothing_to_wait_for_the_same_break_is_given_up():
    line = parent()
    line.until(20 * MINUTE)
    assert not comes_back_warm(line)


def test_even_a_sure_return_gets_no_more_probes_than_its_miss_would_cost():
    line = parent()
    subagent_works(line, 120)
    assert 0.8 < sum(probe.cost for probe in line.probes) / line.request("abc").extra <= 1


def test_a_maxidle_that_is_set_binds_a_waiting_parent():
    line = parent(maxidle="10m")
    subagent_works(line, 20)
    assert line.probe_times == [280, 560]


def test_a_subagent_that_falls_silent_is_not_waited_for_in_later_breaks():
    line = parent()
    line.request("x", subagent="helper", system="sub", wants_tool=True)
    line.until(31 * MINUTE)
    line.request("abc")
    assert line.shown()["explanation"].startswith("the turn has ended")


def test_a_background_task_is_waited_for():
    line = parent()
    line.tell(Background("s", ["build"]))
    assert line.shown()["explanation"].startswith("a background task is running")
    line.until(25 * MINUTE)
    assert comes_back_warm(line) and line.net > 0


def test_tasks_that_wake_nobody_are_soon_no_longer_waited_for():
    line, probes = timeline(mode="auto", cap=0), []
    for session in map(str, range(8)):
        line.request("a", session=session, system=session)
        line.request("ab", session=session, system=session)
        line.tell(Background(session, ["server"]))
        line.until(line.now + 120 * MINUTE)
        probes.append(sum(probe.session == session for probe in line.probes))
    assert probes[0] > 4 and probes[-1] <= 1


@pytest.mark.parametrize(("minutes", "pays"), [(35, True), (90, False)])
def test_a_wake_up_is_waited_for_if_the_probes_until_then_cost_less_than_the_miss(minutes, pays):
    line = parent()
    line.tell(Background("s", wakes_at=minutes * MINUTE))
    line.until(minutes * MINUTE)
    assert comes_back_warm(line) is pays and (pays or len(line.probes) <= 2)
    assert not any(one.reused for one in line.lessons if isinstance(one, IdleSpan))


def test_a_finished_subagent_is_probed_once_this_user_has_resumed_enough_of_them():
    line, warm = parent(), []
    for name in map(str, range(14)):
        line.request("x", subagent=name, system=name)
        line.signal("subagent_ended", subagent=name)
        line.until(line.now + 500)
        warm.append(comes_back_warm(line, "xy", subagent=name, system=name))
    assert not warm[0] and all(warm[-4:])


@pytest.mark.parametrize("mode", ["auto", "fixed", "smart"])
def test_finished_subagents_are_otherwise_neither_probed_nor_listed_even_under_a_hold(mode):
    line = parent(mode=mode)
    line.tell(Hold("s", 30 * MINUTE))
    line.request("x", subagent="answered", system="one")
    line.request("x", subagent="stopped", system="other", wants_tool=True)
    line.signal("subagent_ended", subagent="stopped")
    line.until(20 * MINUTE)
    assert set(line.probed) == {"ab"} and len(line.session()["conversations"]) == 1


def test_a_hold_covers_a_working_subagent():
    line = parent(mode="fixed")
    line.tell(Hold("s", 30 * MINUTE))
    line.request("x", subagent="helper", system="sub", wants_tool=True)
    line.until(7 * MINUTE)
    assert comes_back_warm(line, "xy", subagent="helper", system="sub")
