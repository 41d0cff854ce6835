"""The ledger's net, against the simulator's own bill for the same requests without probes."""

import re
from itertools import accumulate

import pytest

from keepwarm.engine import entries, protocol
from keepwarm.engine.calls import Basis, Cause
from keepwarm.learning.lessons import EntryUse
from tests.support.messy_days import MessyDay
from tests.support.workday import (
    CLOUD_URL,
    PLAIN_URL,
    Exit,
    Sent,
    Told,
    Workday,
    block,
    in_session,
    judged,
    prompt,
    text,
)

SYSTEM, TASK = text("rules", 25_000), text("task", 3000)
MINE = in_session("mine")
BOTH_STYLES = pytest.mark.parametrize("style", ["anthropic", "kimi"])


def turns(count, opening=TASK):
    return [opening, *(text(f"{opening[:4]}{n}", 50) for n in range(2 * count))]


def talk(style, *starts, system=SYSTEM, opening=TASK, process="one", headers=MINE, **options):
    script = [
        Sent(at, prompt(style, turns(n, opening), system, **options), process, headers)
        for n, at in enumerate(starts)
    ]
    return [*script, Exit(starts[-1] + 5, process)]


def assert_true(verdict, sign):
    assert verdict.day.probes and verdict.error < 0.02
    assert verdict.true_net * sign > 0 and verdict.reported_net * sign > 0


def lifetime_lessons(verdict):
    return [lesson for lesson in verdict.day.lessons if isinstance(lesson, EntryUse)]


@BOTH_STYLES
def test_one_conversation_is_rescued_once(style):
    assert_true(judged(talk(style, 0, 700, 720)), +1)


@pytest.mark.parametrize("stated", [{}, {"route__up__lifetime": "5m"}])
def test_only_the_tail_after_a_1h_marker_is_rescued_and_auto_leaves_it(stated):
    script = talk("anthropic", 0, 1400, 2800, system_ttl="1h")
    assert_true(judged(script, **stated), -1)
    assert judged(script, mode="auto", **stated).day.probes == []


@BOTH_STYLES
@pytest.mark.parametrize("opening", [text("other", 3000), TASK], ids=["terminal", "fork"])
def test_what_a_busy_neighbour_keeps_warm_is_neither_credited_nor_probed_by_auto(style, opening):
    busy = talk(style, *range(10, 1500, 60), opening=opening, process="two", headers={})
    script = talk(style, 0, 1400) + busy
    if style == "kimi":  # The fork moves its clock, and the terminal leaves too little to save.
        assert judged(script).day.probes == []
    else:
        assert_true(judged(script), -1)
    assert judged(script, mode="auto").day.probes == []


@BOTH_STYLES
def test_prompts_that_part_in_mid_block_share_what_the_provider_lets_them(style):
    elsewhere = {"system": SYSTEM + "elsewhere", "process": "two", "headers": in_session("other")}
    busy = talk(style, *range(10, 1500, 60), **elsewhere)
    verdict = judged(talk(style, 0, 1400, system=SYSTEM + "here") + busy)
    assert verdict.error < 0.15 and (verdict.reported_net > 0) == (style == "anthropic")


@BOTH_STYLES
@pytest.mark.parametrize(
    ("process", "headers"), [("one", in_session("mine", "compaction")), ("two", in_session("new"))]
)
def test_any_request_of_any_process_can_be_the_rescue(style, process, headers):
    script = [
        Sent(0, prompt(style, turns(0), SYSTEM), headers=MINE),
        Sent(700, prompt(style, turns(1), SYSTEM), process, headers),
        Exit(705),
        Exit(705, "two"),
    ]
    verdict = judged(script)
    assert_true(verdict, +1)
    assert verdict.day.requests[1].probed_by == "mine"


@BOTH_STYLES
@pytest.mark.parametrize("fate", ["esc", "lost"])
def test_a_return_that_showed_no_usage_is_settled_by_the_next_request(style, fate):
    script = talk(style, 0, 700, 730)
    script[1].fate = fate
    verdict = judged(script)
    assert_true(verdict, +1)
    # Anthropic's first event has the counts, and Kimi's blocks hide that a lost request arrived.
    if (style, fate) in (("kimi", "esc"), ("anthropic", "lost")):
        assert verdict.day.requests[2].basis is Basis.ESTIMATED


