import pytest

from keepwarm.learning.knowledge import MOST_UNTAUGHT
from keepwarm.learning.lessons import CacheId, EntryUse
from keepwarm.money import from_usd
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage
from tests.support.timeline import failure, timeline

TITLE = {"history": "t", "tools": (), "system": "titles", "tokens": 600}


def test_a_request_that_extends_a_conversation_becomes_its_capture():
    line = timeline()
    line.request("a", session="")
    line.until(100)
    line.request("abc", session="")
    line.until(400)
    assert (line.probed, line.probe_times) == (["abc"], [380])


@pytest.mark.parametrize("session", [{"session": ""}, {"session": "run", "named": False}])
def test_unrelated_requests_that_name_no_session_are_all_held(session):
    line = timeline()
    for history in ("a", "x", "ab", "xy"):
        line.request(history, **session)
    line.until(300)
    assert sorted(line.probed) == ["ab", "xy"]


@pytest.mark.parametrize(
    "change",
    [
        {"history": "ab"},
        {"history": "axc"},
        {"history": "z"},
        {"model": "n"},
        {"system": "new"},
        {"tools": ("bash", "edit")},
        {"route": "other", "account": "another"},
    ],
)
def test_a_request_that_diverges_in_a_named_session_replaces_the_capture(change):
    line = timeline()
    line.request("abc")
    line.until(100)
    line.request(**{"history": "abc", **change})
    line.until(400)
    assert line.probe_times == [380]


@pytest.mark.parametrize(
    "subagent", [{"subagent": "helper"}, {"system": "you are a subagent", "tools": ("read",)}]
)
def test_titles_and_subagents_neither_replace_the_main_capture_nor_restart_its_clock(subagent):
    line = timeline(interval="4m")
    line.request("a")
    line.until(1)
    line.request(**TITLE)
    for step in range(1, 9):
        line.until(30 * step - 1)
        line.request("s" * step, wants_tool=step < 8, **subagent)
    line.until(470)
    assert (line.probed, line.probe_times) == (["a"], [240])
    assert [call.role for call in line.requests[:3]] == ["main", "side", "subagent"]
    assert len(line.session()["conversations"]) == 1


def test_a_subagent_forked_from_the_main_history_is_still_its_own_conversation():
    line = timeline()
    line.request("a")
    line.request("ab", subagent="fork")
    line.until(300)
    assert line.probed == ["a"]


def test_a_title_that_comes_before_the_first_real_request_is_dropped():
    line = timeline()
    line.request(**TITLE, takes=5)
    line.request("a")
    line.until(300)
    assert line.probed == ["a"]


def test_without_tools_anywhere_a_request_is_held_like_any_other():
    line = timeline()
    line.request("a", tools=())
    line.until(300)
    assert line.probed == ["a"]


@pytest.mark.parametrize(("ending", "probed"), [("compacted", []), ("settled", ["a"])])
def test_a_compaction_is_never_held_and_releases_the_capture_only_if_it_succeeds(ending, probed):
    line = timeline()
    line.request("a")
    line.signal("compacting")
    line.request("ab")
    line.signal(ending)
    line.until(300)
    assert line.probed == probed


def test_an_exit_ends_the_hold_at_once():
    line = timeline()
    line.request()
    line.signal("exited")
    line.until(1000)
    assert (line.probed, line.shown()["state"]) == ([], "released")


@pytest.mark.parametrize("session", ["s", ""])
def test_different_accounts_never_share_a_conversation(session):
    line = timeline()
    line.request("a", account="mine", session=session)
    line.request("a", account="yours", session=session)
    line.until(300)
    assert {probe.origin.account for probe in line.probes} == {"mine", "yours"}


def test_a_failed_request_leaves_the_earlier_capture_and_its_clock():
    line = timeline()
    line.request("a")
    line.until(100)
    line.request("ab", reply=failure(500), takes=5)
    line.request("abc", reply=failure(500), takes=10)
    line.until(300)
    assert (line.probed, line.probe_times) == (["a"], [280])


def test_a_reply_without_usage_is_held_but_teaches_nothing():
    line = timeline()
    line.request("a")
    line.until(200)
    call = line.request("ab", reply=Reply(200))
    assert (call.outcome, call.usage, call.cost, call.cause) == ("unknown", None, None, None)
    assert not any(isinstance(lesson, EntryUse) for lesson in line.lessons)
    assert line.shown()["next_probe_s"] == 280


