"""What a migration has to work out, and the rows that a release left waiting."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import Sums, added
from tests.support.ledger import call, probe, record, reported

HERE = Path(__file__).parent
RELEASE = "49f00eb"


@pytest.fixture
def old_ledger(home):
    home.mkdir()
    return shutil.copyfile(HERE / RELEASE / "ledger.db", ledger_file())


def test_a_gateways_earlier_calls_are_in_the_totals_by_payer(old_ledger):
    summed = ",".join(f"sum({name})" for name in Sums._fields)
    with closing(sqlite3.connect(old_ledger)) as db, db:
        db.execute("UPDATE calls SET payer = 'key ' || (id % 2)")
    record(call(payer="key 1", payer_name="Ada"), probe(payer="key 2"))
    with Ledger() as ledger, ledger.database.reading() as db:
        by_payer = db.execute(f"SELECT {summed} FROM label_totals GROUP BY payer").fetchall()
        assert len(by_payer) == 3
        assert added(by_payer) == db.execute(f"SELECT {summed} FROM totals").fetchone()


def test_rows_that_the_last_release_left_beside_the_ledger_are_taken_in_once(home):
    shutil.copytree(HERE / "baf656b" / "unwritten", home / "unwritten")
    assert reported()["requests"] == reported()["requests"] == 2
    assert not list((home / "unwritten").iterdir())
