"""The record of the user's latest word on each setting and session, which every proxy follows.

An order is an empty file named NUMBER.WORD.SUBJECT, so giving one takes no lock and no room on the
disk. Later orders have higher numbers, whatever the clock does.
"""

from contextlib import suppress
from pathlib import Path
from typing import Literal

from keepwarm.engine.settings import Order, subject_of
from keepwarm.errors import KeepwarmError
from keepwarm.store import files


def setting(key: str) -> str:
    return subject_of(f"setting {key}")


ENABLED = setting("enabled")


def give(subject: str, word: Literal["on", "off", "stored"]) -> None:
    """Records an order. `stored` says that the settings file now has the user's choice."""
    try:
        files.make_private_folder(_folder())
        number = 1 + max((order.number for order in latest().values()), default=0)
        earlier = list(_folder().glob(f"*.{subject}"))
        (_folder() / f"{number}.{word}.{subject}").touch(0o600)
    except OSError as error:
        raise KeepwarmError(f"running proxies cannot be told: {error}") from None
    for file in earlier:
        with suppress(OSError):
            file.unlink()


def latest() -> dict[str, Order]:
    """Returns the last order on each subject. Of two that were given at once, `off` counts."""
    state, found = files.state_folder(), []
    with suppress(FileNotFoundError):
        for file in _folder().iterdir():
            with suppress(ValueError):  # A file manager may leave files of its own.
                number, word, subject = file.name.split(".")
                found.append((Order(int(number), word == "off", word == "on"), subject))
    # Version 0.2 stored these two kinds of `off` apart.
    found += [(Order(0, True), file.name) for file in state.glob("sessions-off-1/*")]
    if (state / "off").exists():
        found.append((Order(0, True), ENABLED))
    return {subject: order for order, subject in sorted(found)}


def _folder() -> Path:
    return files.state_folder() / "orders"
