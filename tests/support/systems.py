"""What tests do differently on Windows, and what they cannot do there."""

import ctypes
import os
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

IS_WINDOWS = sys.platform == "win32"
KEEPWARM = Path(sysconfig.get_path("scripts"), "keepwarm.exe" if IS_WINDOWS else "keepwarm")
_NEEDED = ("SYSTEMROOT", "COMSPEC", "TEMP", "WINEPREFIX") if IS_WINDOWS else ()
NOON = f"GMT{time.gmtime().tm_hour - 12}"
"""The time zone in which the tests begin at about noon."""
BASICS = {"TZ": NOON} | {name: os.environ[name] for name in _NEEDED if name in os.environ}
"""That, and what a Windows program needs to open a socket or a temporary file."""
HOME = "USERPROFILE" if IS_WINDOWS else "HOME"


def windows_lacks(what):
    return pytest.mark.skipif(IS_WINDOWS, reason=f"Windows lacks {what}")


def only_linux_has(what):
    return pytest.mark.skipif(sys.platform != "linux", reason=f"only Linux has {what}")


def add_program(path, source):
    """Makes a command of this Python source, and returns its file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    script = path.with_name(f".{path.name}.py")
    script.write_text(f"import os, sys\n{source}\n", "utf-8")
    if IS_WINDOWS:
        path = path.with_suffix(".cmd")
        path.write_text(f'@"{sys._base_executable}" -IS "{script}" %*\n')
    else:
        path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{script}" "$@"\n')
        path.chmod(0o755)
    return path


@contextmanager
def in_time_zone(name):
    take_up = ctypes.CDLL("ucrtbase")._tzset if IS_WINDOWS else time.tzset
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", name)
            take_up()
            yield
    finally:
        take_up()


def limiting_files_to(room):
    """Returns options of `Popen` with which a write fails past this size, as on a full disk."""
    import resource

    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}


OWN_TERMINAL = (
    {"creationflags": subprocess.CREATE_NO_WINDOW}
    if IS_WINDOWS
    # A suite that runs in the background inherits the signal as ignored.
    else {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
)
"""Options of `Popen` for a process that can be given `press_ctrl_c`."""

_CTRL_C = """
import ctypes, sys, time
console = ctypes.windll.kernel32
console.FreeConsole()
assert console.AttachConsole(int(sys.argv[1]))
console.SetConsoleCtrlHandler(None, True)
assert console.GenerateConsoleCtrlEvent(0, 0)
"""


def press_ctrl_c(process):
    """Tells every process of that terminal, as the key does."""
    if IS_WINDOWS:
        subprocess.run([sys._base_executable, "-c", _CTRL_C, str(process.pid)], check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)
