"""Caches as live providers have them: shared, slow to expire, and missing at random."""

import pytest

from keepwarm.engine.calls import Basis
from keepwarm.learning.lessons import EntryUse
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.providers.catalog import PROVIDERS
from tests.support.workday import Exit, Outside, Sent, in_session, judged, prompt, text

SYSTEM = text("rules", 25_000)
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
