"""Caches as live providers have them: shared, slow to expire, and missing at random."""

import pytest
from msgspec.structs import replace

from keepwarm.control.answers import hold_answer
from keepwarm.engine.calls import Basis
from keepwarm.engine.protocol import Hold
from keepwarm.learning.lessons import CacheId, EntryUse
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.money import from_usd, per_token
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import PROVIDERS
from keepwarm.wire.reply import Reply
from tests.support.timeline import DOCUMENTED_5M, UNDOCUMENTED, timeline
from tests.support.workday import (
    Exit,
    Outside,
    Sent,
    Told,
    Weather,
    Workday,
    in_session,
    judged,
    prompt,
    text,
)

SYSTEM = text("rules", 25_000)
ONE_STRAY_IN_TEN = [
    EntryUse(CacheId("https://up", "m", "5m"), 280, n % 10 != 5) for n in range(300)
]
CHEAP_READS = Price(*map(per_token, (4, "0.2", 5, 8)), output=0)
BOTH_STYLES = pytest.mark.parametrize("style", ["anthropic", "kimi"])


def talk(style, *starts, task=1500, session="mine", process="one"):
    messages = [text(session, task), *(text(f"say{n}", 50) for n in range(2 * len(starts)))]
    return [
        Sent(at, prompt(style, messages[: 2 * n + 1], SYSTEM), process, in_session(session))
        for n, at in enumerate(starts)
    ]


def outsider(style, start, end):
    return [Outside(at, prompt(style, [f"Hi {at}"], SYSTEM)) for at in range(start, end, 100)]


@BOTH_STYLES
@pytest.mark.parametrize("task", [600, 1500, 9000])
def test_an_opening_that_an_outsider_keeps_warm_earns_no_credit(style, task):
    script = [*talk(style, 200, 900, 1600, task=task), Exit(1610), *outsider(style, 0, 1700)]
    verdict = judged(script)
    assert verdict.reported_net == pytest.approx(verdict.true_net, abs=0.001)
    assert bool(verdict.day.probes) == (task == 9000)  # Only then is there enough to save.


@BOTH_STYLES
@pytest.mark.parametrize("task", [100, 1500])
def test_hits_on_an_opening_teach_no_long_lifetime(style, task):
    script = talk(style, 0, 1000, 2500, 5000, task=task) + outsider(style, 50, 5000)
    lessons = judged(script, enabled="false").day.lessons
    assert not any(lesson.hit for lesson in lessons if isinstance(lesson, EntryUse))


def test_an_opening_earns_credit_as_far_as_it_was_seen_to_go_cold():
    def credit(outside_until):
        script = talk("anthropic", 100, 5000, 10_000, 15_000, 15_700, task=9000)
        day = judged(script + outsider("anthropic", 0, outside_until), maxidle="12m").day
        return day.requests[-1].rescued_tokens

    always, half_the_time, never = credit(16_000), credit(6000), credit(0)
    assert 9000 < always < 10_000 and never > 34_000
    assert half_the_time == pytest.approx((always + never) / 2, rel=0.02)


def test_credit_for_an_opening_that_an_outsider_has_used_stays_out_of_the_net():
    script = talk("anthropic", 100, 5000, 10_000, 10_700, task=9000)
    back = outsider("anthropic", 0, 200) + outsider("anthropic", 10_400, 10_700)
    verdict = judged([*script, Exit(10_710), *back], maxidle="12m")
    assert verdict.reported_net == pytest.approx(verdict.true_net, abs=0.001)
    assert verdict.day.requests[-1].unverified > 0


def test_a_return_just_past_a_documented_lifetime_is_not_counted_as_saved():
    verdict = judged([*talk("kimi", 0, 308), Exit(320)], switches={"lifetime": 315})
    assert verdict.reported_net == pytest.approx(verdict.true_net) and verdict.true_net < 0
    assert verdict.day.requests[1].unverified


def test_it_is_counted_once_an_entry_was_seen_to_expire_by_then():
    lessons = judged(talk("kimi", 0, 305), enabled="false").day.lessons
    rescue = judged(talk("kimi", 0, 308), lessons=lessons).day.requests[1]
    assert rescue.saved and rescue.basis is Basis.VERIFIED


