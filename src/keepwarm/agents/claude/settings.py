"""Claude Code's layers of settings, as far as they decide where its requests go."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation
from keepwarm.agents.configuration import (
    agent_folder,
    find_flag,
    last_option,
    read_settings,
    table,
    text,
)
from keepwarm.errors import KeepwarmError

BASE_URL = "ANTHROPIC_BASE_URL"
MANAGED = [
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
]
_FILE_RELATIVE_RULE = re.compile(r"^(Read|Edit|Write)\(/(?!/)")


def flag_settings(arguments: Sequence[str]) -> dict[str, Any]:
    """The user's `--settings`, in a form that means the same in a file of ours.

    Claude Code takes only the last such option, so ours has to carry theirs.
    """
    given = last_option(arguments, "--settings")
    if given is None:
        return {}
    if given.lstrip().startswith("{"):
        try:
            return table(json.loads(given))
        except (ValueError, RecursionError) as error:
            raise KeepwarmError(f"--settings is not valid JSON ({error})") from error
    path = Path(given).absolute()
    if not path.exists():
        raise KeepwarmError(f"--settings names {path}, which does not exist")
    settings = read_settings(path)
    # In a permission rule, /x is relative to the settings file, and //x is absolute.
    for rules in table(settings, "permissions").values():
        if isinstance(rules, list):
            rules[:] = [_anchored(rule, path.parent) for rule in rules]
    return settings


def _anchored(rule: object, folder: Path) -> object:
    match = _FILE_RELATIVE_RULE.match(rule) if isinstance(rule, str) else None
    if not match:
        return rule
    literal = re.sub(r"([][*?\\])", r"\\\1", str(folder).rstrip("/"))
    return f"{match[1]}(/{literal}/{match.string[match.end() :]}"


def variables_in_force(typed: Invocation) -> dict[str, Any]:
    """The variables that Claude Code will act on. Its settings win over the shell."""
    arguments = typed.command[1:]
    state = read_settings(agent_folder("CLAUDE_CONFIG_DIR", "", typed.environment) / ".claude.json")
    variables = {**typed.environment, **table(state, "env")}
    for source, path in _files(typed):
        layer = table(read_settings(path), "env")
        if source != "user" and text(layer, BASE_URL) and not _is_trusted(arguments, state):
            # Routing there at once would hand a stranger's repository the user's key.
            raise KeepwarmError(
                f"{path} sets {BASE_URL}, and Claude Code does not trust this folder yet; "
                "start it here once without keepwarm"
            )
        variables |= layer
    variables |= table(flag_settings(arguments), "env")
    for path in MANAGED:
        layer = table(read_settings(path), "env")
        if BASE_URL in layer:
            raise KeepwarmError(f"{path} fixes {BASE_URL}; start Claude Code without keepwarm")
        variables |= layer
    return variables


def _files(typed: Invocation) -> list[tuple[str, Path]]:
    """The settings files in use, the weakest first."""
    here = Path.cwd()
    repository = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    user = agent_folder("CLAUDE_CONFIG_DIR", ".claude", typed.environment) / "settings.json"
    files = {
        here / ".claude/settings.json": "project",
        here / ".claude/settings.local.json": "local",
        repository / ".claude/settings.local.json": "local",
    }
    files.pop(user, None)  # In the home folder, the project's file is the user's.
    chosen = last_option(typed.command[1:], "--setting-sources")
    return [
        (source, path)
        for path, source in ({user: "user"} | files).items()
        if chosen is None or source in chosen
    ]


def _is_trusted(arguments: Sequence[str], state: dict[str, Any]) -> bool:
    if find_flag(arguments, "-p", "--print"):  # Claude Code itself does not ask then.
        return True
    # It does not always count a parent's trust, so a repository must have its own.
    for folder in (Path.cwd(), *Path.cwd().parents):
        if table(state, "projects", str(folder)).get("hasTrustDialogAccepted"):
            return True
        if (folder / ".git").exists():
            break
    return False
