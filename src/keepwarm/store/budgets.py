"""What counts against the caps: one amount for each session, and one for each payer's day."""

import sqlite3
from collections.abc import Callable

from keepwarm.money import Money
from keepwarm.store.rows import Row

_LONGEST_FLIGHT_S = 120.0
"""An older reservation is that of a process which hangs."""
_UNSETTLED = f"""SELECT id, {",".join(Row._fields)} FROM calls
    WHERE role = 'probe' AND duration_s IS NULL AND at > ?"""


def session_scope(session: str) -> str:
    return f"session {session}"


def day_scope(day: str, payer: str) -> str:
    return f"day {day} {payer}"


def spent_in(db: sqlite3.Connection, scope: str) -> Money:
    found = db.execute("SELECT spent FROM budgets WHERE scope = ?", (scope,)).fetchone()
    return int(found[0]) if found else 0


def in_flight(
    db: sqlite3.Connection, now: float, is_running: Callable[[str], bool]
) -> dict[int, Row]:
    """Returns, by id, the probes that are charged at their worst and may yet be settled."""
    rows = {id_: Row(*row) for id_, *row in db.execute(_UNSETTLED, (now - _LONGEST_FLIGHT_S,))}
    running = set(filter(is_running, {row.process for row in rows.values()}))
    return {id_: row for id_, row in rows.items() if row.process in running}
