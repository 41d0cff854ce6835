"""The user's shells: our block in their start-up files, and what they make of a typed command."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from keepwarm.agents.configuration import ask
from keepwarm.agents.problem import Problem
from keepwarm.errors import KeepwarmError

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
    block = os.fsencode(f"\n{_OPENING}\n{line}\n{_CLOSING}\n")
    return content if is_last and os.fsencode(line) in content else rest + block


def without_block(content: bytes) -> bytes:
    if not (block := _BLOCK.search(content)):
        return content
    before, after = content[: block.start()], content[block.end() :]
    if before and after and not before.endswith(b"\n"):
        after = block["newline"] + after  # The user's lines on either side must not become one.
    return before + after


def way_past(wrapper: Path, environment: Mapping[str, str]) -> Problem | None:
    """Returns how a new terminal or a login gets round a wrapper that is installed, if one does."""
    agent, shell = wrapper.name, environment.get("SHELL", "")
    if not wrapper.exists() or (name := Path(shell).name) not in _SHOW_DEFINITION:
        return None
    questions = [_SHOW_DEFINITION[name].format(agent), "/usr/bin/env printenv PATH"]
    # On macOS every terminal is a login.
    for kind in ("login",) if sys.platform == "darwin" else ("new", "login"):
        flags = ["-l", "-i", "-c"] if kind == "login" else ["-i", "-c"]
        if not (answers := _answers([shell, *flags], questions, environment)):
            continue
        where, (definition, path) = f"in a {kind} {name}, `{agent}`", answers
        if definition and not _calls_by_name(definition, agent):
            if str(wrapper) not in definition:
                remedy = f"remove that, or make it call plain `{agent}`"
                return Problem(f"{where} is an alias or a function, past the wrapper", remedy)
        elif not ((program := shutil.which(agent, path=path)) and wrapper.samefile(program)):
            return Problem(
                f"{where} is {program or 'not found'}, past the wrapper",
                f"`keepwarm install {agent}` moves its line to the end of the start-up files; "
                f"if that does not help, put {wrapper.parent} first on PATH",
            )
    return None


def _calls_by_name(definition: str, command: str) -> bool:
    heading, _, body = definition.partition("\n")
    return bool(re.search(rf"(?<![\w/.@-]){command}(?![\w/.-])", body or heading.partition("=")[2]))


def _answers(shell: list[str], questions: list[str], environment: Mapping[str, str]) -> list[str]:
    """What each command printed, amid whatever the start-up files do. Empty if they never ran."""
    script = "".join(f"echo {_MARK}; {question}; " for question in questions) + f"echo {_MARK}"
    with suppress(OSError, KeepwarmError):
        printed, _ = ask([*shell, script], environment, patience_s=_PATIENCE_S)
        if len(answers := printed.split(f"{_MARK}\n")[1:-1]) == len(questions):
            return [answer.strip() for answer in answers]
    return []


def _has_shell(name: str) -> bool:
    return bool(shutil.which(name)) or Path(os.environ.get("SHELL", "")).name == name