def test_conversations_that_are_over_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("keepwarm.engine.tracker.MOST_KEPT", 100)
    line = timeline(enabled="false")
    for number in range(500):
        line.request(chr(number), session="")
        line.until(line.now + 4 * 3600)
    tracker = line.engine._tracker
    assert len(tracker.conversations) == len(tracker.sessions) < 120
    assert all(c.request.capture is None for c in tracker.conversations.values())


@pytest.mark.parametrize("session", ["s", ""])
@pytest.mark.parametrize(
    ("gap", "change", "cause", "detail"),
    [
        (400, {}, "expired", "away 6m40s; no probes, since keepwarm was off"),
        (10, {"cached": 0}, "unexplained", "unchanged, unused for 10s"),
        (10, {"model": "n"}, "model_changed", "from m to n"),
        (10, {"tools": ("grep", "bash", "edit")}, "tools_changed", "tool 1 was added"),
        (10, {"tools": ("edit", "bash")}, "tools_changed", "tool 1 was moved from place 2"),
        (10, {"tools": ("bash",)}, "tools_changed", "tool 2 was removed"),
        (10, {"system": "new"}, "system_changed", "system block 1"),
        (400, {"history": "axcd"}, "history_changed", "message 2 changed"),
        (10, {"settings": [("thinking", 1)]}, "settings_changed", "thinking"),
    ],
)
def test_each_miss_has_one_cause_a_place_and_a_price(session, gap, change, cause, detail):
    line = timeline(enabled="false")
    usual = {"session": session, "tools": ("bash", "edit")}
    first = line.request("abc", **usual)
    line.until(gap)
    call = line.request(**{"history": "abcd", **usual, **change})
    assert (first.cause, first.extra) == ("first_request", 0)
    assert (call.cause, call.detail, call.extra) == (cause, detail, from_usd("0.27"))


def test_a_hit_has_no_cause_however_much_is_new_and_a_tiny_prompt_is_too_small():
    line = timeline()
    line.request("a", tokens=10_000)
    assert line.request("ab", tokens=90_000).cause is None
    assert line.request("x", tokens=100, session="other").cause == "too_small"


OTHER_PROVIDER = {"route": "other", "account": "other", "model": "n"}


def test_only_the_provider_that_last_answered_is_probed():
    line = timeline()
    line.request("a")
    line.request("ab", **OTHER_PROVIDER)
    line.request("abc")
    line.request("abcd", **OTHER_PROVIDER, reply=failure(500))
    line.until(300)
    assert line.probed == ["abc"]


@pytest.mark.parametrize(("main_waits", "probed"), [(False, ["xy"]), (True, [])])
def test_a_supposed_subagent_that_outlives_its_turn_is_the_main_conversation(main_waits, probed):
    line = timeline()
    line.request("a", wants_tool=main_waits)
    line.request("x", system="plan mode")
    line.request("xy", system="plan mode", has_reply=True)
    line.until(300)
    assert line.probed == probed


def test_an_unannounced_compaction_that_changes_the_system_prompt_is_no_subagent():
    line = timeline()
    line.request("abc", has_reply=True)
    line.request("sbcd", system="summarised", has_reply=True)
    line.until(300)
    assert line.probed == ["sbcd"]


def test_a_subagents_tools_do_not_make_a_title_of_a_main_conversation_without_any():
    line = timeline()
    line.request("a", tools=())
    line.request("s", subagent="helper")
    line.until(300)
    assert line.probed == ["a"]


@pytest.mark.parametrize(("cut_short", "probed"), [(False, []), (True, ["a"])])
def test_a_compaction_that_is_broken_off_leaves_the_capture(cut_short, probed):
    line = timeline()
    line.request("a")
    line.request("ab", compacts=True, reply=Reply(200, cut_short=cut_short))
    line.until(300)
    assert line.probed == probed


def test_made_up_models_do_not_pile_up_or_push_out_what_was_learned():
    line = timeline(lessons=[EntryUse(CacheId("https://up", "m", "5m"), 200, True)])
    for number in range(2 * MOST_UNTAUGHT):
        line.request(model=f"made-up-{number}", reply=failure(404))
    knowledge = line.engine._state.knowledge
    assert len(knowledge.caches) + len(knowledge._untaught) == MOST_UNTAUGHT + 1
    assert len(knowledge.caches["https://up", "m", "5m"].uses) == 1


def test_a_request_that_the_provider_compacted_is_not_replayed():
    passes = Usage(100_000, 0, 900, aside="compaction"), Usage(3000, 0, 50)
    line = timeline()
    line.request(reply=Reply(200, passes[1].summing(passes)))
    line.until(1000)
    assert line.probes == [] and "compacted" in line.shown()["explanation"]
