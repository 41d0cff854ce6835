"""Writing the ledger: calls, the reservations that keep the caps, and lessons."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from keepwarm.engine.guardrails import over_cap
from keepwarm.engine.knowledge import LESSONS_KEPT
from keepwarm.engine.lessons import Lesson
from keepwarm.engine.reasons import Reason
from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.store import files
from keepwarm.store.database import Database
from keepwarm.store.rows import Row
from keepwarm.store.totals import add_to_totals

_INSERT_CALL = (
    f"INSERT INTO calls ({','.join(Row._fields)}) VALUES ({','.join('?' * len(Row._fields))})"
)
_INSERT_CALL_AS = (
    f"INSERT INTO calls (id,{','.join(Row._fields)}) VALUES (?{',?' * len(Row._fields)})"
)
_DELETE_RESERVATION = "DELETE FROM calls WHERE id = ? AND at = ?"
_ADD_TO_BUDGET = """INSERT INTO budgets VALUES (:scope, max(0, :amount))
    ON CONFLICT DO UPDATE SET spent = max(0, spent + :amount)"""
_TRIM_LESSONS = """DELETE FROM lessons WHERE topic = :topic AND id <=
    (SELECT id FROM lessons WHERE topic = :topic ORDER BY id DESC LIMIT 1 OFFSET :kept)"""
_LESSONS = msgspec.json.Decoder(Lesson)


class Ledger:
    """For use on one thread. Every method raises `LedgerError` if the file cannot be used."""

    def __init__(self, path: Path | None = None) -> None:
        self.database = Database(path or files.ledger_file())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def record(self, rows: list[Row]) -> None:
        with self.database.writing() as db:
            db.executemany(_INSERT_CALL, rows)
            add_to_totals(db, rows)

    def reserve(self, probe: Row, settings: Settings) -> int | Reason:
        """Charge a probe before it leaves, if both caps allow it. Returns its row's id.

        If the process dies now, the probe stays charged as an estimate.
        """
        with self.database.writing() as db:
            spent = [_spent(db, scope) for scope in _scopes_of(probe)]
            if reason := over_cap(settings, probe.cost or 0, *spent):
                return reason
            row_id = db.execute(_INSERT_CALL, probe).lastrowid
            _charge(db, probe)
        assert row_id is not None
        return row_id

    def settle(self, row_id: int, reserved: Row, settled: Row | None) -> None:
        """Replace a reservation with the probe's true cost, or with nothing if it never left."""
        with self.database.writing() as db:
            # The reservation is missing if the file was replaced while the probe was under way.
            found = db.execute(_DELETE_RESERVATION, (row_id, reserved.at)).rowcount
            if found:
                _charge(db, reserved, sign=-1)
            if settled:
                settled = settled._replace(at=reserved.at, day=reserved.day)
                db.execute(_INSERT_CALL_AS, (row_id if found else None, *settled))
                _charge(db, settled)

    def rows_of(self, process: str, since: float) -> list[Row]:
        query = f"SELECT {','.join(Row._fields)} FROM calls WHERE at >= ? AND process = ?"
        with self.database.reading() as db:
            return [Row(*row) for row in db.execute(query, (since, process))]

    def reset_cap(self, session: str) -> None:
        with self.database.writing() as db:
            db.execute("DELETE FROM budgets WHERE scope = ?", (_session_scope(session),))

    def remember(self, lessons: Iterable[Lesson], process: str = "") -> None:
        rows = [(process, _topic_of(one), msgspec.json.encode(one).decode()) for one in lessons]
        with self.database.writing() as db:
            db.executemany("INSERT INTO lessons (process, topic, lesson) VALUES (?, ?, ?)", rows)
            for topic in {topic for _, topic, _ in rows}:
                db.execute(_TRIM_LESSONS, {"topic": topic, "kept": LESSONS_KEPT})

    def recall(self, after: int = 0, not_from: str | None = None) -> tuple[list[Lesson], int]:
        """The lessons past a bookmark, oldest first, and the next bookmark."""
        query = "SELECT id, process, lesson FROM lessons WHERE id > ? ORDER BY id"
        with self.database.reading() as db:
            if after > db.execute("SELECT coalesce(max(id), 0) FROM lessons").fetchone()[0]:
                after = 0  # The bookmark is from a file that has since been replaced.
            rows = db.execute(query, (after,)).fetchall()
        lessons = []
        for _, process, text in rows:
            with suppress(msgspec.DecodeError):  # A newer keepwarm may know more kinds.
                if process != not_from:
                    lessons.append(_LESSONS.decode(text))
        return lessons, rows[-1][0] if rows else after

    def check_writable(self) -> None:
        """Really writes a page, since a full disk still grants the lock."""
        with self.database.writing() as db:
            db.execute("INSERT INTO budgets VALUES ('check', 0)")
            db.execute("DELETE FROM budgets WHERE scope = 'check'")


def _topic_of(lesson: Lesson) -> str:
    return " ".join((str(lesson.__struct_config__.tag), *getattr(lesson, "cache", ())))


def _session_scope(session: str) -> str:
    return f"session {session}"


def _scopes_of(probe: Row) -> tuple[str, str]:
    return _session_scope(probe.session), f"day {probe.day} {probe.payer}"


def _spent(db: sqlite3.Connection, scope: str) -> Money:
    found = db.execute("SELECT spent FROM budgets WHERE scope = ?", (scope,)).fetchone()
    return int(found[0]) if found else 0


def _charge(db: sqlite3.Connection, probe: Row, sign: int = 1) -> None:
    add_to_totals(db, [probe], sign)
    for scope in _scopes_of(probe):
        db.execute(_ADD_TO_BUDGET, {"scope": scope, "amount": sign * (probe.cost or 0)})
