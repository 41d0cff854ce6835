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
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from keepwarm.agents.problem import Problem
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

    def note_missing(self, path: Path) -> None:
        self.made += [str(p) for p in (*reversed(path.parents), path) if not os.path.lexists(p)]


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
    try:
        with ExitStack() as undo:
            changes = _install(agent, undo)
            undo.pop_all()
    except OSError as error:
        raise KeepwarmError(f"nothing was installed or changed: {error}") from error
    if problem := way_past(agent, os.environ):
        changes.warnings.append(str(problem))
    return changes


def _install(agent: str, undo: ExitStack) -> Changes:
    changes, footprint, wrapper = Changes(), _read_footprint(), wrapper_file(agent)
    start_up_files = shells.start_up_files(_folder())
    for path in (_folder(), *start_up_files):
        footprint.note_missing(path)
    footprint.made = list(dict.fromkeys(footprint.made))
    footprint.edited = list(dict.fromkeys([*footprint.edited, *map(str, start_up_files)]))
    _edit(_folder() / _RECORD, msgspec.json.encode(footprint), undo)

    for path, line in start_up_files.items():
        try:
            if _edit(path, shells.with_block(_read(path), line), undo):
                changes.done.append(f"Put its folder on PATH in {path}")
        except OSError as error:
            if error.errno not in _NOT_OURS_TO_EDIT:
                raise
            changes.warnings.append(f"{path} cannot be edited ({error.strerror}); add: {line}")
    # Last, since it is replaced in one step that could not be taken back on a full disk.
    if _read(wrapper) != _script(agent).encode() or not os.access(wrapper, os.X_OK):
        _write_wrapper(agent)
        changes.done.insert(0, f"Wrote {wrapper}")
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
            if (content := shells.without_block(_read(path))) != _read(path):
                _overwrite(path, content)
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


def way_past(agent: str, environment: Mapping[str, str]) -> Problem | None:
    """Returns how the user's own shell gets round a wrapper that is installed, if it does."""
    wrapper = wrapper_file(agent)
    for meaning in shells.meanings(agent, environment) if wrapper.exists() else ():
        where = f"in {meaning.shell}, `{agent}`"
        if meaning.program is None and meaning.definition:
            if str(wrapper) not in meaning.definition:
                remedy = f"remove that, or make it call plain `{agent}`"
                return Problem(f"{where} is an alias or a function, past the wrapper", remedy)
        elif not (meaning.program and wrapper.samefile(meaning.program)):
            found = f"is {meaning.program}" if meaning.program else "is not found"
            remedy = (
                f"`keepwarm install {agent}` moves its line to the end of the start-up files; "
                f"if that does not help, put {_folder()} first on PATH"
            )
            return Problem(f"{where} {found}, past the wrapper", remedy)
    return None


def _folder() -> Path:
    return files.ledger_file().with_name("bin")


def _write_wrapper(agent: str) -> None:
    files.write_private(wrapper_file(agent), _script(agent))
    wrapper_file(agent).chmod(0o700)


def _script(agent: str) -> str:
    near_us = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    blanks = {
        "@AGENT@": agent,
        "@RECORD@": _RECORD,
        "@KEEPWARM@": shlex.quote(shutil.which("keepwarm", path=near_us) or "keepwarm"),
    }
    return re.sub("|".join(blanks), lambda blank: blanks[blank[0]], _TEMPLATE.read_text())


def _edit(path: Path, content: bytes, undo: ExitStack) -> bool:
    """Whether the file changed."""
    if content == (before := _read(path)):
        return False
    path = path.resolve()
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700)
            undo.callback(folder.rmdir)
    if not path.exists():
        path.touch()
        undo.callback(path.unlink)
    path.open("r+b").close()  # A file that may not be edited leaves nothing to undo.
    undo.callback(_overwrite, path, before)
    _overwrite(path, content)
    return True


def _overwrite(path: Path, content: bytes) -> None:
    """Writes in place, so links, owner and mode stay. The file grows before any byte changes."""
    before = path.read_bytes()
    same = len(os.path.commonprefix([before, content]))  # noqa: RUF071
    for start, end in ((len(before), len(content)), (same, min(len(before), len(content)))):
        with path.open("r+b") as file:
            file.seek(start)
            file.write(content[start:end])
            file.flush()
            os.fsync(file.fileno())  # Some file systems only now say that they are full.
    os.truncate(path, len(content))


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