def test_a_hit_just_past_a_stated_lifetime_does_not_suggest_a_long_one():
    belief = LifetimeBelief(300)
    belief.observe(305, True)
    assert belief.known and belief.median_s < 360
    assert belief.rescued_share(304, 20) < 0.05 and belief.rescued_share(900, 20) > 0.9


def test_a_reseller_does_not_inherit_a_makers_hint():
    sellers = ("deepseek", "openrouter", "azure")
    hints_s = [PROVIDERS[name].rules_for("deepseek-v3.2").estimate_s for name in sellers]
    assert hints_s == [7200, 500, None]


def held_with_a_miss(for_s, **settings):
    line = timeline(**{"mode": "auto"} | settings)
    line.request("a")
    line.tell(Hold("s", for_s))
    line.cache.clear()
    line.until(for_s)
    return line


@pytest.mark.parametrize("mode", ["auto", "fixed", "smart"])
def test_a_hold_goes_on_after_a_stray_miss(mode):
    assert held_with_a_miss(1500, mode=mode).request("ab").outcome == "hit"


@pytest.mark.parametrize(("for_s", "settings"), [(1500, {"miss": 1}), (6000, {})])
def test_a_miss_ends_a_hold_if_the_user_says_so_or_the_rest_would_not_pay(for_s, settings):
    line = held_with_a_miss(for_s, **settings)
    assert (len(line.probes), line.shown()["reason"]) == (1, "misses")


def test_a_hold_stops_when_the_misses_are_no_chance():
    line = held_with_a_miss(1500, lifetime=1)
    assert (len(line.probes), line.shown()["reason"]) == (2, "misses")


@pytest.mark.parametrize("lessons", [[], ONE_STRAY_IN_TEN])
def test_auto_goes_on_after_a_stray_miss(lessons):
    line = timeline(mode="auto", lessons=lessons, price=CHEAP_READS)
    line.request("a", wants_tool=True)
    line.cache.clear()
    line.until(700)
    assert [call.outcome for call in line.probes] == ["miss", "hit"]
    assert line.request("ab").outcome == "hit"


def test_a_quote_counts_the_misses_that_have_been_seen():
    line = timeline(mode="auto", lessons=ONE_STRAY_IN_TEN)
    line.request("a")
    short, long = (hold_answer(line.engine.quote_hold("s", s, 0), s, False) for s in (1100, 2000))
    assert short["ok"] and "about 9% of probes here miss" in short["message"]
    assert short["stray_usd"] == pytest.approx(0.1 * short["probes"] * short["miss_usd"], rel=0.1)
    assert long["cost_usd"] < long["miss_usd"] and not long["ok"]


def test_a_quote_expects_no_misses_of_anthropic():
    usual = PROVIDERS["anthropic"].rules.stray_share
    line = timeline(rules=replace(DOCUMENTED_5M, stray_share=usual))
    line.request("a")
    assert line.engine.quote_hold("s", 2000, 0).stray_cost == 0


def test_holds_pay_where_one_probe_in_ten_misses():
    starts = range(0, 20_000, 700)
    holds = [Told(at + 5, Hold("mine", at + 700)) for at in starts[:-1]]
    script = [*talk("kimi", *starts), *holds, Exit(starts[-1] + 5)]
    unset, one = (judged(script, weather=Weather(0.1), **m) for m in ({}, {"miss": 1}))
    assert unset.true_net > max(0, one.true_net) and unset.error < 0.02


@pytest.mark.parametrize("rules", [DOCUMENTED_5M, UNDOCUMENTED])
def test_a_hold_does_not_keep_an_interval_that_is_likely_to_miss(rules):
    line = timeline(rules=rules, mode="fixed", interval="8m")
    line.request("a")
    line.tell(Hold("s", 1200))
    line.until(1200)
    assert {call.outcome for call in line.probes} == {"hit"}
    assert line.request("ab").outcome == "hit"


def test_probes_that_find_no_network_are_tried_again_without_a_pause():
    line = timeline(errors=2)
    line.request("a")
    line.probe_replies += [Reply.unanswered("no network", is_offline=True)] * 3
    line.until(400)
    assert [call.outcome for call in line.probes] == ["error"] * 3 + ["hit"]


