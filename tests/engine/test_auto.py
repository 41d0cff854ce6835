from dataclasses import replace
from itertools import pairwise

import msgspec
import pytest

from keepwarm.engine import protocol
from keepwarm.learning.lessons import CacheId, ConversationEnded, EntryUse, IdleSpan, Lesson
from keepwarm.money import from_usd, per_token
from tests.support.timeline import PRICE, UNDOCUMENTED, failure, timeline

KIMI_K3 = replace(PRICE, output=per_token(15))
DAY = 86400


def auto(**options):
    return timeline(mode="auto", **options)


def work(line, pauses_s, session="s", **request):
    """One conversation, with a request before each pause. Returns its probes."""
    before = len(line.probe_times)
    for turn, pause_s in enumerate(pauses_s):
        line.request("a" * (turn + 1), session=session, **request)
        line.until(line.now + pause_s)
    return len(line.probe_times) - before


def test_a_fresh_install_probes_a_finished_turn_on_a_documented_cache():
    line = auto(price=KIMI_K3)
    line.request(tokens=50_000)
    line.until(500)
    assert line.probe_times == [280]
    assert line.request("ab", tokens=50_000).saved == from_usd("0.135")


def test_it_stops_by_itself_and_waits_longer_for_a_tool_than_for_a_user():
    user, tool = auto(maxidle=0, cap=0), auto(maxidle=0, cap=0)
    assert 0 < work(user, [DAY]) < work(tool, [DAY], wants_tool=True) < 8


def test_it_probes_during_a_long_generation():
    line = auto()
    line.request(takes=700)
    line.until(700)
    assert line.probe_times == [280, 560]


def test_it_does_not_probe_where_a_read_is_half_the_price_of_a_miss():
    line = auto(price=replace(PRICE, read=per_token("1.5")))
    line.request()
    assert line.shown()["reason"] == "not_worth_it"
    line.until(DAY)
    assert line.probe_times == []


@pytest.mark.parametrize("lifetime", [0.5, 3, 10])
@pytest.mark.parametrize("wants_tool", [False, True])
def test_a_lifetime_of_seconds_on_loopback_is_kept_warm(lifetime, wants_tool):
    line = auto(lifetime=lifetime, price=KIMI_K3, local=True, route__up__lifetime=f"{lifetime}s")
    for turn in range(1, 6):
        call = line.request("a" * turn, tokens=50_000, wants_tool=wants_tool)
        assert bool(call.saved) == (turn > 1)
        line.until(line.now + 1.5 * lifetime)


def test_a_remote_route_is_never_probed_every_few_seconds():
    line = auto(lifetime=3, route__up__lifetime="3s")
    line.request()
    assert "at most every 30s" in line.shown()["explanation"]
    line.until(600)
    assert line.probe_times == []


@pytest.mark.parametrize("lifetime", [300, 420, 900])
def test_it_learns_an_undocumented_lifetime_and_keeps_the_margin(lifetime):
    line = auto(lifetime=lifetime, rules=UNDOCUMENTED, cap=0, maxidle=0)
    pauses_s = [lifetime * share for share in (0.5, 1.3, 0.9, 1.05, 1.8, 0.97, 2.4)]
    # This user is back before any run ends, so only a risked probe can show a longer lifetime.
    work(line, pauses_s * 60, wants_tool=True)
    ages_s = [probe.age_s for probe in line.probes[-50:]]
    assert sum(0.85 * lifetime < age_s <= lifetime - 20 for age_s in ages_s) >= 48
    assert sum(probe.outcome == "miss" for probe in line.probes) <= 2
    assert line.net > 0


def test_it_stops_paying_for_a_documented_lifetime_that_proves_longer():
    line = auto(lifetime=3600, cap=0)
    work(line, [2500] * 3)
    assert work(line, [500, 900, 1500] * 3, session="later") == 0


def test_it_learns_to_wait_for_a_user_who_always_returns_late():
    line = auto(cap=0, dailycap=0)
    assert work(line, [1300], session="first") < 4
    work(line, [1300] * 200)
    line.signal("exited")  # Or its probes would be counted with the next session's.
    assert work(line, [1300], session="last") == 4


def test_it_learns_not_to_probe_for_a_user_who_never_returns():
    line = auto()
    probes = [work(line, [DAY], session=str(day)) for day in range(60)]
    assert probes[0] > 0
    assert probes[-10:] == [0] * 10


def test_pauses_count_even_if_the_process_is_killed_and_in_any_mode():
    lessons = []
    for _ in range(60):
        killed = timeline(enabled="false")
        work(killed, [1000])
        lessons += killed.lessons
    stored = msgspec.json.decode(msgspec.json.encode(lessons), type=list[Lesson])
    assert work(auto(lessons=stored), [DAY]) == 0


