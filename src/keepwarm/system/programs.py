"""Finds another program, and runs it as if nothing stood between it and the shell."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from keepwarm.errors import KeepwarmError
from keepwarm.system import IS_WINDOWS

_BATCH_FILES = (".bat", ".cmd")
_PROGRAMS = (".com", ".exe", *_BATCH_FILES)
_SHIM = re.compile(r'(?:^@?|("%_prog%"|\bnode) +)"%~?dp0%?\\([^"%]+)" +%\*', re.MULTILINE)
"""The line with which a batch file from npm or pnpm starts its program, directly or with Node."""


def name_of(program: str) -> str:
    """Returns the command that a user would type for it."""
    path = Path(program.lower() if IS_WINDOWS else program)
    return path.stem if IS_WINDOWS and path.suffix in _PROGRAMS else path.name


def exporting(name: str, value: str) -> str:
    """Returns what a user types to set a variable, in PowerShell or in a POSIX shell."""
    return f'$env:{name}="{value}"' if IS_WINDOWS else f"export {name}={value}"


def find(program: str, environment: Mapping[str, str]) -> str | None:
    """Searches PATH alone. On Windows `shutil.which` would first take a file of the project."""
    if not IS_WINDOWS:
        return shutil.which(program, path=environment.get("PATH"))
    folders = os.get_exec_path(environment) if Path(program).name == program else ["."]
    endings = [""] if program.lower().endswith(_PROGRAMS) else _PROGRAMS
    paths = (Path(one.strip('"'), program + end) for one in folders if one for end in endings)
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path)), None)  # noqa: PTH100, PTH113


def startable(command: Sequence[str], environment: Mapping[str, str]) -> Sequence[str] | str:
    """Returns what `Popen` needs for the arguments to arrive intact, or raises `KeepwarmError`.

    Windows gives a batch file's arguments to cmd.exe, which rewrites them and may run parts.
    """
    if not IS_WINDOWS:
        return command
    program, arguments = Path(find(command[0], environment) or command[0]), command[1:]
    if program.suffix.lower() not in _BATCH_FILES:
        return [str(program), *arguments]
    shim = program.read_text("utf-8", errors="replace")
    if (line := _SHIM.search(shim)) and (target := program.parent / line[2]).is_file():
        node = find(str(program.with_name("node.exe")), {}) or find("node.exe", environment)
        if line[1] and node and "node.exe" in shim:
            return [node, os.path.normpath(target), *arguments]
        if target.suffix == ".exe":
            return [os.path.normpath(target), *arguments]
    if re.search(r'["%\r\n]', "".join(arguments)):
        cause = 'which cannot be given an argument with ", % or a line break'
        raise KeepwarmError(f"{program} is a batch file, {cause}; name the program that it starts")
    words = (w if re.fullmatch(r"[\w./:\\-]+", w) else f'"{w}"' for w in arguments)
    shell = os.environ.get("COMSPEC", "cmd.exe")
    return f'"{shell}" /d /v:off /s /c ""{program}" {" ".join(words)}"'


if sys.platform == "win32":

    def run_in_foreground(
        command: Sequence[str], environment: Mapping[str, str], on_start: Callable[[int], object]
    ) -> int:
        """Returns the exit status. The console tells the program itself of Ctrl-C."""
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: None)
        child = subprocess.Popen(startable(command, environment), env=environment, close_fds=False)
        on_start(child.pid)
        return child.wait()

    def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
        exit_like(run_in_foreground(command, environment, lambda _: None))

    def exit_like(returncode: int) -> NoReturn:
        """Windows reports a status without a sign, and Python takes one with."""
        sys.exit(returncode - 2**32 if returncode >= 2**31 else returncode)

else:
    from keepwarm.system.job_control import become as become
    from keepwarm.system.job_control import exit_like as exit_like
    from keepwarm.system.job_control import run_in_foreground as run_in_foreground
