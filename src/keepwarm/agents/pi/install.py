"""Installing the extension for good: one file among Pi's extensions, and no edit to any other."""

import json
import re
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from keepwarm.agents.configuration import agent_folder, read_settings, text
from keepwarm.agents.problem import Problem
from keepwarm.errors import KeepwarmError
from keepwarm.store.files import write_private

_TEMPLATE = Path(__file__).with_name("loader.ts")
_STAMP = re.compile(r"^// version \d+; folders made: (\d{1,3})$", re.MULTILINE)
_RIVAL = "pi-kimi-keepalive"


def loader_file() -> Path:
    return _pi_folder() / "extensions" / "keepwarm.ts"


def install() -> bool:
    """Whether anything changed."""
    path = loader_file()
    before = _own_text(path)
    made = _folders_made(before) if before else sum(not each.exists() for each in path.parents)
    source = _loader(path, made)
    if source != before:
        write_private(path, source)
    return source != before


def uninstall() -> bool:
    """Whether it was installed. Folders that were made for it go too, if they are empty."""
    path = loader_file()
    if not (source := _own_text(path)):
        return False
    path.unlink()
    with suppress(OSError):
        for folder in path.parents[: _folders_made(source)]:
            folder.rmdir()
    return True


def problems() -> list[Problem]:
    return [*_outdated_loader(), *_rivals()]


def _loader(path: Path, folders_made: int) -> str:
    blanks = {
        "__FOLDERS_MADE__": folders_made,
        "__PYTHON__": sys.executable,  # Unresolved, or it would leave its virtual environment.
        "__FILE__": str(path),
    }
    return re.sub("|".join(blanks), lambda m: json.dumps(blanks[m[0]]), _TEMPLATE.read_text())


def _outdated_loader() -> list[Problem]:
    path = loader_file()
    with suppress(KeepwarmError):  # A file of the user's own is not for us to judge.
        if (source := _own_text(path)) and source != _loader(path, _folders_made(source)):
            remedy = "run `keepwarm install pi` again"
            return [Problem(f"{path} is from another copy of keepwarm", remedy)]
    return []


def _rivals() -> list[Problem]:
    try:
        remedies = [*_rivals_in(_pi_folder(), ""), *_rivals_in(Path.cwd() / ".pi", " --local")]
    except Problem as problem:
        return [Problem(f"could not look for {_RIVAL}: {problem.cause}", problem.remedy)]
    cause = f"{_RIVAL} is installed too, and two keepalives pay twice"
    return [Problem(cause, remedy) for remedy in remedies]


def _rivals_in(folder: Path, flag: str) -> list[str]:
    """How to remove each copy that this folder of Pi's loads."""
    settings_file = folder / "settings.json"
    settings = read_settings(settings_file)
    remedies = [f"delete {path}" for path in (folder / "extensions").glob(f"*{_RIVAL}*")]
    for source in _rival_entries(settings.get("packages")):
        where = str((folder / source).resolve()) if source.startswith(".") else source
        remedies.append(f"remove it with `pi remove {shlex.quote(where)}{flag}`")
    if _rival_entries(settings.get("extensions")):
        remedies.append(f'take it out of "extensions" in {settings_file}')
    return remedies


def _rival_entries(entries: object) -> list[str]:
    listed = entries if isinstance(entries, list) else []
    sources = (entry if isinstance(entry, str) else text(entry, "source") for entry in listed)
    return [source for source in sources if _RIVAL in source and source[0] not in "!-"]


def _pi_folder() -> Path:
    return agent_folder("PI_CODING_AGENT_DIR", ".pi/agent")


def _own_text(path: Path) -> str:
    """Empty if there is no such file."""
    try:
        source = path.read_text("utf-8", errors="replace")
    except FileNotFoundError:
        return ""
    if not _STAMP.search(source):
        raise Problem(f"{path} was not written by keepwarm, so it is left alone", "rename it")
    return source


def _folders_made(source: str) -> int:
    return int(_STAMP.findall(source)[0])
