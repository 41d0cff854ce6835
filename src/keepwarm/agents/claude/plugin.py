"""The plugin's folder, which Claude Code loads in place, and installing it for good.

It is a copy, since Claude Code writes into it, and since it must outlive keepwarm without an error.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from keepwarm.agents.base import Invocation
from keepwarm.agents.configuration import PATIENCE_S, agent_folder, read_settings, table
from keepwarm.agents.problem import Problem
from keepwarm.errors import KeepwarmError
from keepwarm.store import files
from keepwarm.system.programs import startable

_SOURCE = Path(__file__).with_name("mod")
_PLACE = "hooks/place.js"
_PYTHON = f"export const PYTHON = {json.dumps(sys.executable)};"
"""The path stays unresolved, or Python would leave its virtual environment."""
_NAME, _ID = "keepwarm", "keepwarm@keepwarm"


def installed_folder() -> Path:
    return files.ledger_file().with_name("claude-plugin")


def laid_out_for_a_run() -> Path:
    """Returns a copy for `--plugin-dir`, which Claude Code loads in place of an installed one."""
    folder = files.state_folder() / "claude" / "run"
    _lay_out(folder, is_for_run=True)
    return folder


def renew() -> None:
    """Brings the plugin up to this release, unless another copy of keepwarm installed it."""
    with suppress(OSError):
        if _is_our_own():
            _lay_out(installed_folder())


def install(claude: str | None) -> bool:
    """Returns whether anything changed. If Claude Code refuses, nothing is left behind."""
    folder, is_new = installed_folder(), not installed_folder().exists()
    has_changed = _lay_out(folder) or not is_enabled()
    try:
        _run(claude, "marketplace", "add", str(folder))
        _run(claude, "install", _ID)
    except KeepwarmError:
        if is_new:
            uninstall(claude)
        raise
    return has_changed


def uninstall(claude: str | None) -> bool:
    """Returns whether it was installed."""
    is_known, is_there = _NAME in _setting("extraKnownMarketplaces"), installed_folder().exists()
    if is_known:
        _run(claude, "marketplace", "remove", _NAME)
    shutil.rmtree(installed_folder(), ignore_errors=True)
    return is_known or is_there


def is_enabled() -> bool:
    return _setting("enabledPlugins").get(_ID) is True


def why_blocked(typed: Invocation) -> str:
    """Returns Claude Code's own words if it runs no mods. It says so before it looks for tests."""
    _, said = _ask([typed.command[0], "plugin", "test", str(_SOURCE)], typed.environment)
    return found[0] if (found := re.search(r"hooks modules are turned off[^.]*", said)) else ""


def why_not_for_a_run(typed: Invocation) -> str:
    """Returns Claude Code's own words if it would not start with `--plugin-dir`."""
    command = [typed.command[0], f"--plugin-dir={laid_out_for_a_run()}", "plugin", "list"]
    _, said = _ask(command, typed.environment)
    return found[0] if (found := re.search(r"--plugin-dir is disabled[^.]*", said)) else ""


def problems() -> list[Problem]:
    if is_enabled() and not _is_our_own():
        cause = "its plugin is from another copy of keepwarm"
        return [Problem(cause, "run `keepwarm install claude` again")]
    return []


def _setting(name: str) -> dict[str, object]:
    path = agent_folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json"
    return table(read_settings(path), name)


def _run(claude: str | None, *arguments: str) -> None:
    if not claude:
        raise Problem("claude is not on your PATH", "install Claude Code's command first")
    status, said = _ask([claude, "plugin", *arguments], os.environ)
    if status:
        raise KeepwarmError(f"`claude plugin {arguments[0]}` failed: {said}")


def _ask(command: list[str], environment: Mapping[str, str]) -> tuple[int, str]:
    """Returns its exit status and all that it said, in one line."""
    try:
        done = subprocess.run(
            startable(command, environment),
            env=environment,
            input="",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return 1, str(error)
    return done.returncode, " ".join(f"{done.stdout} {done.stderr}".split())


def _is_our_own() -> bool:
    return _PYTHON in _read(installed_folder() / _PLACE)


def _lay_out(folder: Path, *, is_for_run: bool = False) -> bool:
    """Copies the mod there, with the path of our Python. Returns whether any file changed."""
    own = *_SOURCE.glob(".claude-plugin/*.json"), *_SOURCE.glob("hooks/*")
    texts = {folder / path.relative_to(_SOURCE): _read(path) for path in own}
    texts[folder / _PLACE] = f"{_PYTHON}\nexport const IS_FOR_RUN = {json.dumps(is_for_run)};\n"
    changed = [path for path, text in texts.items() if _read(path) != text]
    for path in changed:
        files.write_private(path, texts[path])
    return bool(changed)


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace") if path.exists() else ""
