import pytest

from keepwarm.lab.intervals import fisher, median_interval, share_interval


def test_wilsons_interval_matches_the_textbook():
    assert share_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert share_interval(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_the_medians_interval_uses_the_sign_tests_ranks():
    assert median_interval(range(1, 21)) == pytest.approx((10.5, 6, 15, 0.9586), abs=1e-4)
    assert median_interval([3, 1, 2]) == (2, 1, 3, 0.75)


def test_fishers_test_matches_the_lady_tasting_tea():
    assert (fisher(4, 0, 4), fisher(3, 1, 4), fisher(0, 0, 0)) == (1 / 70, 17 / 70, 1)
