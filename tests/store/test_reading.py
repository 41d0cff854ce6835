"""The kept sums agree with the calls, from any moment on, and pruning changes none of them."""

import json
import os
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from pathlib import Path
from random import Random

import pytest

from keepwarm.control import registry
from keepwarm.engine.reasons import Why
from keepwarm.engine.settings import Settings
from keepwarm.learning.lessons import CacheId, EntryUse, MeasuredLifetime
from keepwarm.money import from_usd
from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import midnight_before, read_ledger
from keepwarm.store.rows import Sums, added, sums_of
from tests.support.ledger import call, keepwarm, miss, probe, record, reported
from tests.support.systems import in_time_zone

DAY = 86400
START = datetime(2026, 3, 5).timestamp()


@pytest.fixture(params=["UTC0", "EST5EDT"])
def zone(request):
    with in_time_zone(request.param):
        yield


@pytest.fixture
def rows(zone):
    """Sessions that cross midnight, over the days on which New York's clocks go forward."""
    dice, rows = Random(3), []
    for number in range(25):
        start = START + dice.uniform(0, 6 * DAY)
        about = {"session": f"s{number}", "model": dice.choice("ab"), "notional": number % 4 == 0}
        about["project"] = ("", "shop", "blog")[number % 3]
        for at in (start + dice.uniform(0, DAY) for _ in range(6)):
            rescue = call(at, saved=f"0.0{dice.randrange(1000)}", **about)
            expiry = miss(at, "expired", extra="0.27", **about)
            rows.append(dice.choice([rescue, expiry, probe(at, **about)]))
    record(*rows)
    return rows


def summed_by(key, rows):
    names = {getattr(row, key) for row in rows}
    return {n: added(sums_of(row) for row in rows if getattr(row, key) == n) for n in names}


@pytest.mark.parametrize("is_probing", [False, True])
def test_any_period_equals_the_sum_of_its_calls_that_have_ended(rows, is_probing):
    if is_probing:
        with Ledger() as ledger:
            flying = probe(session="s1", model="a", process="alive", project="shop", extra="0.27")
            assert isinstance(ledger.reserve(flying, Settings()), int)
        rows.append(call(session="s1", model="a", project="shop"))
        record(rows[-1])
    midnight = midnight_before(START + 3 * DAY)
    for since in (None, START - DAY, midnight, START + 9 * DAY, *(row.at for row in rows[::7])):
        within = [row for row in rows if row.at >= (since or 0)]
        sessions = summed_by("session", within)
        with read_ledger(ledger_file(), since, "alive".__eq__) as ledger:
            assert len(ledger.latest_calls(1000)) == len(within)
            for key in ("day", "model", "project", "cause"):
                assert {g.name: g.sums for g in ledger.groups(key)} == summed_by(key, within)
            assert {s.name: s.sums for s in ledger.newest_sessions()} == sessions
            for name in {row.session for row in rows}:
                assert ledger.share_of(ledger.whole_session(name)) == sessions.get(name, Sums())
            assert ledger.session_count() == len(sessions)
            for sign in (1, -1):
                nets = sorted((s.net for s in sessions.values() if sign * s.net > 0), key=abs)
                assert ledger.net_of_sessions(sign) == (len(nets), sum(nets))
                assert [s.sums.net for s in ledger.sessions_by_net(sign, 3)] == nets[::-1][:3]


def totals(*view):
    """Why a session lost is read from its calls, and so goes with them."""
    report = reported(*view)
    for session in report["lost"]["largest"]:
        del session["why"]
    return report


def test_pruning_changes_no_total(rows, monkeypatch):
    monkeypatch.setattr("keepwarm.store.ledger._CALLS_AT_A_TIME", 10)
    views = [("--by", by) for by in ("day", "session", "agent", "model", "project")]
    views += [("--by", "session", "--since", day) for day in ("2026-03-07", "2026-03-10 15:00")]
    before, old = [totals(*view) for view in views], [r for r in rows if r.day < "2026-03-09"]

    def prune(*flags):
        return json.loads(
            keepwarm("prune", "--before", "2026-03-09 18:00", "--json", *flags).stdout
        )

    dry, real, again = prune("--dry-run"), prune(), prune()
    assert (dry["calls"], real["calls"], again["calls"]) == (len(old), len(old), 0)
    assert real["bytes"] == ledger_file().stat().st_size < dry["bytes"]
    assert [totals(*view) for view in views] == before
    # The hours of a pruned day are gone, so the report starts at its midnight and says so.
    assert totals("--by", "session", "--since", "2026-03-07 15:00") == before[5]


def test_pruning_beside_a_proxy_keeps_today_the_caps_and_the_lessons():
    registry.register("here", registry.Address(os.getpid(), "127.0.0.1", 0, ""))
    lesson, cap = EntryUse(CacheId("u", "m"), 90, True), Settings(cap=from_usd("0.05"))
    with Ledger() as ledger:
        ledger.remember([lesson])
        ledger.reserve(probe(START), cap)
        ledger.record([call()])
        result = keepwarm("prune", "--before", "0")
        assert "Deleted 1 call " in result.stdout
        assert "while no proxy runs" in result.stdout
        assert ledger.reserve(probe(), cap).why is Why.CAP
        assert ledger.recall()[0] == [lesson]


def test_a_ledger_of_version_1_is_still_read_and_written(home):
    home.mkdir()
    with closing(sqlite3.connect(ledger_file())) as db:
        db.executescript(Path(__file__).with_name("ledger-1.sql").read_text())
    report = reported("--by", "session")
    assert [(row["session"], row["net_usd"]) for row in report["rows"]] == [("old", 0.24)]
    assert (report["requests"], report["probes"], report["misses"]["tools_changed"]) == (3, 1, 1)
    assert "tool 2 was added" in keepwarm("report", "--html", "-").stdout

    cache = CacheId("https://api.moonshot.ai", "kimi-k3", "5m")
    with Ledger() as ledger:
        assert ledger.recall()[0][:2] == [EntryUse(cache, 280, True), MeasuredLifetime(cache, 310)]
        assert ledger.reserve(probe(session="old"), Settings(cap=from_usd("0.05"))).why is Why.CAP
        ledger.record([call(session="old", saved="1")])
    assert reported()["net_usd"] == 1.24


@pytest.fixture(params=["JST-9", "PST8PDT"])
def read_elsewhere(request, rows):
    with in_time_zone(request.param):
        yield rows


def test_a_day_begins_at_the_readers_midnight_whatever_zone_its_calls_were_made_in(read_elsewhere):
    rows = read_elsewhere
    for days in range(1, 7):
        midnight = midnight_before(START + days * DAY)
        sessions = summed_by("session", [row for row in rows if row.at >= midnight])
        with read_ledger(ledger_file(), midnight) as ledger:
            assert added(day.sums for day in ledger.groups("day")) == added(sessions.values())
            assert {one.name: one.sums for one in ledger.newest_sessions()} == sessions


def test_a_probe_in_flight_is_reported_only_once_its_proxy_has_died():
    registry.register("alive", registry.Address(os.getpid(), "127.0.0.1", 1, "token"))
    record(call())
    with Ledger() as ledger:
        ledger.reserve(probe(time.time(), process="alive", extra="0.27"), Settings())
    assert (reported()["probes"], reported()["spent_usd"]) == (0, 0)
    registry.unregister("alive")
    assert (reported()["probes"], reported()["spent_usd"]) == (1, 0.3)