def test_credit_on_a_documented_lifetime_says_so_and_goes_once_entries_are_seen_to_outlive_it():
    script = talk("kimi", *accumulate([0, 700, 500, 3000, 3000, 700]))
    first, *_, last = judged(script, switches={"lifetime": 3600}, maxidle="10m").day.requests[1:]
    assert first.saved and first.basis is Basis.DOCUMENTED
    assert last.saved < first.saved / 20


def test_credit_is_verified_once_an_entry_was_seen_to_expire():
    early = Workday("kimi", {}, {}).play(talk("kimi", 0, 400), 500)
    rescue = judged(talk("kimi", 0, 700), lessons=early.lessons).day.requests[1]
    assert rescue.saved and rescue.basis is Basis.VERIFIED


@BOTH_STYLES
@pytest.mark.parametrize("process", ["one", "two"])
@pytest.mark.parametrize("takes", [4, 20], ids=["ends first", "ends last"])
def test_what_a_request_still_in_flight_wrote_is_not_put_down_to_strangers(style, process, takes):
    first, *later = talk(style, 0, 700)
    first.takes = takes
    other = Sent(3, prompt(style, [text("other", 9000)], SYSTEM), process, in_session("other"))
    assert_true(judged([first, other, Told(30, protocol.Done("other"), process), *later]), +1)


@pytest.mark.parametrize("process", ["one", "two"])
@pytest.mark.parametrize("takes", [4, 20], ids=["ends first", "ends last"])
@pytest.mark.parametrize(("first_ttl", "ttl"), [("1h", "5m"), ("5m", "1h")])
def test_of_two_requests_that_overlap_the_first_sets_the_tier(first_ttl, ttl, process, takes):
    body = prompt("anthropic", [text("other", 9000)], SYSTEM, system_ttl=first_ttl)
    first = Sent(0, body, process, in_session("other"), takes)
    mine = talk("anthropic", 3, 500, system_ttl=ttl, opening=text("task", 9000))
    assert_true(judged([first, Told(30, protocol.Done("other"), process), *mine]), +1)


def test_what_strangers_keep_warm_is_learned_from_a_first_request():
    days = []
    for enabled in ("true", "false"):
        day = Workday("kimi", {"enabled": enabled, "mode": "fixed"}, {})
        for at in range(-100, 1500, 100):
            day.provider.post("/chat/completions", prompt("kimi", [f"Hi {at}"], SYSTEM), at)
            day.play([s for s in talk("kimi", 0, 1400) if at <= s.at < at + 100], at + 99)
        days.append(day)
    true_saving = days[1].provider.bill - days[0].provider.bill
    true_saving = true_saving * 10**12 + sum(call.cost for call in days[0].probes)
    assert days[0].requests[1].saved == pytest.approx(float(true_saving), rel=0.02)


def with_billing_lines(script):
    for number, sent in enumerate(script[:-1]):
        sent.body["system"].insert(0, block(f"x-anthropic-billing-header: cch={number};"))
        sent.headers = {}
    return script


def test_a_billing_line_is_no_change_unless_the_host_hashes_it():
    verdict = judged(with_billing_lines(talk("anthropic", 0, 700)))
    assert_true(verdict, +1)
    assert len({call.conversation for call in verdict.day.calls}) == 1
    script = with_billing_lines(talk("anthropic", 0, 200))
    hashed = judged(script, switches={"billing_line_in_key": True})
    assert "x-anthropic-billing-header" in hashed.day.requests[1].detail
    assert lifetime_lessons(hashed) == []


def test_a_deferred_tool_is_no_change():
    script, tool = talk("anthropic", 0, 700), {"name": "bash", "input_schema": {}}
    script[0].body["tools"] = [tool]
    script[1].body["tools"] = [tool, {"name": "web", "input_schema": {}, "defer_loading": True}]
    assert_true(judged(script), +1)


