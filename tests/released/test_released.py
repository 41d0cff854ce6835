"""What each release wrote still opens whole, and every name that it offered still exists.

Each folder here is named for a release's commit, and that release wrote its files, against its own
simulator. `printed.json` holds what its `set --json` and `report --json` showed for them. In the
ledger of 49f00eb, the lessons of the process `recorder` have made-up values, since a short session
teaches only some kinds. None of these files is ever written again.
"""

import json
import shutil
import sqlite3
import time
import urllib.request
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from keepwarm import proxy
from keepwarm.simulator import Simulator
from keepwarm.store.ledger import Ledger
from tests.released import surface
from tests.support.ledger import keepwarm, probe, record, reported
from tests.support.systems import in_time_zone

HERE = Path(__file__).parent
FIRST_LESSONS = {"survival", "waited", "left", "lifetime", "renewal", "backoff", "smart", "chose"}
LESSON_TYPES = {
    "8109bc5": FIRST_LESSONS,
    "49f00eb": FIRST_LESSONS | {"fallback", "opening", "billed", "net", "paused"},
    "baf656b": {"survival", "net", "waited"},
}


@pytest.fixture(params=LESSON_TYPES)
def release(request):
    return HERE / request.param


@pytest.fixture
def printed(release):
    return json.loads((release / "printed.json").read_text())


@pytest.fixture
def released(release, home):
    """A home folder as the release left it, in the time zone that it ran in."""
    home.mkdir()
    for name in ("settings.toml", "ledger.db"):
        shutil.copyfile(release / name, home / name)
    with in_time_zone("UTC0"):
        yield home


def cut_to(old, new):
    """`new` without the fields that were added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: cut_to(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def rows(path, table):
    with closing(sqlite3.connect(path)) as db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(f"SELECT * FROM {table} ORDER BY 1")]


def revive_shadow(path):
    """Its entries expired soon after they were written."""
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE shadow SET expires = ?", [time.time() + 3600])


def test_the_settings_are_the_same_and_outlast_a_change(released, printed):
    assert cut_to(printed["set"], json.loads(keepwarm("set", "--json").stdout)) == printed["set"]
    keepwarm("set", "miss=5")
    expected = printed["set"]["settings"] | {"miss": "5"}
    assert cut_to(expected, json.loads(keepwarm("set", "--json").stdout)["settings"]) == expected


@pytest.mark.parametrize("by", ["day", "session", "agent", "model"])
def test_the_ledger_gives_the_same_report(released, printed, by):
    """What a limit cost is now the price of the misses after it, so only their count is kept."""
    expected, found = printed["report"][by], reported("--by", by)
    for limit in [*expected.get("limits", []), *found["limits"]]:
        del limit["cost_usd"], limit["command"]
    for culprit in [*expected.get("culprits", []), *found["culprits"]]:
        del culprit["remedy"]  # Advice is worked out when it is read.
    assert cut_to(expected, found) == expected


@pytest.mark.parametrize("table", ["calls", "budgets"])
def test_the_ledger_keeps_every_call_and_what_counts_against_the_caps(released, table):
    before = rows(released / "ledger.db", table)
    with Ledger():
        assert cut_to(before, rows(released / "ledger.db", table)) == before != []


def test_the_ledger_keeps_every_lesson(released, release):
    stored = [json.loads(row["lesson"]) for row in rows(released / "ledger.db", "lessons")]
    with Ledger() as ledger:
        recalled = json.loads(msgspec.json.encode(ledger.recall()[0]))
    assert cut_to(stored, recalled) == stored
    assert {lesson["type"] for lesson in stored} == LESSON_TYPES[release.name]


@pytest.mark.parametrize("release", [HERE / "49f00eb", HERE / "baf656b"], ids=lambda p: p.name)
def test_the_ledger_keeps_every_entry_of_the_shadow_cache(released):
    stored = [
        msgspec.msgpack.decode(row["entry"]) for row in rows(released / "ledger.db", "shadow")
    ]
    revive_shadow(released / "ledger.db")
    with Ledger() as ledger:
        entries, _ = ledger.shared(0, "another process")
    read = msgspec.msgpack.decode(msgspec.msgpack.encode(entries))
    assert [new[: len(old)] for old, new in zip(stored, read, strict=True)] == stored != []


@pytest.mark.parametrize("release", [HERE / "49f00eb", HERE / "baf656b"], ids=lambda p: p.name)
def test_a_proxy_works_on_with_all_that_the_release_learned(released, printed):
    revive_shadow(released / "ledger.db")
    with Simulator(style="kimi") as provider, proxy(f"{provider.url}/v1", mode="fixed") as warm:
        urllib.request.urlopen(f"{warm.url}/chat/completions", surface.REQUEST.encode()).read()
        while not any(session["requests"] for session in warm.status()["sessions"]):
            pass
        assert warm.status()["warnings"] == []
    assert reported()["requests"] == printed["report"]["day"]["requests"] + 1


def test_a_new_call_adds_to_the_ledgers_old_session(released, printed, tmp_path):
    record(probe(session="rescued", cost="0.25"))
    before, after = printed["report"]["session"], reported("--by", "session")
    assert after["spent_usd"] == pytest.approx(before["spent_usd"] + 0.25)
    assert (after["sessions"], after["probes"]) == (before["sessions"], before["probes"] + 1)
    assert keepwarm("report", "--html", tmp_path / "report.html").exit_code == 0


@pytest.mark.parametrize(
    "bundle", sorted(HERE.glob("*/*.zip")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_bundle_verifies_with_the_same_calls(bundle):
    verified = json.loads(keepwarm("lab", "verify", bundle, "--json").stdout)
    with zipfile.ZipFile(bundle) as archive:
        calls, summary = (json.loads(archive.read(f"{n}.json")) for n in ("scores", "summary"))

    assert verified["problems"] == []
    assert verified["result"]["calls"] == calls
    assert verified["result"]["total_cost_usd"] == summary["total_cost_usd"]


@pytest.mark.parametrize("part", surface.PARTS)
def test_every_name_still_exists(part, tmp_path):
    found, missing = surface.PARTS[part](tmp_path), []
    for release in LESSON_TYPES:
        offered = json.loads((HERE / release / "surface.json").read_text()).get(part, {})
        missing += [f"{release}: {place}" for place in offered.keys() - found.keys()]
        missing += [
            f"{release}: {place}: {name}"
            for place, names in offered.items()
            for name in names.split()
            # A flag that had a few choices may now take any value.
            if not {name, name.partition("=")[0] + "=" * ("=" in name)} & {*found.get(place, ())}
        ]
    assert missing == []
