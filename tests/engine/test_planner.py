import math

import pytest

from keepwarm.engine.policy.planner import IdleForecast, Limits, best_run
from keepwarm.learning.idle_times import IdleKind, Pace, fresh_idle_times
from keepwarm.learning.lifetime import LifetimeBelief

PROBE, RESCUE = 30_000, 270_000


def sure_of(lifetime_s):
    belief = LifetimeBelief(lifetime_s)
    for _ in range(1500):
        belief.observe(0.7 * lifetime_s + 1, True)
    belief.observe(lifetime_s + 1, False)
    return belief


FIVE_MINUTES = sure_of(300)


def returns_evenly(until_s, never=0.0):
    return lambda t_s: never + (1 - never) * min(1, max(0, 1 - t_s / until_s))


def plan(away, belief=FIVE_MINUTES, age_s=0.0, **limits):
    forecast = IdleForecast(belief, away, age_s, age_s, PROBE, RESCUE)
    return best_run(forecast, Limits(lambda _: 20, **limits))


def test_the_expected_figures_match_a_sum_by_hand():
    # Probes at 280 s and 560 s cover returns from 300 s to 860 s, 56% of the 70% who come.
    run = plan(returns_evenly(1000, never=0.3), probes=2)
    assert (run.lifetime_s, run.probes, run.pays) == (300, 2, True)
    assert run.rescue_chance == pytest.approx(0.7 * 0.56, rel=0.01)
    assert run.spent == pytest.approx(PROBE * (2 - 0.7 * 0.84), rel=0.02)


def test_a_run_ends_where_returns_do():
    assert plan(returns_evenly(1140, never=0.3)).probes == 3


def test_early_probes_that_lose_are_sent_if_the_later_ones_repay_them():
    def back_at(return_s):
        return lambda t_s: 1.0 if t_s < return_s else 0.05

    late = plan(back_at(1300))
    assert (late.probes, late.pays) == (4, True)
    assert not plan(back_at(3000)).pays


@pytest.mark.parametrize(("chance", "pays"), [(0.10, False), (0.14, True)])
def test_a_probe_needs_about_one_chance_in_nine_at_a_tenth_of_the_price(chance, pays):
    assert plan(lambda t_s: 1.0 if t_s < 400 else 1 - chance).pays == pays


def test_a_run_fits_inside_the_window_and_the_cap():
    away = returns_evenly(1500, never=0.1)
    assert plan(away).probes == 5
    assert plan(away, window_s=600).probes == 2
    assert plan(away, probes=3).probes == 3
    assert plan(away, window_s=279) is None
    assert plan(away, probes=0) is None


def test_a_late_probe_keeps_a_quarter_of_its_margin():
    away = returns_evenly(1000, never=0.3)
    assert plan(away, age_s=295).pays
    assert plan(away, age_s=296) is None


def test_stray_misses_make_a_marginal_probe_a_loss():
    flaky = LifetimeBelief(300)
    for use in range(500):
        flaky.observe(200, use % 10 != 0)

    def away(t_s):
        return 1.0 if t_s < 400 else 0.83

    assert plan(away).pays
    assert not plan(away, flaky).pays


def test_a_slower_cadence_is_risked_only_once_many_probes_could_repay_the_miss():
    belief, away = LifetimeBelief(), returns_evenly(2500, never=0.2)
    for _ in range(3):
        belief.observe(420, True)
        belief.observe(610, False)
    cautious = plan(away, belief)
    for _ in range(300):
        belief.observe(400, True)
    assert plan(away, belief).lifetime_s >= cautious.lifetime_s
    assert plan(away, belief).lifetime_s == 600


def test_the_prior_expects_a_tool_to_end_sooner_than_a_user_returns():
    tool, user = (fresh_idle_times(None)[kind].at for kind in (IdleKind.TOOL, IdleKind.USER))
    assert tool(600) / tool(300) < user(600) / user(300) < 0.9
    assert user(math.inf) > 0.1


def test_a_pause_teaches_the_same_whole_or_in_stretches():
    whole, pieces = (fresh_idle_times(None)[IdleKind.USER] for _ in range(2))
    for _ in range(60):
        whole.observe(0, 700, 1000, 1.0)
        for start_s, end_s, reused in (0, 240, 0.0), (240, 480, 0.0), (480, 700, 1.0):
            pieces.observe(start_s, end_s, 1000, reused)
    assert whole.at(900) == pytest.approx(pieces.at(900), rel=0.05)
    assert whole.at(900) < 0.9 * fresh_idle_times(None)[IdleKind.USER].at(900)


def test_a_conversation_that_is_often_returned_to_gets_better_odds():
    idle_times, pace = fresh_idle_times(None)[IdleKind.USER], Pace()
    for _ in range(10):
        pace.observe(idle_times, 400, 1.0)
    assert pace.applied_to(idle_times)(600) < 0.85 * idle_times.at(600)