def test_a_reply_of_two_passes_sizes_the_prefix_by_its_last():
    verdict = judged(talk("anthropic", 0, 700), switches={"passes": 2})
    assert {call.outcome for call in verdict.day.probes} == {"hit"}
    assert_true(verdict, +1)


def test_a_marker_too_far_from_the_last_is_named_and_teaches_no_lifetime():
    script = talk("anthropic", 0, 200)
    script[1].body = prompt("anthropic", turns(15), SYSTEM)
    verdict = judged(script)
    assert verdict.day.requests[1].cause is Cause.MARKER_MISPLACED
    assert lifetime_lessons(verdict) == []


def test_fast_mode_is_charged_as_billed_and_the_cap_holds():
    script = talk("anthropic", 0, model="claude-opus-5-5", speed="fast")[:1]
    verdict = judged(script, cap="0.03")
    assert verdict.spent == pytest.approx(-verdict.true_net) and 0.015 < verdict.spent <= 0.03


def test_a_reply_from_a_gateways_store_pauses_the_route():
    verdict = judged(talk("kimi", 0, 1500)[:-1], switches={"stores_replies": True}, after_s=600)
    assert [call.outcome for call in verdict.day.probes] == ["hit", "unknown"]
    assert verdict.day.shown()[0]["reason"] == "repeated"
    assert not verdict.day.requests[1].saved


@pytest.mark.parametrize("passing", ["suggestion", "reminder"])
def test_a_passing_last_message_leaves_one_conversation(passing):
    script = []
    for n in range(1, 5):
        messages = turns(n)
        if passing == "reminder":
            messages[-1] += f" Reminder {n}."
        script.append(Sent(20 * n, prompt("kimi", messages, SYSTEM)))
        if passing == "suggestion":
            script.append(
                Sent(20 * n + 5, prompt("kimi", [*turns(n + 1)[:-1], "Suggest."], SYSTEM))
            )
    assert len(judged(script).day.shown()) == 1


@pytest.mark.parametrize(("fate", "switches"), [("lost", {}), ("esc", {"keeps_aborted": False})])
def test_a_failed_request_and_its_retry_teach_no_lifetime(fate, switches):
    script = talk("kimi", 0, 900, 1000)
    script[1].fate = fate
    assert lifetime_lessons(judged(script, switches=switches, enabled="false")) == []


def test_a_hit_on_what_another_terminal_has_just_begun_to_write_teaches_no_lifetime():
    fork = Sent(1000, prompt("kimi", turns(2), SYSTEM), "two", takes=11)
    verdict = judged([*talk("kimi", 0, 1010), fork], enabled="false")
    assert (verdict.day.requests[-1].outcome, lifetime_lessons(verdict)) == ("hit", [])


def test_auto_stops_probing_a_source_that_never_returns():
    script = [Sent(10 * n, prompt("kimi", [text(f"ask{n}", 8000)])) for n in range(150)]
    assert len(judged(script, mode="auto", after_s=1800).day.probes) < 15


def test_a_mode_that_clearly_loses_is_paused_with_its_figure_until_it_is_resumed():
    script = [
        Sent(3000 * n, prompt("kimi", [text(f"ask{n}", 8000)]), headers=MINE) for n in range(30)
    ]
    verdict = judged(script, after_s=100)
    day = verdict.day
    (shown,) = day.shown()
    assert shown["reason"] == "losing"
    lost = float(re.search(r"have lost \$([\d.]+\d)", shown["explanation"])[1])
    assert lost == pytest.approx(-verdict.true_net, rel=0.05)
    assert len(day.probes) < 6 * 15
    day.engines["one"].handle(protocol.Resume("mine"), day.now)
    assert day.shown()[0]["state"] == "warm"


def test_on_messy_days_the_reported_net_is_the_true_one_and_auto_gains():
    days = [MessyDay(number, turns=8) for number in range(10)]
    verdicts = [day.judged("auto") for day in days]
    for verdict in (*verdicts, *(day.judged("fixed") for day in days[:5])):
        assert verdict.error < 0.05
        assert not verdict.true_net < 0 < verdict.reported_net
    assert sum(v.true_net for v in verdicts) > 0.05 * sum(v.unprobed_bill for v in verdicts)
    quiet = [MessyDay(number, turns=8, sides=False) for number in range(10)]
    without_sides = sum(day.expired_returns(day.judged("auto")) for day in quiet)
    # Over so few days, close decisions fall either way. The benchmark allows no such margin.
    assert sum(map(MessyDay.expired_returns, days, verdicts)) <= 1.1 * without_sides


