"""Deleting old calls. Their sums stay, so no total changes."""

import time

from keepwarm.store.database import Database

_CALLS_AT_A_TIME = 5000
_TURN_FOR_OTHERS_S = 0.1
_DELETE = "DELETE FROM calls WHERE id IN (SELECT id FROM calls WHERE at < ? ORDER BY at LIMIT ?)"


def count_calls(database: Database, before: float) -> int:
    with database.reading() as db:
        return int(db.execute("SELECT count(*) FROM calls WHERE at < ?", (before,)).fetchone()[0])


def delete_calls(database: Database, before: float, *, shared: bool) -> int:
    """Returns how many. It works in short steps, since a proxy that is locked out stops probing.

    If the ledger is not `shared` with a running proxy, its file also shrinks.
    """
    deleted = 0
    while True:
        with database.writing() as db:
            count = db.execute(_DELETE, (before, _CALLS_AT_A_TIME)).rowcount
        deleted += count
        if count < _CALLS_AT_A_TIME:
            break
        if shared:
            time.sleep(_TURN_FOR_OTHERS_S)
    if not shared:
        with database.explained():
            if db.execute("PRAGMA freelist_count").fetchone()[0]:
                db.execute("VACUUM")
    return deleted
