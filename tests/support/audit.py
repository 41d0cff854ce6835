"""What must hold of the files that a proxy leaves, whatever happened to it."""

import sqlite3
from contextlib import closing

from keepwarm.store import files
from tests.support.proxy import KEY

PRIVATE = (KEY, "wordword")
"""The key, and a piece of every prompt that `chat` makes."""


def assert_nothing_private(folder, *texts):
    written = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    written |= {text: text.encode() for text in texts}
    assert [at for at, data in written.items() if any(p.encode() in data for p in PRIVATE)] == []


def assert_ledger_is_whole():
    """SQLite finds no damage, and every sum that the ledger keeps equals that of its calls."""
    with closing(sqlite3.connect(files.ledger_file())) as db:

        def answer(query):
            return db.execute(query).fetchone()

        assert answer("PRAGMA integrity_check") == ("ok",)
        probes, spent = answer("SELECT count(*), total(cost) FROM calls WHERE role = 'probe'")
        (requests,) = answer("SELECT count(*) FROM calls WHERE role <> 'probe'")
        for table in ("totals", "session_days", "sessions"):
            sums = answer(f"SELECT total(requests), total(probes), total(spent) FROM {table}")
            assert sums == (requests, probes, spent), table
        assert answer("SELECT total(spent) FROM budgets WHERE scope LIKE 'day %'") == (spent,)
