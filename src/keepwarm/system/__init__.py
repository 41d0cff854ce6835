"""What differs between operating systems. A status line imports this, so it loads little."""

import os
import select
import socket
import sys
import time
from contextlib import suppress
from typing import Any

IS_WINDOWS = sys.platform == "win32"

_LAST_ERRNO = 42
_CREATE_NO_WINDOW = 0x0800_0000
DETACHED: dict[str, Any] = (
    {"creationflags": _CREATE_NO_WINDOW} if IS_WINDOWS else {"start_new_session": True}
)
"""Options of `Popen` that put a process out of reach of the terminal's keys and of its closing."""


def is_alive(pid: int) -> bool:
    """Whether a process runs. One that has ended does not, even if nobody has waited for it."""
    import psutil  # Slow to import, and a status line seldom needs it.

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False


def start_of(pid: int) -> float | None:
    """Returns when a process started, which tells it from any other with that id."""
    import psutil

    try:
        return psutil.Process(pid).create_time()
    except psutil.Error:
        return None


def parent_pid() -> int:
    if not IS_WINDOWS:
        return os.getppid()
    import psutil  # Python's own call is one that Wine lacks.

    return psutil.Process().ppid()


def child_with(listener: socket.socket) -> dict[str, Any]:
    """Returns the options of `Popen` for a child to which `lend` will give this socket."""
    return DETACHED if IS_WINDOWS else {"pass_fds": [listener.fileno()]}


def lend(listener: socket.socket, pid: int) -> str:
    """Returns the word with which that child can `borrow` the socket."""
    if sys.platform == "win32":
        return listener.share(pid).hex()
    return str(listener.fileno())


def borrow(word: str) -> socket.socket:
    if sys.platform == "win32":
        return socket.fromshare(bytes.fromhex(word))
    return socket.socket(fileno=int(word))


def has_input(within_s: float) -> bool:
    """Waits until standard input can be read, or has ended, and returns whether it came to that."""
    if sys.platform == "win32":
        from _winapi import PeekNamedPipe
        from msvcrt import get_osfhandle

        deadline = time.monotonic() + within_s
        with suppress(OSError):  # It is a file, or a pipe that has closed.
            while not PeekNamedPipe(get_osfhandle(0))[0]:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.005)
        return True
    return bool(select.select([0], [], [], within_s)[0])


def error_words(error: OSError) -> str:
    """Returns the system's words for a socket's error. Windows has numbers of its own."""
    number = getattr(error, "winerror", None) or error.errno or 0
    if sys.platform == "win32" and not 0 <= number <= _LAST_ERRNO:
        from ctypes import FormatError

        return FormatError(number).rstrip(".")
    return os.strerror(number)


def write_utf8() -> None:
    """Windows would write to a pipe or a file in a code page that has few characters."""
    for stream in (sys.stdout, sys.stderr):
        if IS_WINDOWS and hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
