"""Writing the ledger: calls and their totals, the reservations that keep the caps, and lessons."""

import sqlite3
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from keepwarm.engine.calls import Role
from keepwarm.engine.entries import Entry
from keepwarm.engine.policy.guardrails import over_cap
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import LESSONS_KEPT
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money
from keepwarm.store import files
from keepwarm.store.budgets import day_scope, in_flight, session_scope, spent_in
from keepwarm.store.database import Database
from keepwarm.store.rows import Row, Sums, day_of, sums_of
from keepwarm.store.schema import LABELS

_INSERT_CALL = (
    f"INSERT INTO calls ({','.join(Row._fields)}) VALUES ({','.join('?' * len(Row._fields))})"
)
_INSERT_CALL_AS = (
    f"INSERT INTO calls (id,{','.join(Row._fields)}) VALUES (?{',?' * len(Row._fields)})"
)
_RESERVED_COST = "SELECT cost FROM calls WHERE id = ? AND at = ?"
_ADD_TO_BUDGET = """INSERT INTO budgets VALUES (:scope, max(0, :amount))
    ON CONFLICT DO UPDATE SET spent = max(0, spent + :amount)"""
_TRIM_LESSONS = """DELETE FROM lessons WHERE topic = :topic AND id <=
    (SELECT id FROM lessons WHERE topic = :topic ORDER BY id DESC LIMIT 1 OFFSET :kept)"""
_NO_ROOM_YET = Reason(Why.WAITING, "other probes are in flight, and their misses would fill a cap")
_LESSONS = msgspec.json.Decoder(Lesson)
_ENTRIES = msgspec.msgpack.Decoder(Entry)
MOST_SHADOW_ROWS = 20_000
_SHARE = "INSERT OR REPLACE INTO shadow (key, process, expires, entry) VALUES (?, ?, ?, ?)"
_SHARED_BY_OTHERS = "SELECT entry FROM shadow WHERE key = ? AND process <> ?"
_TRIM_SHADOW = "DELETE FROM shadow WHERE id <= (SELECT max(id) FROM shadow) - ?"


class SessionTotals(NamedTuple):
    sums: Sums
    against_cap: Money
    first_at: float | None = None


