"""What makes a plain `codex` go through `keepwarm run`.

A small script of the agent's name lies in a folder of ours, and a marked block in each shell's
start-up file puts that folder first on PATH. The agent's own files are never touched, so its
updates cannot undo the wrapper, and the wrapper cannot break them.
"""

import errno
import os
import re
import shlex
import shutil
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from keepwarm.errors import KeepwarmError
from keepwarm.launcher import shells
from keepwarm.store import files
from keepwarm.system import IS_WINDOWS
from keepwarm.system.programs import find

WRAPPED_AGENTS = ("codex", "kimi", "opencode")

_TEMPLATE = Path(__file__).with_name("wrapper.sh")
_RECORD = ".keepwarm-wrappers.json"
_NOT_OURS_TO_EDIT = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR)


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


def wrapper_file(agent: str) -> Path:
    return _folder() / agent


def without_wrappers(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the same variables, with a PATH that leads to the agents themselves."""
    folders = environment.get("PATH", "").split(os.pathsep)
    kept = [folder for folder in folders if not os.access(Path(folder, _RECORD), os.F_OK)]
    return dict(environment) | ({} if kept == folders else {"PATH": os.pathsep.join(kept)})


def find_agent(agent: str) -> str | None:
    return find(agent, without_wrappers(os.environ))


def is_in_effect(agent: str) -> bool:
    """Whether the shell that started us would take the wrapper."""
    return shutil.which(agent) == str(wrapper_file(agent))


def install(agent: str) -> Changes:
    """Installs all or nothing. Only a start-up file that may not be edited is left to the user."""
    if IS_WINDOWS:
        remedy = f"start it with `keepwarm run -- {agent}`"
        raise KeepwarmError(f"{agent} needs a shell wrapper, and Windows has none; {remedy}")
    if any(character in str(_folder()) for character in f"{os.pathsep}\n"):
        raise KeepwarmError(f"{_folder()} cannot be on PATH; set KEEPWARM_HOME to a plainer name")
    start_up_files = shells.start_up_files(_folder())
    paths = [_folder() / _RECORD, wrapper_file(agent), *start_up_files]
    before = {}
    for path in paths:
        with suppress(OSError):
            before[path] = _read(path)
    levels = (level for path in paths for level in (*reversed(path.parents), path))
    missing = [str(level) for level in dict.fromkeys(levels) if not os.path.lexists(level)]
    try:
        made = [name for name in missing if Path(name).parent != _folder()]
        _note_footprint(list(map(str, start_up_files)), made)
        changes = _install(agent, start_up_files)
    except OSError as error:
        for path, content in before.items():
            with suppress(OSError):
                _edit(path, content)
        _remove_if_empty(missing)
        raise KeepwarmError(f"nothing was installed or changed: {error}") from error
    if problem := shells.way_past(wrapper_file(agent), os.environ):
        changes.warnings.append(str(problem))
    return changes


def _install(agent: str, start_up_files: dict[Path, str]) -> Changes:
    changes, wrapper, script = Changes(), wrapper_file(agent), _script(agent)
    if _read(wrapper) != script.encode() or not os.access(wrapper, os.X_OK):
        files.write_private(wrapper, script)
        wrapper.chmod(0o700)
        changes.done.append(f"Wrote {wrapper}")
    for path, line in start_up_files.items():
        try:
            if _edit(path, shells.with_block(_read(path), line)):
                changes.done.append(f"Put its folder on PATH in {path}")
        except OSError as error:
            if error.errno not in _NOT_OURS_TO_EDIT:
                raise
            changes.warnings.append(f"{path} cannot be edited ({error.strerror}); add: {line}")
    return changes


def uninstall(agent: str) -> Changes:
    """Removes a wrapper, and puts the shells' files back when the last one goes."""
    changes, wrapper = Changes(), wrapper_file(agent)
    if wrapper.exists():
        wrapper.unlink()
        changes.done.append(f"Removed {wrapper}")
    if any(wrapper_file(other).exists() for other in (*WRAPPED_AGENTS, "claude")):
        return changes

    footprint = _read_footprint()
    for path in dict.fromkeys([*map(Path, footprint.edited), *shells.start_up_files(_folder())]):
        try:
            if _edit(path, shells.without_block(_read(path))):
                changes.done.append(f"Took keepwarm's lines out of {path}")
        except OSError as error:
            why = f"{path} cannot be edited ({error.strerror})"
            changes.warnings.append(f"{why}; keepwarm's lines in it do no harm")
    (_folder() / _RECORD).unlink(missing_ok=True)
    _remove_if_empty(footprint.made)
    return changes


def _remove_if_empty(made: list[str]) -> None:
    for path in map(Path, reversed(made)):
        with suppress(OSError):  # What has gained content of the user's stays.
            if path.is_dir():
                path.rmdir()
            elif not path.read_bytes():
                path.unlink()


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


def _edit(path: Path, content: bytes) -> bool:
    """Writes in place, so links, owner and mode stay, and returns whether the file changed."""
    if content == (before := _read(path)):
        return False
    files.make_private_folder(path.resolve().parent)
    try:
        with path.open("ab") as file:  # It grows first, so that a full disk changes none of it.
            file.write(content[len(before) :])
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        with suppress(OSError):
            os.truncate(path, len(before))
        raise
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
    return True


def _note_footprint(edited: list[str], made: list[str]) -> None:
    old = _read_footprint()
    new = _Footprint(edited=sorted({*old.edited, *edited}), made=sorted({*old.made, *made}))
    files.write_private(_folder() / _RECORD, msgspec.json.encode(new).decode())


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