def test_a_probe_that_stops_a_longer_write_is_charged_with_the_later_miss():
    long_lived = talk("anthropic", 400, 2000, opening="Hi", process="two", system_ttl="1h")
    script = [Sent(0, prompt("anthropic", turns(0), SYSTEM)), Exit(410), *long_lived]
    script.append(Told(410, protocol.Done("mine"), "two"))
    verdict = judged(script)
    assert verdict.day.requests[2].saved < 0 < verdict.day.requests[1].saved
    assert verdict.error < 0.02


@pytest.mark.parametrize(("url", "sign"), [(CLOUD_URL, -1), (PLAIN_URL, +1)])
def test_two_keys_share_a_cache_on_a_cloud_and_nowhere_else(url, sign):
    busy = talk("anthropic", *range(10, 1500, 60), opening="Hi", process="two", headers={})
    for sent in busy[:-1]:
        sent.key = "another-login"
    assert_true(judged(talk("anthropic", 0, 1400) + busy, url=url), sign)


@pytest.mark.parametrize("rescuer", ["compaction", "subagent", "resumed"])
def test_every_view_of_a_session_gives_the_ledgers_net(rescuer):
    headers = {
        "compaction": in_session("mine", "compaction"),
        "subagent": MINE | {"x-keepwarm-agent": "helper"},
        "resumed": MINE,
    }[rescuer]
    process = "two" if rescuer == "resumed" else "one"
    script = [
        Sent(0, prompt("anthropic", turns(0), SYSTEM), headers=MINE),
        Sent(500, prompt("anthropic", turns(1), SYSTEM), process, headers),
    ]
    verdict = judged(script, after_s=10)
    assert_true(verdict, +1)
    for name in verdict.day.engines:
        (session,) = verdict.day.sessions(name)
        nets = [session["net_usd"], *(one["net_usd"] for one in session["conversations"])]
        assert nets == [verdict.reported_net] * 2


def test_a_session_that_is_resumed_after_a_suggestion_credits_the_earlier_probes():
    suggestion = prompt("anthropic", turns(1), SYSTEM, marked=-2)
    script = [
        Sent(0, prompt("anthropic", turns(0), SYSTEM), headers=MINE),
        Sent(30, suggestion, headers=in_session("mine", "side"), is_side=True),
        Exit(450),
        Sent(500, prompt("anthropic", turns(2), SYSTEM), "two", MINE),
        Exit(510, "two"),
    ]
    assert_true(judged(script), +1)


def test_at_its_bound_the_model_drops_dead_entries_first_and_probed_ones_last(monkeypatch):
    monkeypatch.setattr(entries, "MOST_STEPS", 5000)

    def with_chats(count, every_s):
        chats = [
            Sent(300 + every_s * n, prompt("kimi", [text(f"ask{n}", 300)])) for n in range(count)
        ]
        verdict = judged(talk("kimi", 0, 1400) + chats)
        assert_true(verdict, +1)
        return verdict.day.engines["one"].live_entries_dropped

    assert with_chats(100, every_s=10) == 0 < with_chats(100, every_s=1)


@BOTH_STYLES
def test_the_shadow_cache_is_bounded_and_forgets_what_has_expired(style, monkeypatch):
    monkeypatch.setattr(entries, "MOST_STEPS", 5000)
    script = [Sent(n, prompt(style, [text(f"ask{n}", 1100)])) for n in range(200)]
    day = Workday(style, {}, {}).play(script, 300)
    assert 0 < len(day.engines["one"]._state.cache.entries._entries) <= 50
    day.play([Sent(90_000, prompt(style, [TASK]))], 91_000)
    assert len(day.engines["one"]._state.cache.entries._entries) == 1
