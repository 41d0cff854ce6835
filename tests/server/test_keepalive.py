from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.bridges.keepalive import Subcommand, completions, parse
from keepwarm.control.choices import wizard
from keepwarm.errors import UsageError
from keepwarm.store.keys import build_settings, describe

DEFAULTS = describe({})


@pytest.mark.parametrize(
    ("text", "command"),
    [
        ("", Subcommand("status")),
        ("  NOW ", Subcommand("now")),
        ("off", Subcommand("set", {"enabled": "off"})),
        ("mode=default", Subcommand("set", {"mode": "default"})),
        ("maxidle = 1h 30m\tCap=$2", Subcommand("set", {"maxidle": "1h 30m", "cap": "$2"})),
        ('maxidle="30 min" interval=', Subcommand("set", {"maxidle": "30 min", "interval": ""})),
        ("interval= miss=2", Subcommand("set", {"interval": "", "miss": "2"})),
        ("price.kimi-k2.6.read=0.16", Subcommand("set", {"price.kimi-k2.6.read": "0.16"})),
    ],
)
def test_commands_are_read_as_people_type_them(text, command):
    assert parse(text) == command


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("start", "expected status, why, hold, .* or KEY=VALUE, not 'start'"),
        ("on miss=2", "expected KEY=VALUE"),
        ("miss=0", "1 or more"),
        ("x" * 5000, "longer than 4,000"),
    ],
)
def test_a_wrong_command_says_what_is_accepted(text, complaint):
    with pytest.raises(UsageError, match=complaint):
        parse(text)


@given(st.lists(st.sampled_from(["cap", "miss", "=", " ", "1", '"', "on"]) | st.text(max_size=3)))
def test_any_text_is_refused_or_gives_valid_settings(pieces):
    with suppress(UsageError):
        values = parse("".join(pieces)).values
        assert describe(values).keys() >= values.keys()


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("re", ["resume", "reset"]),
        ("mode=s", ["mode=smart"]),
        ("cap=2 max", ["cap=2 maxidle=", "cap=2 maxoutput="]),
        ("cap=2 re", []),
        ("now ", []),
        ("on", []),
    ],
)
def test_completion(typed, values):
    assert [item["value"] for item in completions(typed, DEFAULTS)] == values


def test_every_completion_is_a_command():
    offered = completions("", DEFAULTS)
    assert len([parse(item["value"].replace("hold", "hold 1h")) for item in offered]) > 15


def test_the_wizard_asks_again_after_a_wrong_answer():
    assert wizard([], DEFAULTS).title.endswith("than the miss]")
    assert wizard(["soon"], DEFAULTS).title.startswith("maxidle=soon: ")
    assert wizard(["soon", "1h"], DEFAULTS).title.startswith("keepwarm 2/5")
    chosen = wizard(["soon", "1h", None, " ", "0", "smart", "Yes"], DEFAULTS)
    assert chosen == {"maxidle": "1h", "cap": "0", "mode": "smart", "enabled": "Yes"}
    assert build_settings(chosen).enabled


def test_only_a_yes_is_consent():
    assert wizard([""] * 5, DEFAULTS).options == ("No", "Yes")
    for last in (None, "", "No", "perhaps"):
        assert not build_settings(wizard([""] * 5 + [last], DEFAULTS)).enabled
