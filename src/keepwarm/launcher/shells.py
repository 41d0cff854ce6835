"""The user's shells: our block in their start-up files, and what they make of a typed command."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_OPENING = "# >>> keepwarm: added by `keepwarm install`, removed by `keepwarm uninstall` >>>"
_CLOSING = "# <<< keepwarm <<<"
# The line break before the block is ours too. Between the marks is one line, and never any more.
_BLOCK = re.compile(
    rf"""(?: \A | \n | \r\n (?= .*\r\n) )
        {re.escape(_OPENING)} (?P<newline>\r?\n) .*\n {re.escape(_CLOSING)} (?: \r?\n | \Z )
    """.encode(),
    re.VERBOSE,
)
_SHOW_DEFINITION = {
    "bash": "alias {0} || typeset -f {0}",
    "zsh": "alias {0} || typeset -f {0}",
    "fish": "functions --no-details {0}",
}
_MARK = "--keepwarm--"
_PATIENCE_S = 10


class Meaning(NamedTuple):
    """What a typed command starts, in one kind of shell."""

    shell: str
    program: str | None
    """None if an alias or a function starts something that is not looked up by this name."""
    definition: str


def start_up_files(folder: Path) -> dict[Path, str]:
    """Returns each shell's start-up files, with the line that puts a folder first on PATH."""
    home, quoted, lines = Path.home(), shlex.quote(str(folder)), {}
    line = f'case "$PATH" in {quoted}:*) ;; *) export PATH={quoted}:"$PATH" ;; esac'
    if _has_shell("bash"):
        lines[home / ".bashrc"] = line
        # A login shell reads the first of these, which often adds to PATH after reading .bashrc.
        logins = (home / ".bash_profile", home / ".bash_login")
        lines[next(filter(Path.exists, logins), home / ".profile")] = line
    if _has_shell("zsh"):
        # It is usually set in .zshenv, and often not exported.
        told = _answers(["zsh", "-c"], ['printf %s "$ZDOTDIR"'], os.environ)
        zdotdir = told[0] if told else os.environ.get("ZDOTDIR")
        lines[Path(zdotdir or home, ".zshrc").absolute()] = line
    if _has_shell("fish"):
        # Not in conf.d, which is read before the user's own additions to PATH.
        config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config").absolute()
        escaped = str(folder).replace("\\", "\\\\").replace("'", "\\'")
        lines[config / "fish" / "config.fish"] = f"set --global --export PATH '{escaped}' $PATH"
    return lines


def with_block(content: bytes, line: str) -> bytes:
    """Returns the file with our block last, since a later line could put a folder before ours."""
    rest = without_block(content)
    if os.fsencode(line) in rest:
        return content  # The user has placed the line themselves.
    is_last = (found := _BLOCK.search(content)) and not content[found.end() :].strip()
    return content if is_last and os.fsencode(line) in content else rest + _block(line)


def without_block(content: bytes) -> bytes:
    if not (block := _BLOCK.search(content)):
        return content
    before, after = content[: block.start()], content[block.end() :]
    if before and after and not before.endswith(b"\n"):
        after = block["newline"] + after  # The user's lines on either side must not become one.
    return before + after


def meanings(command: str, environment: Mapping[str, str]) -> Iterator[Meaning]:
    """Yields what a command means in a new terminal and after a login, without running it."""
    shell = environment.get("SHELL", "")
    name = Path(shell).name
    if name not in _SHOW_DEFINITION:
        return
    kinds = {f"a login {name}": [shell, "-l", "-i", "-c"]}
    if sys.platform != "darwin":  # Where every terminal is a login.
        kinds = {f"a new {name}": [shell, "-i", "-c"]} | kinds
    questions = [_SHOW_DEFINITION[name].format(command), "/usr/bin/env printenv PATH"]
    for kind, start in kinds.items():
        if answers := _answers(start, questions, environment):
            definition, path = (answer.strip() for answer in answers)
            by_name = not definition or _calls_by_name(definition, command)
            yield Meaning(kind, shutil.which(command, path=path) if by_name else None, definition)


def _calls_by_name(definition: str, command: str) -> bool:
    heading, _, body = definition.partition("\n")
    return bool(re.search(rf"(?<![\w/.@-]){command}(?![\w/.-])", body or heading.partition("=")[2]))


def _answers(shell: list[str], questions: list[str], environment: Mapping[str, str]) -> list[str]:
    """What each command printed, amid whatever the start-up files do. Empty if they never ran."""
    script = "".join(f"echo {_MARK}; {question}; " for question in questions) + f"echo {_MARK}"
    # A file, since a start-up file may leave a daemon behind that would hold a pipe open.
    with suppress(OSError), tempfile.TemporaryFile() as output:
        started = subprocess.Popen(
            [*shell, script],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # An interactive shell would take the terminal.
        )
        try:
            started.wait(_PATIENCE_S)
        except subprocess.TimeoutExpired:
            if sys.platform != "win32":
                os.killpg(started.pid, signal.SIGKILL)
            started.wait()
        output.seek(0)
        if len(answers := os.fsdecode(output.read()).split(f"{_MARK}\n")[1:-1]) == len(questions):
            return answers
    return []


def _block(line: str) -> bytes:
    return os.fsencode(f"\n{_OPENING}\n{line}\n{_CLOSING}\n")


def _has_shell(name: str) -> bool:
    return bool(shutil.which(name)) or Path(os.environ.get("SHELL", "")).name == name
