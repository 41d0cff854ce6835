import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.learning.lifetime import LifetimeBelief


def taught(belief, survives, uses=400, stray=0.0, seed=1):
    """After uses at ages from one minute to two hours, which hit with the chance `survives`."""
    draws = random.Random(seed)
    for _ in range(uses):
        age_s = 60 * 120 ** draws.random()
        belief.observe(age_s, draws.random() < survives(age_s) * (1 - stray))
    return belief


def cliff(lifetime_s):
    return lambda age_s: age_s <= lifetime_s


@pytest.mark.parametrize("lifetime_s", [180, 300, 433, 1111, 2970, 3600])
def test_finds_a_lifetime_on_or_off_its_grid_and_never_rounds_it_up(lifetime_s):
    belief = taught(LifetimeBelief(), cliff(lifetime_s))
    assert belief.known
    assert 0.95 * lifetime_s <= belief.median_s <= lifetime_s
    assert belief.alive(0.9 * lifetime_s) > 0.95
    assert belief.alive(1.1 * lifetime_s) < 0.05


def test_says_that_it_is_still_learning():
    assert not LifetimeBelief().known
    assert LifetimeBelief().describe().startswith("still learning the lifetime")
    assert taught(LifetimeBelief(), cliff(300)).describe() == "lifetime 5m (99% sure)"


def test_stray_misses_are_not_taken_for_a_shorter_lifetime():
    belief = taught(LifetimeBelief(), cliff(600), uses=1000, stray=0.1)
    assert belief.median_s == pytest.approx(600, rel=0.03)
    assert belief.stray == pytest.approx(0.1, abs=0.03)


def test_a_cache_that_fades_earns_only_the_share_that_it_would_have_lost():
    def fading(age_s):
        return 1 / (1 + (age_s / 1050) ** 2.5)

    belief = taught(LifetimeBelief(), fading, uses=1000)
    assert "fade slowly" in belief.describe()
    assert belief.rescued_share(600, 120) == pytest.approx(1 - fading(600), abs=0.08)


@pytest.mark.parametrize(("age_s", "hit", "uses"), [(280, False, 3), (800, True, 2)])
def test_a_few_uses_overturn_a_long_record_when_the_lifetime_changes(age_s, hit, uses):
    belief = taught(LifetimeBelief(), cliff(300), uses=2000)
    belief.observe(age_s, hit)
    assert belief.median_s == 300
    for _ in range(uses - 1):
        belief.observe(age_s, hit)
    assert (belief.alive(age_s) > 0.5) == hit


def test_short_pauses_do_not_wear_away_what_long_ones_taught():
    belief = taught(LifetimeBelief(), cliff(3600))
    for _ in range(2000):
        belief.observe(90, True)
    assert belief.alive(3000) > 0.98


@pytest.mark.parametrize("stated_s", [0.2, 3, 300, 431, 86400])
def test_a_stated_lifetime_credits_all_or_nothing(stated_s):
    belief = LifetimeBelief(stated_s)
    belief.observe(0.9 * stated_s, True)
    belief.observe(1.0001 * stated_s, False)
    assert belief.known
    assert belief.rescued_share(1.001 * stated_s, stated_s) == 1.0
    assert belief.rescued_share(stated_s, 0.1 * stated_s) == 0.0
    assert belief.rescued_share(10 * stated_s, 1.001 * stated_s) == 1.0  # The probe was slow.
    assert belief.rescued_share(10 * stated_s, 2 * stated_s) == 0.0


def test_one_miss_does_not_overrule_a_stated_lifetime():
    belief = LifetimeBelief(300)
    belief.observe(280, False)
    assert belief.rescued_share(500, 220) == 1.0


def test_hits_past_a_stated_lifetime_end_the_credit_for_pauses_that_it_outlasts():
    belief = LifetimeBelief(300)
    belief.observe(1500, True)
    belief.observe(2000, True)
    assert belief.rescued_share(900, 60) < 0.1


def test_an_estimate_shifts_the_odds_but_is_not_knowledge():
    hinted = LifetimeBelief(estimate_s=3600)
    assert hinted.alive(1800) > LifetimeBelief().alive(1800) + 0.3
    assert not hinted.known


def test_hits_and_misses_are_dropped_at_the_same_ages():
    assert not LifetimeBelief().informative(20)
    assert LifetimeBelief(3).informative(2.7)


ages = st.floats(0, 1e9)


@given(st.none() | st.floats(0.01, 3e8), st.lists(st.tuples(ages, st.booleans())), ages, ages)
def test_any_evidence_leaves_proper_chances(stated_s, uses, one_s, other_s):
    belief = LifetimeBelief(stated_s)
    for age_s, hit in uses:
        belief.observe(age_s, hit)
    early_s, late_s = sorted((one_s, other_s))
    assert 0 <= belief.alive(late_s) <= belief.alive(early_s) + 1e-9 <= 1
    assert 0 <= belief.rescued_share(late_s, early_s) <= 1
    assert sum(share for _, share in belief.likely()) == pytest.approx(1)
    assert belief.describe()
