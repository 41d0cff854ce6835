"""Codex's layers of settings, as far as they decide where its requests go."""

import json
import tomllib
from functools import reduce
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation, check_for_a_system_proxy
from keepwarm.agents.configuration import (
    agent_folder,
    find_flag,
    last_option,
    merged,
    read_dotenv,
    read_settings,
    table,
    take_option,
    text,
)
from keepwarm.agents.problem import Problem
from keepwarm.control.network import Network
from keepwarm.control.spec import LOOPBACK

BUILT_IN = "openai"
SYSTEM_CONFIG = Path("/etc/codex/config.toml")


def model_provider(typed: Invocation) -> tuple[str, str]:
    """Returns the provider in use, and its base URL if the user gave one."""
    config = _config(typed)
    name = text(config, "model_provider") or BUILT_IN
    if name == BUILT_IN:
        return name, text(config, "openai_base_url")
    return name, text(config, "model_providers", name, "base_url")


def network(typed: Invocation) -> Network:
    """Codex lets the `.env` in its home overrule the shell, and prefers names in capitals."""
    path = _home(typed) / ".env"
    in_file = {k: v for k, v in read_dotenv(path).items() if not k.upper().startswith("CODEX_")}
    variables = {**typed.environment, **in_file}
    found = Network.read(
        variables,
        https=("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"),
        http=("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"),
        no_proxy=("NO_PROXY", "no_proxy"),
        authorities=("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"),
    )
    if not found.https_proxy:
        check_for_a_system_proxy()
    exempt = in_file.get("NO_PROXY", LOOPBACK).replace(" ", "").split(",")
    if found.http_proxy and {LOOPBACK, "127.0.0.0/8"}.isdisjoint(exempt):
        raise Problem(
            f"the NO_PROXY in {path} would send requests for keepwarm to your HTTP proxy",
            f"add {LOOPBACK} to it",
        )
    return found


def setting(typed: Invocation, *path: str) -> Any:
    return table(_config(typed), *path[:-1]).get(path[-1])


def url_override(provider: str, url: str) -> str:
    """Returns the `--config` value that changes a provider's base URL, and nothing else."""
    if provider == BUILT_IN:
        return f"openai_base_url={json.dumps(url)}"
    if "." in provider:  # A part of a dotted key cannot be quoted.
        return f"model_providers={{{json.dumps(provider)}={{base_url={json.dumps(url)}}}}}"
    return f"model_providers.{provider}.base_url={json.dumps(url)}"


def for_commands(typed: Invocation, name: str) -> str:
    """Returns the `--config` value that gives its commands the user's own value of a variable."""
    chosen = table(setting(typed, "shell_environment_policy", "set"))
    own = {**typed.environment, **read_dotenv(_home(typed) / ".env"), **chosen}.get(name, "")
    return f"shell_environment_policy.set.{name}={json.dumps(own, ensure_ascii=False)}"


def _home(typed: Invocation) -> Path:
    return agent_folder("CODEX_HOME", ".codex", typed.environment)


def _config(typed: Invocation) -> dict[str, Any]:
    """A project's own file is left out, because Codex lets it choose no provider or URL."""
    arguments, home = typed.command[1:], _home(typed)
    files = [SYSTEM_CONFIG]
    if not find_flag(arguments, "--ignore-user-config"):
        files.append(home / "config.toml")
    if profile := last_option(arguments, "-p", "--profile"):
        files.append(home / f"{profile}.config.toml")
    overrides = take_option(arguments, "-c", "--config")[0]
    return reduce(merged, [*map(read_settings, files), *map(_read_override, overrides)])


def _read_override(assignment: str) -> dict[str, Any]:
    path, _, written = assignment.partition("=")
    try:
        value = tomllib.loads(f"value = {written}")["value"]
    except tomllib.TOMLDecodeError:
        value = written.strip().strip("\"'")
    for key in reversed(path.strip().split(".")):
        value = {key: value}
    return table(value)
