"""opencode 1: its inline configuration moves each provider that the user has set up.

A plugin for its terminal interface shows our line, and says which session the user is in.
"""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation, Link, ModelChoice
from keepwarm.agents.configuration import (
    agent_folder,
    find_flag,
    last_option,
    merged,
    read_settings,
    table,
    text,
)
from keepwarm.agents.opencode.config import (
    CATALOG,
    INLINE_CONFIG,
    answer_of,
    inline_config,
    subcommand,
    with_variables,
)
from keepwarm.agents.problem import Problem
from keepwarm.control.spec import Route
from keepwarm.store.files import write_private

PLUGIN = Path(__file__).with_name("plugin.tsx")
SERVER_PLUGIN = Path(__file__).with_name("server.ts")
TUI_CONFIG = "OPENCODE_TUI_CONFIG"
URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
# Other packages speak other dialects, and some sign the host into each request.
PACKAGES = {"@ai-sdk/openai-compatible", "@ai-sdk/anthropic", "@ai-sdk/openai"}


def recognises(typed: Invocation) -> bool:
    return isinstance(_settings(typed), dict)


def upstreams(typed: Invocation) -> dict[str, str]:
    """Our base URLs overrule those of every project that it opens, so all of them must agree."""
    if find_flag(typed.command[1:], "--attach"):
        raise Problem("with --attach, the server sends the requests", "run that instead")
    if subcommand(typed.command[1:]) in ("acp", "serve", "web"):
        raise Problem("as a server, opencode 1 opens other projects too", "use opencode 2 for that")
    urls = _urls_in(_settings(typed), typed.environment)
    if folder := _folder_of_session(typed):
        there = _urls_in(_settings(typed, folder), typed.environment)
        return {name: url for name, url in urls.items() if there.get(name) == url}
    return urls


def _folder_of_session(typed: Invocation) -> Path | None:
    """A session that is resumed takes the settings of the folder that it was begun in."""
    session = last_option(typed.command[1:], "-s", "--session") or ""
    if not re.fullmatch(r"\w+", session):
        return None
    query = f"SELECT directory FROM session WHERE id = '{session}'"
    rows = answer_of(typed, "db", "--pure", "--format=json", query) or []
    return next(filter(Path.is_dir, (Path(text(row, "directory")) for row in rows)), None)


def _urls_in(settings: object, shell: Mapping[str, str]) -> dict[str, str]:
    """Returns the base URL of each provider that is set up. Naming another would offer it too."""
    configured = table(settings, "provider")
    logins = read_settings(
        agent_folder("XDG_DATA_HOME", ".local/share", shell) / "opencode/auth.json"
    )
    keyed = [name for name, (_, key) in CATALOG.items() if name in logins or shell.get(key)]
    return {
        name: _url_of(name, table(configured, name), shell)
        for name in [*configured, *keyed]
        if text(logins, name, "type") != "oauth"  # Its plugin chooses the URL.
    }


def behind(typed: Invocation, link: Link) -> Invocation:
    moved = {
        route.provider: {"options": {"baseURL": link.url(route.name)}}
        for route in link.spec.routes
        if route.provider
    }
    config = merged(inline_config(typed.environment), {"provider": moved})
    if _loads_plugins_at_once(typed):
        config["plugin"] = [*config.get("plugin", ()), SERVER_PLUGIN.as_uri()]
    added = {INLINE_CONFIG: json.dumps(config, ensure_ascii=False)}
    if not typed.environment.get(TUI_CONFIG):  # There is room for only one such file.
        write_private(path := link.scratch / "tui.json", json.dumps({"plugin": [PLUGIN.as_uri()]}))
        added[TUI_CONFIG] = str(path)
    return with_variables(typed, added)


def mcp_servers(typed: Invocation) -> tuple[str, ...]:
    """As they are spelled in their tools' names."""
    return tuple(re.sub(r"[^A-Za-z0-9_-]", "_", name) for name in table(_settings(typed), "mcp"))


def model_choice(typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
    provider, _, model = text(_settings(typed), "model").partition("/")
    return ModelChoice(model, next((r for r in routes if r.provider == provider), None))


def _loads_plugins_at_once(typed: Invocation) -> bool:
    """With a plugin, opencode waits until npm has filled each folder of settings, offline too."""
    shell, here = typed.environment, Path.cwd()
    folders = [agent_folder("XDG_CONFIG_HOME", ".config", shell) / "opencode"]
    folders += filter(Path.is_dir, (each / ".opencode" for each in (here, *here.parents)))
    return all((folder / "node_modules/@opencode-ai/plugin").is_dir() for folder in folders)


def _url_of(name: str, provider: dict[str, Any], shell: Mapping[str, str]) -> str:
    if name not in CATALOG and text(provider, "npm") not in PACKAGES:
        return ""
    if chosen := text(provider, "options", "baseURL"):
        return chosen
    # A base URL of ours would win over those of single models.
    if any(text(model, "provider", "api") for model in table(provider, "models").values()):
        return ""
    from_shell = shell.get(URL_VARIABLES[name]) if name in URL_VARIABLES else None
    return text(provider, "api") or from_shell or CATALOG.get(name, ("",))[0]


def _settings(typed: Invocation, folder: Path | None = None) -> object:
    return answer_of(typed, "debug", "config", "--pure", folder=folder)