class Ledger:
    """For use on one thread. Every method raises `LedgerError` if the file cannot be used."""

    def __init__(self, file: Path | Database | None = None) -> None:
        file = file or files.ledger_file()
        self.database = file if isinstance(file, Database) else Database(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def record(self, rows: list[Row]) -> None:
        with self.database.writing() as db:
            db.executemany(_INSERT_CALL, rows)
            add_to_totals(db, rows)

    def reserve(
        self, probe: Row, settings: Settings, is_running: Callable[[str], bool] = bool
    ) -> int | Reason:
        """Charge a probe before it leaves, if both caps have room for a hit. Returns its row's id.

        It counts at its worst until it is settled, and for good if its process dies. So a cap is
        passed by one miss at most.
        """
        with self.database.writing() as db:
            spent = [spent_in(db, scope) for scope in _scopes_of(probe)]
            hit, probe = probe.cost or 0, at_worst(probe)
            if over_cap(settings, hit, *spent):
                others = in_flight(db, probe.at, lambda by: by == probe.process or is_running(by))
                spent[0] -= sum(o.extra for o in others.values() if o.session == probe.session)
                spent[1] -= sum(o.extra for o in others.values() if o.payer == probe.payer)
                return over_cap(settings, hit, *spent) or _NO_ROOM_YET
            row_id = db.execute(_INSERT_CALL, probe).lastrowid
            _charge(db, probe)
        assert row_id is not None
        return row_id

    def settle(self, row_id: int, reserved: Row, settled: Row | None) -> None:
        """Replace a reservation with the probe's true cost, or with nothing if it never left."""
        with self.database.writing() as db:
            # The reservation is missing if the file was replaced while the probe was under way.
            found = db.execute(_RESERVED_COST, (row_id, reserved.at)).fetchone()
            if found:
                db.execute("DELETE FROM calls WHERE id = ?", (row_id,))
                _charge(db, reserved._replace(cost=found[0]), sign=-1)
            if settled:
                settled = settled._replace(at=reserved.at, day=reserved.day)
                db.execute(_INSERT_CALL_AS, (row_id if found else None, *settled))
                _charge(db, settled)

    def rows_of(self, process: str, since: float) -> list[Row]:
        query = f"SELECT {','.join(Row._fields)} FROM calls WHERE at >= ? AND process = ?"
        with self.database.reading() as db:
            return [Row(*row) for row in db.execute(query, (since, process))]

    def session_totals(self, session: str) -> SessionTotals:
        query = f"SELECT first_at, {','.join(Sums._fields)} FROM sessions WHERE session = ?"
        with self.database.reading() as db:
            first_at, *sums = db.execute(query, (session,)).fetchone() or (None,)
            return SessionTotals(Sums(*sums), spent_in(db, session_scope(session)), first_at)

    def spent_today(self, payer: str = "") -> Money:
        with self.database.reading() as db:
            return spent_in(db, day_scope(day_of(time.time()), payer))

    def reset_cap(self, session: str) -> None:
        with self.database.writing() as db:
            db.execute("DELETE FROM budgets WHERE scope = ?", (session_scope(session),))

    def remember(self, lessons: Iterable[Lesson], process: str = "") -> None:
        rows = [(process, _topic_of(one), msgspec.json.encode(one).decode()) for one in lessons]
        with self.database.writing() as db:
            db.executemany("INSERT INTO lessons (process, topic, lesson) VALUES (?, ?, ?)", rows)
            for topic in {topic for _, topic, _ in rows}:
                db.execute(_TRIM_LESSONS, {"topic": topic, "kept": LESSONS_KEPT})

    def recall(self, after: int = 0, not_from: str | None = None) -> tuple[list[Lesson], int]:
        """Returns the lessons past a bookmark, oldest first, and the next bookmark."""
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

    def share(self, entries: Iterable[Entry], dropped: Iterable[int], process: str) -> None:
        """Stores entries of the cache model, with Unix times. Expired ones go, then the oldest."""
        with self.database.writing() as db:
            db.executemany("DELETE FROM shadow WHERE key = ?", [(id_,) for id_ in dropped])
            db.executemany(_SHARE, [_shadow_row(db, entry, process) for entry in entries])
            db.execute("DELETE FROM shadow WHERE expires < ?", (time.time(),))
            db.execute(_TRIM_SHADOW, (MOST_SHADOW_ROWS,))

    def shared(self, after: int, not_from: str) -> tuple[list[Entry], int]:
        """Returns the entries past a bookmark, and the next bookmark."""
        query = """SELECT id, iif(process = ? OR expires < ?, NULL, entry) FROM shadow
            WHERE id > ? ORDER BY id"""
        with self.database.reading() as db:
            rows = db.execute(query, (not_from, time.time(), after)).fetchall()
        entries = []
        for _, packed in rows:
            with suppress(msgspec.DecodeError):
                entries += [_ENTRIES.decode(packed)] if packed else []
        return entries, rows[-1][0] if rows else after

    def check_writable(self) -> None:
        """Writes a page, since a full disk still grants the lock."""
        with self.database.writing() as db:
            db.execute("INSERT INTO budgets VALUES ('check', 0)")
            db.execute("DELETE FROM budgets WHERE scope = 'check'")


def _shadow_row(db: sqlite3.Connection, news: Entry, process: str) -> tuple[int, str, float, bytes]:
    """If another process knew more of the entry, the row is nobody's, so that all will read it."""
    entry = news
    if row := db.execute(_SHARED_BY_OTHERS, (news.id, process)).fetchone():
        with suppress(msgspec.DecodeError):
            entry = _ENTRIES.decode(row[0]).merged(news)
    writer = process if entry == news else ""
    return entry.id, writer, entry.at + entry.kept_s, msgspec.msgpack.encode(entry)


def at_worst(probe: Row) -> Row:
    """Returns an unsent probe's row at a miss's cost: a hit's `cost` plus its `extra`."""
    return probe._replace(cost=(probe.cost or 0) + probe.extra)


def _topic_of(lesson: Lesson) -> str:
    return " ".join((str(lesson.__struct_config__.tag), *getattr(lesson, "cache", ())))


def _scopes_of(probe: Row) -> tuple[str, str]:
    return session_scope(probe.session), day_scope(probe.day, probe.payer)


def _charge(db: sqlite3.Connection, probe: Row, sign: int = 1) -> None:
    add_to_totals(db, [probe], sign)
    for scope in _scopes_of(probe):
        db.execute(_ADD_TO_BUDGET, {"scope": scope, "amount": sign * (probe.cost or 0)})


def _adding_to(table: str, *columns: str) -> str:
    names = (*columns, *Sums._fields)
    added = ",".join(f"{name} = {name} + excluded.{name}" for name in Sums._fields)
    places = ",".join("?" * len(names))
    insert = f"INSERT INTO {table} ({','.join(names)}) VALUES ({places})"
    return f"{insert} ON CONFLICT DO UPDATE SET {added}"


_ADD_TO_TOTALS = _adding_to("totals", "day", "agent", "model", "notional", "cause", "project")
_ADD_TO_LABELS = _adding_to("label_totals", "day", "notional", *LABELS)
_ADD_TO_DAYS = _adding_to("session_days", "session", "day")
_ADD_TO_SESSIONS = (
    _adding_to(
        "sessions", "session", "agent", "model", "notional", "project", "first_day", "first_at",
        "last_at",
    )
    + """,
        agent = iif(agent = '', excluded.agent, agent),
        model = iif(? OR model = '', excluded.model, model),
        notional = max(notional, excluded.notional),
        project = iif(project = '', excluded.project, project),
        first_day = min(first_day, excluded.first_day),
        first_at = min(first_at, excluded.first_at),
        last_at = max(last_at, excluded.last_at)"""
)  # fmt: skip


def add_to_totals(db: sqlite3.Connection, rows: Iterable[Row], sign: int = 1) -> None:
    for row in rows:
        sums = [sign * number for number in sums_of(row)]
        kind = (row.agent, row.model, row.notional)
        db.execute(_ADD_TO_TOTALS, (row.day, *kind, row.cause, row.project, *sums))
        if row.payer or row.payer_name or row.culprit:
            labels = [getattr(row, label) for label in LABELS]
            db.execute(_ADD_TO_LABELS, (row.day, row.notional, *labels, *sums))
        db.execute(_ADD_TO_DAYS, (row.session, row.day, *sums))
        # A session goes by its main conversation's model, not by that of a title or a subagent.
        about = (row.session, *kind, row.project, row.day, row.at, row.at)
        db.execute(_ADD_TO_SESSIONS, (*about, *sums, row.role == Role.MAIN))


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


def stored_lessons() -> list[Lesson]:
    """Returns every lesson. A ledger that does not exist is not created."""
    if not files.ledger_file().exists():
        return []
    with Ledger() as ledger:
        return ledger.recall()[0]
