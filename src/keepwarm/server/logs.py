"""The proxy's log, and the guard that keeps its own faults away from real traffic."""

import json
import logging
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from queue import Full, Queue

from keepwarm.control.faults import FaultCount
from keepwarm.engine.calls import Role
from keepwarm.money import to_usd
from keepwarm.store.rows import Row

log = logging.getLogger("keepwarm")


@contextmanager
def contained(what: str) -> Iterator[None]:
    """Log the fault and go on."""
    try:
        yield
    except Exception as error:
        log_fault(what, error)


def log_fault(what: str, error: BaseException) -> None:
    """Logs where an error was raised. Its message is left out, since it could quote a prompt."""
    places = traceback.extract_tb(error.__traceback__)[-1:]
    where = "".join(f" at {Path(place.filename).name}:{place.lineno}" for place in places)
    log.error("%s failed: %s%s", what, type(error).__name__, where)


class FaultCounter(logging.Handler):
    """Counts what `log_fault` says, which under `run` nobody would otherwise hear."""

    def __init__(self, count: FaultCount) -> None:
        super().__init__(logging.ERROR)
        self._count = count

    def emit(self, record: logging.LogRecord) -> None:
        self._count.internal += 1
        self._count.latest = record.getMessage()


_MOST_WAITING = 10_000
_LOGGED = (
    *("route", "model", "payer", "session", "conversation", "role", "status", "outcome", "cause"),
    *("duration_s", "prompt_tokens", "cached_tokens", "output_tokens"),
)


def log_call(row: Row) -> None:
    fields = {name: getattr(row, name) for name in _LOGGED}
    fields["cost_usd"] = None if row.cost is None else to_usd(row.cost)
    fields["saved_usd"] = to_usd(row.saved)
    log.info("probe" if row.role == Role.PROBE else "request", extra={"fields": fields})


@contextmanager
def logging_to_stderr(*, as_json: bool) -> Iterator[None]:
    handler = _Unblocking()
    handler.setFormatter(_Json() if as_json else logging.Formatter("keepwarm: %(message)s"))
    logging.root.addHandler(handler)
    log.setLevel(logging.INFO if as_json else logging.WARNING)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.finish()


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | getattr(record, "fields", {}))


class _Unblocking(logging.Handler):
    """A full pipe must hold up neither real traffic nor the exit, so lines are dropped instead."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: Queue[str] = Queue(_MOST_WAITING)
        self._writer = threading.Thread(target=self._write, name="keepwarm-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            self._lines.put_nowait(self.format(record) + "\n")

    def finish(self) -> None:
        with suppress(Full):
            self._lines.put("", timeout=1)
        self._writer.join(timeout=1)

    def _write(self) -> None:
        # A stream of its own, since the interpreter's exit waits for the lock of sys.stderr.
        with suppress(OSError), open(sys.stderr.fileno(), "wb", 0, closefd=False) as stream:
            while line := self._lines.get():
                stream.write(line.encode(errors="replace"))
