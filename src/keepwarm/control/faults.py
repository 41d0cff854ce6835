"""keepwarm's own faults. They never reach the agent, so they are counted, and outlast the proxy."""

import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from keepwarm.store import files
from keepwarm.text import counted

_VERSION = 1
_KEPT_S = 7 * 86_400


class FaultCount(msgspec.Struct):
    internal: int = 0
    lost_rows: int = 0
    latest: str = ""
    """What failed and where, but never the error's message, which could quote a prompt."""
    pid: int = msgspec.field(default_factory=os.getpid)
    version: int = _VERSION

    def warnings(self) -> list[str]:
        warnings = []
        if self.internal:
            faults = counted(self.internal, "internal fault")
            warnings.append(f"{faults} (the latest: {self.latest}); please report this")
        if self.lost_rows:
            lost = f"at least {counted(self.lost_rows, 'ledger row')}"
            warnings.append(
                f"{lost} could not be written, so reports are incomplete; check the disk for space"
            )
        return warnings

    def save(self, name: str) -> None:
        """Stores the counts. On a full disk it leaves an empty file, which means lost rows."""
        path = _folder() / f"{name}.json"
        try:
            files.write_private(path, msgspec.json.encode(self).decode())
        except OSError:
            with suppress(OSError):
                path.write_bytes(b"")


def past_faults(running: set[int]) -> FaultCount:
    """Returns last week's faults of all proxies but the running ones, and removes older ones."""
    found = []
    for path in _folder().glob("*.json"):
        with suppress(OSError, msgspec.DecodeError):
            at, text = path.stat().st_mtime, path.read_bytes() or b'{"lost_rows": 1, "pid": 0}'
            count = msgspec.json.decode(text, type=FaultCount)
            if at < time.time() - _KEPT_S:
                path.unlink()
            elif count.version == _VERSION and count.pid not in running:
                found.append((at, count))
    total = FaultCount()
    for _, count in sorted(found, key=lambda pair: pair[0]):
        total.internal += count.internal
        total.lost_rows += count.lost_rows
        total.latest = count.latest or total.latest
    return total


def _folder() -> Path:
    return files.state_folder() / "faults"
