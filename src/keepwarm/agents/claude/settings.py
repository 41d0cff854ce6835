"""Claude Code's settings, as far as they decide where its requests go."""

import json
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from keepwarm.agents.base import Invocation
from keepwarm.agents.clouds import CLOUDS, Cloud
from keepwarm.agents.configuration import agent_folder, last_option, merged, read_settings, text
from keepwarm.agents.routes import route_to
from keepwarm.control.spec import Route
from keepwarm.errors import KeepwarmError

ANTHROPIC = "https://api.anthropic.com"
BASE_URL = "ANTHROPIC_BASE_URL"


def clouds_in_use(variables: Mapping[str, object]) -> list[Cloud]:
    return [cloud for cloud in CLOUDS if cloud.is_chosen(variables)]


def upstreams(variables: Mapping[str, object]) -> list[Route]:
    """Returns Anthropic's API or a gateway, or else each cloud that is switched on."""
    routes = []
    for cloud in clouds_in_use(variables):
        url = text(variables, cloud.base_url) or cloud.own_url(variables)
        route = route_to(url, otherwise_named=cloud.name, provider=cloud.provider)
        routes.append(replace(route, name=cloud.name))
    return routes or [route_to(text(variables, BASE_URL) or ANTHROPIC, otherwise_named="anthropic")]


def in_force(typed: Invocation) -> dict[str, Any]:
    """Returns the settings that Claude Code will act on. Their `env` lies over the shell's."""
    return reduce(merged, layers(typed).values(), {"env": dict(typed.environment)})


def layers(typed: Invocation) -> dict[str, dict[str, Any]]:
    """Returns the user's own settings by where they are, the weakest first."""
    here, arguments = Path.cwd(), typed.command[1:]
    repository = next((each for each in (here, *here.parents) if (each / ".git").exists()), here)
    sources = {
        agent_folder("CLAUDE_CONFIG_DIR", "", typed.environment) / ".claude.json": "",
        agent_folder("CLAUDE_CONFIG_DIR", ".claude", typed.environment) / "settings.json": "user",
        here / ".claude/settings.json": "project",
        here / ".claude/settings.local.json": "local",
        repository / ".claude/settings.local.json": "local",
    }
    chosen = last_option(arguments, "--setting-sources")
    paths = (path for path, source in sources.items() if chosen is None or source in chosen)
    found = {str(path): read_settings(path) for path in paths}
    given = last_option(arguments, "--settings") or "{}"
    try:
        flag = json.loads(given) if given.lstrip().startswith("{") else read_settings(Path(given))
    except (ValueError, RecursionError) as error:
        raise KeepwarmError(f"--settings is not valid JSON ({error})") from error
    return found | {"--settings": flag}