def test_two_stray_misses_do_not_overrule_a_documented_lifetime():
    belief = LifetimeBelief(300)
    belief.observe(280, False)
    belief.observe(280, False)
    assert belief.median_s == 300


def test_no_saving_is_counted_within_a_documented_lifetime_whatever_has_missed():
    misses = [EntryUse(CacheId("https://up", "m", "5m"), 200, False)] * 8
    line = timeline(lessons=misses, interval="2m")
    line.request("a")
    line.until(290)
    returned = line.request("ab")
    assert returned.unverified and not returned.saved


def test_a_return_that_showed_no_usage_is_unverified_where_reads_often_miss():
    script = talk("kimi", 0, 700, 730)
    script[1].fate = "esc"
    calm = judged(script).day
    cache = calm.requests[0].target.cache
    lessons = [EntryUse(cache, 280, n % 5 != 2) for n in range(300)]
    stormy = judged(script, lessons=lessons).day
    assert stormy.requests[2].unverified == calm.requests[2].saved > stormy.requests[2].saved == 0


@BOTH_STYLES
def test_an_outsider_on_one_key_takes_no_credit_from_another(style):
    other = talk(style, 200, session="other", process="two")
    outside = outsider(style, 0, 1700)
    for step in (*other, *outside):
        step.key = "another-key"
    verdict = judged([*other, *talk(style, 300, 1000), Exit(1010), Exit(210, "two"), *outside])
    assert verdict.day.requests[-1].rescued_tokens > 25_000 and verdict.error < 0.01


def test_an_outsider_whose_marked_system_prompt_ends_otherwise_takes_no_credit():
    def elsewhere(at, process):
        return Sent(at, prompt("anthropic", [f"Hi {at}"], f"{SYSTEM} in another folder"), process)

    outside = [Outside(at, elsewhere(at, "").body) for at in range(0, 1700, 100)]
    script = [*talk("anthropic", 300, 1000), Exit(1010), elsewhere(350, "two"), Exit(360, "two")]
    verdict = judged(script + outside)
    assert verdict.day.requests[-1].rescued_tokens > 25_000 and verdict.error < 0.01


@pytest.mark.parametrize(
    ("back_at", "takes", "saved"), [(295, 30, 0), (305, 20, from_usd("0.27")), (305, 5, 0)]
)
@pytest.mark.parametrize("purpose", ["", "side"])
def test_a_probe_in_flight_earns_a_rescue_once_it_is_seen_to_work(back_at, takes, saved, purpose):
    line = timeline(route__up__lifetime="5m")
    line.probe_takes = 40
    line.request("a")
    line.until(back_at)
    line.request("ab", tokens=110_000, purpose=purpose, takes=takes)
    line.until(330)
    line.request("abc", tokens=120_000)
    assert [call.saved for call in line.requests] == [0, saved, 0]


def test_a_stray_miss_rewrites_the_tier_in_the_shadow_cache_too():
    def says(at, messages, ttl="5m"):
        body = prompt("anthropic", [text("task", 9000), *messages], SYSTEM, system_ttl=ttl)
        return Sent(at, body, headers=in_session("mine"))

    day = Workday("anthropic", {"enabled": "true", "mode": "fixed", "maxidle": "5m"}, {})
    day.play([says(0, [], "1h")], 400)
    day.provider.cache.clear()
    day.play([says(410, ["a", "b"]), says(2000, ["a", "b", "c", "d"])], 2010)
    assert day.probes and [call.saved for call in day.requests] == [0, 0, 0]


@pytest.mark.parametrize(("probe_takes", "teaches"), [(1, True), (15, False)])
def test_a_late_hit_after_a_slow_probe_teaches_no_longer_lifetime(probe_takes, teaches):
    line = timeline(maxidle="5m", lifetime=310)
    line.probe_takes = probe_takes
    line.request("a")
    line.until(280 + 305)
    assert line.request("ab").outcome == "hit"
    assert any(one.age_s > 300 for one in line.lessons if isinstance(one, EntryUse)) is teaches


def test_a_return_that_showed_no_usage_earns_nothing_once_the_probed_entry_has_expired():
    script = talk("kimi", 0, 610, 640)
    script[1].fate = "esc"
    verdict = judged([*script, Exit(650)], maxidle="5m")
    assert verdict.reported_net == pytest.approx(verdict.true_net) and verdict.true_net < 0
