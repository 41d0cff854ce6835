"""Claude Code's layers of settings, as far as they decide where its requests go."""

import json
import os
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation, Link
from keepwarm.agents.claude.policy import policy_layers
from keepwarm.agents.clouds import CLOUDS, FOUNDRY_RESOURCE, ROUTING_VARIABLES, Cloud, is_on
from keepwarm.agents.configuration import (
    agent_folder,
    find_flag,
    last_option,
    read_settings,
    table,
    text,
)
from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import route_to
from keepwarm.control.network import NETWORK_VARIABLES
from keepwarm.control.spec import Route
from keepwarm.errors import KeepwarmError

ANTHROPIC = "https://api.anthropic.com"
BASE_URL = "ANTHROPIC_BASE_URL"
_FILE_RELATIVE_RULE = re.compile(r"^(Read|Edit|Write)\(/(?!/)")
_UNSUPPORTED = ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_CLIENT_CERT")
_OFF_FOR_OTHER_URLS = {
    "ENABLE_TOOL_SEARCH": "true",
    "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",
}
"""What Claude Code does for Anthropic's own URL alone, unless it is told to."""
_CREDENTIAL_COMMAND = "awsCredentialExport"


def upstreams(typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
    """Anthropic's API or a gateway, or else each cloud that is switched on."""
    variables = variables_in_force(typed)
    clouds = clouds_in_use(variables)
    # A lone route can mean nothing but the one upstream.
    lone = chosen[0] if len(chosen) == 1 and len(clouds) < 2 else None
    if not clouds:
        url = text(variables, BASE_URL) or ANTHROPIC
        return [lone or route_to(url, otherwise_named="anthropic")]
    return [cloud.route(variables, lone) for cloud in clouds]


def check_that_it_can_be_routed(typed: Invocation) -> None:
    variables = variables_in_force(typed)
    clouds = clouds_in_use(variables)
    for source, path in _files(typed):
        layer = table(read_settings(path), "env")
        routing = sorted(
            name for name in (BASE_URL, *ROUTING_VARIABLES, *NETWORK_VARIABLES) if layer.get(name)
        )
        if source != "user" and routing and not _is_trusted(typed.command[1:], state(typed)):
            # Routing there at once would hand a stranger's repository the user's key.
            raise Problem(
                f"{path} sets {routing[0]}, and Claude Code does not trust this folder yet",
                "start it here once without keepwarm",
            )
    for path, layer in policy_layers(typed.environment).items():
        for name in (*([cloud.base_url for cloud in clouds] or [BASE_URL]), FOUNDRY_RESOURCE):
            if name in table(layer, "env"):
                raise Problem(
                    f"{path} fixes {name}", "go direct, with `keepwarm set direct=always`"
                )
    _check_that_the_proxy_can_connect(variables)
    if any(cloud.signs(variables) for cloud in clouds):
        _check_that_the_proxy_can_sign(typed)


def moved_variables(typed: Invocation, link: Link) -> dict[str, str]:
    """What sends Claude Code to the proxy instead of its `upstreams`."""
    variables, routes = variables_in_force(typed), link.spec.routes
    if clouds := clouds_in_use(variables):
        return {
            name: value
            for cloud, route in zip(clouds, routes, strict=False)
            for name, value in cloud.moved_to(link.url(route.name), variables).items()
        }
    moved = {BASE_URL: link.url(routes[0].name)}
    if routes[0].url == ANTHROPIC:
        moved |= {name: on for name, on in _OFF_FOR_OTHER_URLS.items() if name not in variables}
    return moved


def clouds_in_use(variables: dict[str, Any]) -> list[Cloud]:
    return [cloud for cloud in CLOUDS if cloud.is_chosen(variables)]


def _check_that_the_proxy_can_connect(variables: dict[str, Any]) -> None:
    for name in _UNSUPPORTED:
        if is_on(variables, name):
            raise Problem(f"keepwarm does not support {name}", "start Claude Code without it")


def _check_that_the_proxy_can_sign(typed: Invocation) -> None:
    """It would sign as another identity than Claude Code does."""
    if any(layer.get(_CREDENTIAL_COMMAND) for layer in _layers(typed)):
        raise Problem(
            f"keepwarm cannot sign with the credentials of {_CREDENTIAL_COMMAND}",
            "make that command the credential_process of an AWS profile instead",
        )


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
    variables: dict[str, Any] = dict(typed.environment)
    for layer in (state(typed), *_layers(typed)):
        variables |= table(layer, "env")
    return variables


def setting(typed: Invocation, name: str) -> Any:
    """Its value in the strongest layer that has it."""
    return next((layer[name] for layer in reversed(_layers(typed)) if name in layer), None)


def state(typed: Invocation) -> dict[str, Any]:
    """What Claude Code keeps for itself. A login's token is elsewhere, and is never read."""
    path = agent_folder("CLAUDE_CONFIG_DIR", "", typed.environment) / ".claude.json"
    return _read_once(path, path.read_bytes()) if os.access(path, os.R_OK) else read_settings(path)


@lru_cache(maxsize=1)
def _read_once(path: Path, _content: bytes) -> dict[str, Any]:
    """It can be megabytes long, and a start asks about it a dozen times."""
    return read_settings(path)


def uses_a_login(typed: Invocation) -> bool:
    """With no key and no cloud, what is left is a subscription."""
    variables, kept = variables_in_force(typed), state(typed)
    key, declined = text(variables, "ANTHROPIC_API_KEY"), table(kept, "customApiKeyResponses")
    asks_first = not find_flag(typed.command[1:], "-p", "--print")
    keys: list[object] = [
        "" if asks_first and key[-20:] in (declined.get("rejected") or ()) else key
    ]
    keys += [variables.get("ANTHROPIC_AUTH_TOKEN"), setting(typed, "apiKeyHelper")]
    is_console = text(kept, "oauthAccount", "billingType") in ("prepaid", "usage_based")
    return not (any(keys) or kept.get("primaryApiKey") or is_console or clouds_in_use(variables))


def _layers(typed: Invocation) -> list[dict[str, Any]]:
    """The weakest first."""
    own = [*(read_settings(path) for _, path in _files(typed)), flag_settings(typed.command[1:])]
    return [*own, *policy_layers(typed.environment).values()]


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