def test_every_moment_of_a_pause_is_reported_once():
    line = auto()
    work(line, [20, 1000, 10])
    waits = [lesson for lesson in line.lessons if isinstance(lesson, IdleSpan)]
    assert [(w.start_s, w.end_s, w.reused) for w in waits] == [
        (0, 240, 0), (240, 480, 0), (480, 960, 0), (960, 1000, 1),
    ]  # fmt: skip


@pytest.mark.parametrize("signal", ["exited", "compacted"])
def test_an_exit_or_a_compaction_ends_the_hold_and_the_pause(signal):
    line = auto()
    line.request(wants_tool=True)
    line.until(200)
    line.signal(signal)
    line.until(DAY)
    assert line.probe_times == []
    assert [(w.end_s, w.reused) for w in line.lessons if isinstance(w, IdleSpan)] == [(200, 0)]


@pytest.mark.parametrize(("open_s", "promptly"), [(10, True), (600, False), (2 * DAY, False)])
def test_each_conversation_is_left_once(open_s, promptly):
    line = auto()
    line.request("m", wants_tool=True)
    line.request("s", subagent="helper", wants_tool=True)
    line.until(open_s)
    line.signal("exited")
    line.signal("exited")
    assert [
        lesson.promptly for lesson in line.lessons if isinstance(lesson, ConversationEnded)
    ] == [promptly]


def test_it_waits_longer_for_a_user_who_closes_the_agent_when_done():
    def probes(*promptly):
        lessons = [
            ConversationEnded(CacheId("https://up", "m", "5m"), closed) for closed in promptly
        ]
        return work(auto(lessons=lessons, cap=0, maxidle=0), [DAY])

    assert probes() == probes(*[False] * 5) <= probes(True, False) < probes(*[True] * 5) < 12


def test_the_main_conversation_is_probed_while_a_subagent_works():
    line = auto()
    line.request("m", wants_tool=True)
    for step in range(1, 20):
        line.until(30 * step)
        line.request("s" * step, subagent="helper", wants_tool=step < 19)
    line.until(900)
    assert line.probe_times[:2] == [280, 560]
    assert set(line.probed) == {"m"}


@pytest.mark.parametrize(
    ("settings", "reason"), [({"maxidle": "6m"}, "maxidle"), ({"cap": "0.05"}, "cap")]
)
def test_guardrails_bind_and_are_named(settings, reason):
    line = auto(**settings)
    line.request(wants_tool=True)
    assert "one probe " in line.shown()["explanation"]
    line.until(400)
    assert line.shown()["reason"] == reason
    line.until(DAY)
    assert line.probe_times == [280]


def test_no_probe_is_planned_past_a_logins_expiry():
    line = auto()
    line.tell(protocol.LoginChanged("up", 200))
    line.request(wants_tool=True)
    assert line.shown()["reason"] == "login_expires"
    line.tell(protocol.LoginChanged("up", 2000))
    line.until(300)
    assert line.probe_times == [280]


def test_a_miss_pauses_it_until_the_next_request_if_the_user_says_so():
    line = auto(lifetime=100, miss=1)
    line.request(wants_tool=True)
    line.until(2000)
    assert (line.probe_times, line.shown()["reason"]) == ([280], "misses")


def test_a_failed_probe_is_tried_again_before_the_entry_expires():
    line = auto()
    line.probe_replies.append(failure(500))
    line.request(wants_tool=True)
    line.until(400)
    assert line.probe_times == [280, 285]


def test_no_probe_leaves_after_sleep():
    line = auto()
    line.request(wants_tool=True)
    line.sleep_until(400)
    assert line.shown()["explanation"] == "expired during sleep"
    line.until(DAY)
    assert line.probe_times == []


def test_slow_probes_widen_the_margin():
    line = auto()
    line.probe_takes = 30
    line.request(wants_tool=True)
    line.until(600)
    assert [b - a for a, b in pairwise([0, *line.probe_times])] == [280, 255]


def test_status_gives_the_lifetime_how_sure_it_is_and_why():
    line = auto()
    line.request(wants_tool=True)
    shown = line.shown()
    assert shown["next_probe_s"] == 280
    for words in (
        "the turn is running",
        "one every 4m40s, at $0.03 a probe",
        "% to save $0.27",
        "lifetime 5m (95% sure)",
    ):
        assert words in shown["explanation"]
    assert "lab" not in shown["explanation"]


def test_while_learning_it_points_to_the_lab_but_not_on_a_subscription():
    line = auto(rules=UNDOCUMENTED)
    line.request()
    assert "still learning" in line.shown()["explanation"]
    assert "`keepwarm lab lifetime`" in line.shown()["explanation"]
    line.request("ab", notional=True)
    assert "lab" not in line.shown()["explanation"]


def test_what_another_process_learned_is_used():
    cache = CacheId("https://up", "m")
    lessons = [EntryUse(cache, age_s, age_s < 600) for age_s in (550, 590, 610, 700) * 3]
    line = auto(lifetime=600, rules=UNDOCUMENTED, lessons=lessons)
    work(line, [700], wants_tool=True)
    assert line.probe_times == [580]
