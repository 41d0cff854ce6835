"""What the first release wrote still opens whole, and every name that it offered still exists.

The files here were written by commit 8109bc5, against its simulator. `printed.json` holds what its
`set --json` and `report --json` showed for them. They are never written again.
"""

import json
import shutil
import sqlite3
import time
import zipfile
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from keepwarm.store.ledger import Ledger
from tests.released import surface
from tests.support.ledger import keepwarm, probe, record, reported

HERE = Path(__file__).parent
PRINTED = json.loads((HERE / "printed.json").read_text())
SURFACE = json.loads((HERE / "surface.json").read_text())
LESSON_TYPES = {"survival", "waited", "left", "lifetime", "renewal", "backoff", "smart", "chose"}


@pytest.fixture
def released(home):
    """A home folder as the release left it, in the time zone that it ran in."""
    home.mkdir()
    for name in ("settings.toml", "ledger.db"):
        shutil.copyfile(HERE / name, home / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield home
    time.tzset()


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


def test_the_settings_are_the_same_and_outlast_a_change(released):
    assert cut_to(PRINTED["set"], json.loads(keepwarm("set", "--json").stdout)) == PRINTED["set"]
    keepwarm("set", "miss=5")
    expected = PRINTED["set"]["settings"] | {"miss": "5"}
    assert cut_to(expected, json.loads(keepwarm("set", "--json").stdout)["settings"]) == expected


@pytest.mark.parametrize("by", PRINTED["report"])
def test_the_ledger_gives_the_same_report(released, by):
    assert cut_to(PRINTED["report"][by], reported("--by", by)) == PRINTED["report"][by]


@pytest.mark.parametrize("table", ["calls", "budgets"])
def test_the_ledger_keeps_every_call_and_what_counts_against_the_caps(released, table):
    before = rows(released / "ledger.db", table)
    with Ledger():
        assert cut_to(before, rows(released / "ledger.db", table)) == before != []


def test_the_ledger_keeps_every_lesson(released):
    stored = [json.loads(row["lesson"]) for row in rows(released / "ledger.db", "lessons")]
    with Ledger() as ledger:
        recalled = json.loads(msgspec.json.encode(ledger.recall()[0]))
    assert cut_to(stored, recalled) == stored
    assert {lesson["type"] for lesson in stored} == LESSON_TYPES


def test_a_new_call_adds_to_the_ledgers_old_session(released, tmp_path):
    record(probe(session="rescued", cost="0.25"))
    before, after = PRINTED["report"]["session"], reported("--by", "session")
    assert after["spent_usd"] == pytest.approx(before["spent_usd"] + 0.25)
    assert (after["sessions"], after["probes"]) == (before["sessions"], before["probes"] + 1)
    assert keepwarm("report", "--html", tmp_path / "report.html").exit_code == 0


@pytest.mark.parametrize("bundle", sorted(HERE.glob("*.zip")), ids=lambda path: path.stem)
def test_a_bundle_verifies_with_the_same_calls(bundle):
    verified = json.loads(keepwarm("lab", "verify", bundle, "--json").stdout)
    with zipfile.ZipFile(bundle) as archive:
        calls, summary = (json.loads(archive.read(f"{n}.json")) for n in ("scores", "summary"))

    assert verified["problems"] == []
    assert verified["result"]["calls"] == calls
    assert verified["result"]["total_cost_usd"] == summary["total_cost_usd"]


@pytest.mark.parametrize("part", SURFACE)
def test_every_name_still_exists(part, tmp_path):
    look = {"flags": surface.flags, "python": surface.python_names}.get(part)
    found = look() if look else surface.json_fields(tmp_path)
    missing = [
        f"{place}: {name}"
        for place, names in SURFACE[part].items()
        for name in names.split()
        # A flag that had a few choices may now take any value.
        if not {name, name.partition("=")[0] + "=" * ("=" in name)} & {*found.get(place, ())}
    ]
    assert missing == []
    assert found.keys() >= SURFACE[part].keys()
