"""Where state lives: the platform's usual folders, or all under `KEEPWARM_HOME`."""

import os
import time
from contextlib import suppress
from pathlib import Path

from keepwarm.system import IS_WINDOWS
from keepwarm.system.folders import own_folder

_OPEN_ELSEWHERE_S = 2


def settings_file() -> Path:
    return own_folder("config") / "settings.toml"


def ledger_file() -> Path:
    return own_folder("data") / "ledger.db"


def state_folder() -> Path:
    """Returns the folder of what may be lost without harm, such as the list of proxies."""
    return own_folder("state")


def hash_key() -> bytes:
    """Returns the user's key for hashes of prompts and accounts. No copy of the ledger holds it."""
    return write_once(state_folder() / "hash-1.key", os.urandom(24).hex())[:64]


def write_once(path: Path, text: str) -> bytes:
    """Returns what the file has. Of two processes that write it at once, one wins."""
    if not path.exists():
        draft = path.with_suffix(f".{os.urandom(4).hex()}")
        write_private(draft, text)
        try:
            with suppress(FileExistsError):
                os.link(draft, path)
        finally:
            draft.unlink()
    return path.read_bytes()


def make_private_folder(folder: Path) -> None:
    for level in (*reversed(folder.parents), folder):
        if not level.is_dir():
            level.mkdir(mode=0o700, exist_ok=True)


def write_private(path: Path, text: str) -> None:
    """Replace a file all at once, readable by its owner alone. A symbolic link stays a link."""
    import tempfile  # Slow to import, and a status line never writes.

    path = path.resolve()
    make_private_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        replace(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)


def replace(draft: Path, path: Path) -> None:
    """Windows refuses while a reader or a virus scanner has either file open, which soon ends."""
    deadline = time.monotonic() + _OPEN_ELSEWHERE_S
    while IS_WINDOWS and time.monotonic() < deadline:
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(0.01)
    draft.replace(path)
