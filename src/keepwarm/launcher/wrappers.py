"""What makes a plain `claude` go through `keepwarm run`.

A small script of the agent's name lies in a folder of ours, and a marked block in each shell's
start-up file puts that folder first on PATH. The agent's own files are never touched, so its
updates cannot undo the wrapper, and the wrapper cannot break them.
"""

import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from keepwarm.errors import KeepwarmError
from keepwarm.store import files

WRAPPED_AGENTS = ("claude", "codex", "kimi", "opencode")

_TEMPLATE = Path(__file__).with_name("wrapper.sh")
_RECORD = ".keepwarm-wrappers.json"
_OPENING = "# >>> keepwarm: added by `keepwarm install`, removed by `keepwarm uninstall` >>>"
_CLOSING = "# <<< keepwarm <<<"
# The line break before the block is ours too. Between the marks is one line, and never any more.
_BLOCK = re.compile(
    rf"""(?: \A | \n | \r\n (?= .*\r\n) )
        {re.escape(_OPENING)} (?P<newline>\r?\n) .*\n {re.escape(_CLOSING)} (?: \r?\n | \Z )
    """.encode(),
    re.VERBOSE,
)


@dataclass
class Changes:
    """What an installation or its removal did, in words for the user."""

    done: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class _Footprint(msgspec.Struct):
    """What `uninstall` has to undo, wherever the shells' variables point by then."""

    version: int = 1
    edited: list[str] = []
    made: list[str] = []
    """Files and folders, each after its parent."""

    def note_missing(self, path: Path) -> None:
        self.made += [str(p) for p in (*reversed(path.parents), path) if not os.path.lexists(p)]


def wrapper_file(agent: str) -> Path:
    return _folder() / agent


def without_wrappers(environment: Mapping[str, str]) -> dict[str, str]:
    """The same variables, with a PATH that leads to the agents themselves."""
    folders = environment.get("PATH", "").split(os.pathsep)
    kept = [folder for folder in folders if not os.access(Path(folder, _RECORD), os.F_OK)]
    return dict(environment) | ({} if kept == folders else {"PATH": os.pathsep.join(kept)})


def find_agent(agent: str) -> str | None:
    return shutil.which(agent, path=without_wrappers(os.environ).get("PATH"))


def is_in_effect(agent: str) -> bool:
    """Whether the shell that started us would take the wrapper."""
    return shutil.which(agent) == str(wrapper_file(agent))


def install(agent: str) -> Changes:
    if any(character in str(_folder()) for character in f"{os.pathsep}\n"):
        raise KeepwarmError(f"{_folder()} cannot be on PATH; set KEEPWARM_HOME to a plainer name")
    changes, footprint, wrapper = Changes(), _read_footprint(), wrapper_file(agent)
    start_up_files = dict(_start_up_files())
    for path in (_folder(), *start_up_files):
        footprint.note_missing(path)
    footprint.made = list(dict.fromkeys(footprint.made))
    footprint.edited = list(dict.fromkeys([*footprint.edited, *map(str, start_up_files)]))
    files.write_private(_folder() / _RECORD, msgspec.json.encode(footprint).decode())

    script = _script(agent)
    if _read(wrapper) != script.encode() or not os.access(wrapper, os.X_OK):
        files.write_private(wrapper, script)
        wrapper.chmod(0o700)
        changes.done.append(f"Wrote {wrapper}")
    for path, line in start_up_files.items():
        try:
            if _add_block(path, line):
                changes.done.append(f"Put its folder on PATH in {path}")
        except OSError as error:
            changes.warnings.append(f"{path} cannot be edited ({error.strerror}); add: {line}")
    changes.warnings += shortcuts_past(agent)
    return changes


