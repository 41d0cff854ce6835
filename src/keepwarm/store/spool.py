"""Rows that a proxy could not write wait in files beside the ledger, for whoever opens it next."""

import json
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from keepwarm.store import files
from keepwarm.store.database import Database, LedgerError
from keepwarm.store.rows import Row

if TYPE_CHECKING:
    from keepwarm.store.ledger import Ledger

_VERSION = 2
_UNREADABLE = (OSError, ValueError, LookupError, TypeError)


class Settlement(NamedTuple):
    row_id: int
    reserved: Row
    settled: Row | None
    """None for a probe that never left."""


def spool(ledger: Path, rows: Iterable[Row], settlements: Iterable[Settlement]) -> None:
    """Raises `OSError` if there is no room for them either."""
    content = {
        "version": _VERSION,
        "rows": [row._asdict() for row in rows],
        "settlements": [
            [row_id, reserved._asdict(), settled and settled._asdict()]
            for row_id, reserved, settled in settlements
        ],
    }
    name = f"{time.time_ns()}-{secrets.token_hex(4)}.json"
    files.write_private(_folder(ledger) / name, json.dumps(content))


@contextmanager
def whole_ledger(path: Path) -> Iterator[Database]:
    """Opens the ledger for a reader, with the rows that wait if it can take them."""
    with closing(Database(path)) as database:
        if _spooled(path):
            from keepwarm.store.ledger import Ledger  # Slow to import, and seldom needed.

            with suppress(LedgerError):
                adopt_spooled(Ledger(database))
        yield database


def has_rows(ledger: Path) -> bool:
    """Whether there is anything to read. If not, a reader need not create the file."""
    return ledger.exists() or bool(_spooled(ledger))


def count_spooled() -> int:
    waiting = 0
    for file in _spooled(files.ledger_file()):
        with suppress(*_UNREADABLE):
            waiting += sum(len(part) for part in _read(file))
    return waiting


def adopt_spooled(ledger: "Ledger") -> None:
    """Puts each spooled file in the ledger once, whoever else does so and wherever this stops.

    A receipt is committed with its rows, and is taken back only when the file has gone.
    """
    for file in _spooled(ledger.database.path):
        with suppress(*_UNREADABLE):
            _write_once(ledger, file)
            file.unlink(missing_ok=True)
            with ledger.database.writing() as db:
                db.execute("DELETE FROM budgets WHERE scope = ?", (_receipt(file),))


def _write_once(ledger: "Ledger", file: Path) -> None:
    with ledger.database.writing() as db:
        try:
            rows, settlements = _read(file)
        except OSError as error:  # As it is, it would count as a fault of the ledger.
            raise LookupError(file) from error
        if db.execute("INSERT OR IGNORE INTO budgets VALUES (?, 0)", (_receipt(file),)).rowcount:
            ledger.record(rows)
            for settlement in settlements:
                ledger.settle(*settlement)


def _receipt(file: Path) -> str:
    return f"spooled {file.stem}"


def _read(file: Path) -> tuple[list[Row], list[Settlement]]:
    content = json.loads(file.read_bytes())
    if content["version"] > _VERSION:
        raise ValueError("it is left for the keepwarm that wrote it")
    settlements = [
        Settlement(row_id, Row(**reserved), settled and Row(**settled))
        for row_id, reserved, settled in content["settlements"]
    ]
    return [Row(**row) for row in content["rows"]], settlements


def _spooled(ledger: Path) -> list[Path]:
    return sorted(_folder(ledger).glob("*.json"))


def _folder(ledger: Path) -> Path:
    return ledger.with_name("unwritten")
