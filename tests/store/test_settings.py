import subprocess
import sys
import time

import pytest

from keepwarm.engine.settings import subject_of
from keepwarm.errors import UsageError
from keepwarm.money import DOLLAR
from keepwarm.store.files import settings_file
from keepwarm.store.keys import build_settings, conflicts, describe, parse_assignments
from keepwarm.store.settings import (
    BadSettingsFile,
    LiveSettings,
    load_settings,
    snapshot,
    store_values,
    stored_values,
)

CLEAN = 'enabled = true\ncap = 2.5\nmaxidle = "45m"\n[price."kimi-k2.6"]\ninput = 1\n'


def write(content):
    settings_file().parent.mkdir(exist_ok=True)
    settings_file().write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("2.5", '"$2.50"').replace("45m", "45 min").replace("true", '"yes"'),
        CLEAN.replace('"kimi-k2.6"', "kimi-k2.6").replace("cap", "Cap"),
        "version = 1\n" + CLEAN.replace('[price."kimi-k2.6"]\ninput', '"price.kimi-k2.6.input"'),
    ],
)
def test_a_file_as_people_save_it_reads_and_edits_like_a_clean_one(saved):
    results = []
    for content in (CLEAN, saved):
        write(content)
        before = load_settings()
        store_values({"cap": "3", "price.kimi-k2.6.input": "2", "price.kimi-k2.6.read": "0.2"})
        results.append((before, load_settings()))
    assert results[0] == results[1]
    assert (results[0][0].cap, results[0][1].cap) == (DOLLAR * 5 // 2, 3 * DOLLAR)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("maxidle = 45m", "line 1.*quotes"),
        ("maxidle = 45", "maxidle=45: expected a duration with a unit"),
        ("mxidle = 0", "did you mean maxidle"),
        ("miss = [1]", "whole number"),
        ("version = 2", "version is 2"),
        ("cap = 1\nCAP = 2", "twice"),
        ("cap = 1".encode("utf-16"), "UTF-8"),
        ("a=" + "[" * 5000, "nested|TOML"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_file_is_named_with_its_cause_and_never_overwritten(content, named):
    write(content)
    before = settings_file().read_bytes()
    for use in (load_settings, lambda: store_values({"enabled": "true"})):
        with pytest.raises(BadSettingsFile, match=named):
            use()
    assert settings_file().read_bytes() == before


def test_setting_a_key_mends_its_wrong_value_and_keeps_comments():
    write("# Mine.\nmaxidle = 45\ncap = 2  # a day's worth\n")
    store_values({"maxidle": "45m", "route.gpu.lifetime": "1h"})
    assert "# Mine.\n" in settings_file().read_text()
    assert "cap = 2  # a day's worth" in settings_file().read_text()
    assert store_values({"cap": ""}) == {"maxidle": "45m", "route.gpu.lifetime": "1h"}


@pytest.mark.parametrize(
    ("typed", "accepted"),
    [
        ("mode=turbo", "auto, smart, fixed"),
        ("interval=0", "above zero"),
        ("errors=0", "1 or more"),
        ("route.a/b.lifetime=5m", "letters"),
        ("price.m.cached=1", "price.MODEL.read"),
        ("cap", "KEY=VALUE"),
        ("route.x.url=https://me:secret@x.ai", "no user name"),
    ],
)
def test_a_wrong_assignment_says_what_is_accepted(typed, accepted):
    with pytest.raises(UsageError, match=accepted) as refusal:
        parse_assignments([typed])
    assert "secret" not in str(refusal.value)


def test_zero_reads_as_no_limit_and_default_as_fixed():
    shown = describe({"cap": "0", "dailycap": "0", "maxidle": "0", "mode": "default"})
    assert [shown[k] for k in ("cap", "dailycap", "maxidle", "mode")] == [
        "no cap",
        "no cap",
        "no cutoff",
        "fixed",
    ]


@pytest.mark.parametrize(
    ("values", "warned"),
    [
        ({"interval": "4m", "maxidle": "3m"}, "interval (4m) is longer than maxidle (3m)"),
        ({"interval": "5s"}, "30s"),
        ({"interval": "5m"}, "kimi (5m)"),
        ({"interval": "2m", "route.gpu.lifetime": "2m"}, "gpu (2m)"),
        ({"interval": "4m", "mode": "auto"}, "only with mode=fixed"),
    ],
)
def test_settings_that_defeat_each_other_draw_a_warning(values, warned):
    (warning,) = conflicts(build_settings({"mode": "fixed", **values}))
    assert warned in warning


def test_the_latest_word_wins_over_an_override_even_if_the_file_already_said_it():
    store_values({"enabled": "false"})
    overrides, given_over = {"enabled": "true", "cap": "5"}, snapshot()
    live = LiveSettings(overrides, given_over)
    assert live.current.enabled
    store_values({"enabled": "false"})
    assert live.refresh()
    for settings in (live.current, LiveSettings(overrides, given_over).current):
        assert (settings.enabled, settings.cap) == (False, 5 * DOLLAR)
    write("cap = 7")
    assert live.refresh() and live.current.cap == 7 * DOLLAR


def test_a_hand_edit_outranks_an_override_after_a_restart():
    overrides, given_over = {"enabled": "true"}, snapshot()
    write("enabled = false")
    assert not LiveSettings(overrides, given_over).current.enabled


def test_off_outranks_an_override_after_the_clock_is_set_back(monkeypatch):
    store_values({"enabled": "false"})
    live = LiveSettings({"enabled": "true"})
    monkeypatch.setattr(time, "time", lambda: 1000.0)
    store_values({"enabled": "false"})
    assert live.refresh() and not live.current.enabled


def test_a_restart_over_a_typo_keeps_the_earlier_settings_and_sends_no_probe():
    write("enabled = true\ncap = 7")
    given_over = snapshot()
    write("cap = lots")
    live = LiveSettings({}, given_over)
    assert (live.current.cap, bool(live.current.fault)) == (7 * DOLLAR, True)
    write("enabled = true")
    assert live.refresh() and not live.current.fault


def test_a_bad_edit_stops_probes_and_keeps_the_other_settings():
    write("cap = 7")
    live = LiveSettings({})
    write("cap = lots")
    assert live.refresh()
    assert (live.current.cap, "TOML" in live.current.fault) == (7 * DOLLAR, True)


@pytest.mark.parametrize("file", ["off", f"sessions-off-1/{subject_of('mine')}"])
def test_an_off_that_the_last_release_stored_apart_stands_until_on(home, file):
    write("enabled = true")
    (home / file).parent.mkdir(exist_ok=True)
    (home / file).touch()
    assert not LiveSettings({}).current.is_enabled("mine")
    store_values({"enabled": "true"})
    assert LiveSettings({}).current.is_enabled("mine")


def test_processes_that_edit_at_once_lose_nothing():
    program = (
        "import sys; from keepwarm.store.settings import store_values\n"
        "for n in range(10): store_values({f'price.m{sys.argv[1]}{n}.input': '1'})"
    )
    editors = [subprocess.Popen([sys.executable, "-c", program, name]) for name in "abc"]
    assert [editor.wait() for editor in editors] == [0, 0, 0]
    assert len(stored_values()) == 30
