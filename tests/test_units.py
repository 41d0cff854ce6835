from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.durations import format_duration, parse_duration
from keepwarm.errors import UsageError
from keepwarm.money import exact_usd, format_usd, from_usd, parse_usd, per_token
from keepwarm.text import printable


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("4m45s", 285),
        ("90s", 90),
        ("1.5h", 5400),
        ("30 min", 1800),
        (" 1H 30M ", 5400),
        ("0", 0),
        ("2 hours", 7200),
        ("250ms", 0.25),
        (".5m", 30),
        ("30\u00a0min", 1800),
    ],
)
def test_durations_are_read_as_people_type_them(typed, seconds):
    assert parse_duration(typed) == seconds


@pytest.mark.parametrize("typed", ["", "480", "-5m", "5 parsecs", "1,5h", "4m45", "nan", "1e9s"])
def test_an_ambiguous_duration_is_refused_with_examples(typed):
    with pytest.raises(UsageError, match="4m45s"):
        parse_duration(typed)


def test_a_long_duration_is_shown_in_days():
    assert [format_duration(hours * 3600) for hours in (47, 48, 2329)] == ["47h", "2d", "97d1h"]


@given(st.integers(0, 10**7))
def test_a_shown_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text())
def test_any_text_gives_a_value_or_a_usage_error(text):
    for parse in (parse_duration, parse_usd):
        try:
            assert parse(text) >= 0
        except UsageError as error:
            assert str(error).startswith("expected")


@pytest.mark.parametrize("typed", ["-1", "1,000", "0,5", "inf", "1e3", "$", "9" * 400])
def test_ambiguous_dollars_are_refused(typed):
    with pytest.raises(UsageError):
        parse_usd(typed)


@given(st.decimals(0, 1000, places=6), st.integers(0, 10**8))
def test_a_price_times_tokens_is_exact(usd_per_million, tokens):
    cost = per_token(usd_per_million) * tokens
    assert Decimal(exact_usd(cost)) == usd_per_million * tokens / 10**6


@pytest.mark.parametrize(
    ("dollars", "shown"),
    [
        ("0", "$0.00"),
        ("0.03", "$0.03"),
        ("-0.006", "-$0.006"),
        ("1234.567", "$1,234.57"),
        ("0.00004", "$0.00004"),
        ("0.0651", "$0.07"),
        ("0.005749", "$0.0057"),
        ("0.00999", "$0.01"),
        ("1e-12", "$0.000000000001"),
    ],
)
def test_money_is_shown_to_the_cent_unless_it_is_less(dollars, shown):
    assert format_usd(from_usd(dollars)) == shown


@pytest.mark.parametrize("typed", ["0.015", "0.00125", "2.50", "10.00"])
def test_a_limit_is_shown_as_it_was_typed(typed):
    assert format_usd(from_usd(typed), exact=True) == f"${typed}"


@given(st.text(st.characters()))
def test_outside_text_cannot_steer_a_terminal(text):
    shown = printable(f"\x1b[2J\ud83d{text}", limit=50)
    assert shown.isprintable()
    assert len(shown) <= 50
