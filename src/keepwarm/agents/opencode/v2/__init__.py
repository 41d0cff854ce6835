"""opencode 2, which is routed by a plugin in a server of its own.

Its requests usually leave from one background service that all terminals share. A running service
never sees our settings, and one that we started would keep them after the proxy has gone. With
`--standalone`, the server lives exactly as long as the command.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation, Link, ModelChoice
from keepwarm.agents.configuration import find_flag, table, text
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
from keepwarm.store.settings import load_settings

PLUGIN = Path(__file__).with_name("plugin")
STANDALONE = "--standalone"
OWN_SERVERS = ("acp", "serve")
"""These never use the service, and refuse that flag."""
# Other packages speak other dialects, and some sign the host into each request.
PACKAGES = tuple(f"@opencode/ai/providers/{name}" for name in ("openai", "anthropic"))


def upstreams(typed: Invocation) -> dict[str, str]:
    if find_flag(typed.command[1:], "--server"):
        raise Problem("with --server, that server sends the requests", "run it instead")
    providers = _get(typed, "provider")
    if not isinstance(providers, list):
        remedy = f"`opencode models {STANDALONE}` says why, or `opencode debug config` in version 1"
        raise Problem("opencode did not list its providers", remedy)
    return {
        text(provider, "id"): text(provider, "settings", "baseURL")
        for provider in providers
        if text(provider, "id") in CATALOG or text(provider, "package").startswith(PACKAGES)
    }


def behind(typed: Invocation, link: Link) -> Invocation:
    own_urls = upstreams(typed)
    detours = {
        route.provider: {"from": own_urls[route.provider], "to": link.url(route.name)}
        for route in link.spec.routes
        if route.provider
    }
    # In a file that ends with this run, so that no process can keep our URL for longer.
    write_private(path := link.scratch / "detours.json", json.dumps(detours))
    theirs = inline_config(typed.environment)
    plugin = {"package": str(PLUGIN), "options": {"detours": str(path)}}
    config = theirs | {"plugins": [*theirs.get("plugins", ()), plugin]}
    if load_settings(link.spec.overrides).enabled:
        config["warming"] = False  # Its own keepalive would pay for the same cache again.
    variables = {INLINE_CONFIG: json.dumps(config, ensure_ascii=False)}
    program, *arguments = typed.command
    is_standalone = find_flag(arguments, STANDALONE) or subcommand(arguments) in OWN_SERVERS
    added = [] if is_standalone else [STANDALONE]
    return with_variables(typed, variables, [program, *added, *arguments])


def model_choice(typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
    model = _get(typed, "model/default")
    provider = text(model, "providerID")
    accounts = answer_of(typed, STANDALONE, "auth", "list", "--format", "json") or []
    is_login = any(
        text(account["connections"][0], "method") == "oauth"
        for account in accounts
        if text(account, "id") == provider and account.get("connections")
    )
    route = next((route for route in routes if route.provider == provider), None)
    direct = Problem("a login goes straight to its provider", "use an API key")
    return ModelChoice(text(model, "modelID"), route, obstacle=direct if is_login else None)


def _get(typed: Invocation, path: str) -> Any:
    return table(answer_of(typed, STANDALONE, "api", "get", f"/api/{path}")).get("data")