def uninstall(agent: str) -> Changes:
    """The shells' files are put back when the last wrapper goes."""
    changes, wrapper = Changes(), wrapper_file(agent)
    if wrapper.exists():
        wrapper.unlink()
        changes.done.append(f"Removed {wrapper}")
    if any(wrapper_file(other).exists() for other in WRAPPED_AGENTS):
        return changes

    footprint = _read_footprint()
    for path in dict.fromkeys([*map(Path, footprint.edited), *dict(_start_up_files())]):
        try:
            if _remove_block(path):
                changes.done.append(f"Took keepwarm's lines out of {path}")
        except OSError as error:
            why = f"{path} cannot be edited ({error.strerror})"
            changes.warnings.append(f"{why}; keepwarm's lines in it do no harm")
    (_folder() / _RECORD).unlink(missing_ok=True)
    for path in map(Path, reversed(footprint.made)):
        with suppress(OSError):  # What has gained content of the user's stays.
            if path.is_dir():
                path.rmdir()
            elif not path.read_bytes():
                path.unlink()
    return changes


def shortcuts_past(agent: str) -> list[str]:
    """An alias is tried before PATH, and Claude Code's own installer has been known to add one."""
    alias = re.compile(rf"""^\s*alias\s+{agent}[= ]["']?[^\s"']*/""".encode(), re.MULTILINE)
    warnings = []
    for path, _ in _start_up_files():
        with suppress(OSError):
            if alias.search(path.read_bytes()):
                warnings.append(
                    f"an alias in {path} starts {agent} by its full path, past the wrapper; "
                    "put that folder on PATH instead"
                )
    return warnings


def _folder() -> Path:
    return files.ledger_file().with_name("bin")


def _script(agent: str) -> str:
    near_us = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    blanks = {
        "@AGENT@": agent,
        "@RECORD@": _RECORD,
        "@KEEPWARM@": shlex.quote(shutil.which("keepwarm", path=near_us) or "keepwarm"),
    }
    return re.sub("|".join(blanks), lambda blank: blanks[blank[0]], _TEMPLATE.read_text())


def _start_up_files() -> Iterator[tuple[Path, str]]:
    """The files of each shell on this machine, with the line that goes into them."""
    home, folder = Path.home(), str(_folder())
    quoted = shlex.quote(folder)
    line = f'case "$PATH" in {quoted}:*) ;; *) export PATH={quoted}:"$PATH" ;; esac'
    if _has_shell("bash"):
        yield home / ".bashrc", line
        # A login shell reads the first of these, which often adds to PATH after reading .bashrc.
        logins = (home / ".bash_profile", home / ".bash_login")
        yield next(filter(Path.exists, logins), home / ".profile"), line
    if _has_shell("zsh"):
        yield Path(os.environ.get("ZDOTDIR") or home, ".zshrc").absolute(), line
    if _has_shell("fish"):
        # Not in conf.d, which is read before the user's own additions to PATH.
        config = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config").absolute()
        escaped = folder.replace("\\", "\\\\").replace("'", "\\'")
        yield config / "fish" / "config.fish", f"set --global --export PATH '{escaped}' $PATH"


def _has_shell(name: str) -> bool:
    return bool(shutil.which(name)) or Path(os.environ.get("SHELL", "")).name == name


def _add_block(path: Path, line: str) -> bool:
    """Whether the file changed. It is edited in place, so its links, owner and mode stay."""
    if os.fsencode(line) in _read(path):
        return False
    _remove_block(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(os.fsencode(f"\n{_OPENING}\n{line}\n{_CLOSING}\n"))
    return True


def _remove_block(path: Path) -> bool:
    content = _read(path)
    if not (block := _BLOCK.search(content)):
        return False
    before, after = content[: block.start()], content[block.end() :]
    if before and after and not before.endswith(b"\n"):
        after = block["newline"] + after  # The user's lines on either side must not become one.
    with path.open("r+b") as file:
        file.seek(len(before))
        file.write(after)
        file.truncate()
    return True


def _read_footprint() -> _Footprint:
    try:
        return msgspec.json.decode(_read(_folder() / _RECORD), type=_Footprint)
    except msgspec.DecodeError:
        return _Footprint()  # The blocks can still be found, in the usual places.


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
