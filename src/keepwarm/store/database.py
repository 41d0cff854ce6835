"""Opening the ledger's SQLite file, which several processes share."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepwarm.errors import KeepwarmError
from keepwarm.store.files import make_private_folder
from keepwarm.store.schema import APPLICATION_ID, MIGRATIONS
from keepwarm.system.folders import is_on_a_network

LOCK_WAIT_S = 2.0
_OLDEST_SQLITE = (3, 35)


def sqlite_fault() -> str:
    """Returns why this Python's SQLite cannot keep a ledger, or nothing if it can."""
    if sqlite3.sqlite_version_info >= _OLDEST_SQLITE:
        return ""
    needed = ".".join(map(str, _OLDEST_SQLITE))
    remedy = "install keepwarm with a newer Python, such as one from uv"
    return f"SQLite {sqlite3.sqlite_version} is older than the {needed} that is needed; {remedy}"


class LedgerError(KeepwarmError):
    """The ledger is locked, full, damaged or too new. It is left exactly as it is."""

    def __init__(self, path: Path, fault: object) -> None:
        super().__init__(f"the ledger {path} cannot be used: {fault}")
        self.is_locked = getattr(fault, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


class Database:
    def __init__(self, path: Path, lock_wait_s: float | None = None) -> None:
        self.path, lock_wait_s = path, lock_wait_s or LOCK_WAIT_S
        if fault := sqlite_fault():
            raise LedgerError(path, fault)
        with self.explained():
            make_private_folder(path.parent)
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(path, timeout=lock_wait_s, isolation_level=None)
            self._opened = path.stat()
        try:
            self._migrate()
        except LedgerError:
            self.close()
            raise

    def close(self) -> None:
        self._connection.close()

    def is_gone(self) -> bool:
        """Whether the file was deleted or replaced. SQLite would go on writing to it, unseen."""
        try:
            return not os.path.samestat(self._opened, self.path.stat())
        except OSError:
            return True

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise LedgerError(self.path, error) from error

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Gives one consistent view, which holds up no writer."""
        with self.explained(), self._connection:
            self._connection.execute("BEGIN")
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Takes the lock first, so that what is read inside still holds when it is written.

        Inside another `writing`, it is part of that one.
        """
        if self._connection.in_transaction:
            yield self._connection
            return
        with self.explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            self._stated_version()  # A newer keepwarm may have changed the tables meanwhile.
            yield self._connection

    def _migrate(self) -> None:
        with self.reading() as db:
            is_current = self._version(db) >= len(MIGRATIONS)
        self._choose_journal()
        if not is_current:
            with self.writing() as db:
                version = self._version(db)  # Another process may have been quicker.
                for migration in MIGRATIONS[version:]:
                    for statement in migration:
                        db.execute(statement)
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _choose_journal(self) -> None:
        """WAL keeps its index in memory, so two machines that shared a file would damage it.

        A mark beside the ledger tells the file server too, to which the folder looks local.
        """
        mark = self.path.with_suffix(".shared")
        with self.explained():
            if not mark.exists() and is_on_a_network(self.path):
                mark.touch()
            journal, syncing = ("DELETE", "FULL") if mark.exists() else ("WAL", "NORMAL")
            self._connection.execute(f"PRAGMA synchronous = {syncing}")
            try:
                self._connection.execute(f"PRAGMA journal_mode = {journal}")
            except sqlite3.OperationalError as error:
                # This switch does not wait for locks. Whoever holds one is making it too.
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise

    def _version(self, db: sqlite3.Connection) -> int:
        (application_id,) = db.execute("PRAGMA application_id").fetchone()
        is_empty = db.execute("SELECT 1 FROM sqlite_master").fetchone() is None
        # SQLite takes a file of one byte for an empty database, and would write over it.
        if (application_id != APPLICATION_ID and not is_empty) or self.path.stat().st_size == 1:
            raise LedgerError(self.path, "it is another program's file")
        has_format = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'format'").fetchone()
        return 3 if has_format else self._stated_version()  # A file of version 3 says 2.

    def _stated_version(self) -> int:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > len(MIGRATIONS):
            remedy = "upgrade keepwarm, and restart what is running"
            raise LedgerError(self.path, f"a newer keepwarm wrote it; {remedy}")
        return int(version)
