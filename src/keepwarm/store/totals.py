"""Keeping the ledger's three tables of sums in step with its calls."""

import sqlite3
from collections.abc import Iterable

from keepwarm.engine.calls import Role
from keepwarm.store.rows import Row, Sums, sums_of

_SUMS = ",".join("?" * len(Sums._fields))
_ADD = ",".join(f"{name} = {name} + excluded.{name}" for name in Sums._fields)
_ADD_TO_TOTALS = f"INSERT INTO totals VALUES (?,?,?,?,?,{_SUMS}) ON CONFLICT DO UPDATE SET {_ADD}"
_ADD_TO_DAYS = f"INSERT INTO session_days VALUES (?,?,{_SUMS}) ON CONFLICT DO UPDATE SET {_ADD}"
_ADD_TO_SESSIONS = f"""INSERT INTO sessions VALUES (?,?,?,?,?,?,{_SUMS})
    ON CONFLICT DO UPDATE SET {_ADD},
        agent = iif(agent = '', excluded.agent, agent),
        model = iif(? OR model = '', excluded.model, model),
        notional = max(notional, excluded.notional),
        first_day = min(first_day, excluded.first_day),
        last_at = max(last_at, excluded.last_at)"""


def add_to_totals(db: sqlite3.Connection, rows: Iterable[Row], sign: int = 1) -> None:
    for row in rows:
        sums = [sign * number for number in sums_of(row)]
        db.execute(_ADD_TO_TOTALS, (row.day, row.agent, row.model, row.notional, row.cause, *sums))
        db.execute(_ADD_TO_DAYS, (row.session, row.day, *sums))
        # A session goes by its main conversation's model, not by that of a title or a subagent.
        about = (row.session, row.agent, row.model, row.notional, row.day, row.at)
        db.execute(_ADD_TO_SESSIONS, (*about, *sums, row.role == Role.MAIN))
