"""Codex: `--config` options move the provider in use, and add our status line.

Its hooks would need the user's trust first. Its headers already say what each request is for.
It logs one error when the proxy declines its WebSocket, and then uses HTTP.
"""

import json
import sys
from collections.abc import Sequence

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.codex.config import (
    BUILT_IN,
    for_commands,
    model_provider,
    network,
    setting,
    url_override,
)
from keepwarm.agents.configuration import ask, find_flag, first_word, split_at_dashes
from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import route_to
from keepwarm.control.network import EXEMPT, Network
from keepwarm.control.spec import LOOPBACK, Route
from keepwarm.providers.catalog import BUILT_IN_ROUTES

API = "https://api.openai.com/v1"
CHATGPT = "https://chatgpt.com/backend-api/codex"
HEADLESS = {"exec", "e", "review"}
SUBCOMMANDS = {
    *("a", "agents", "app", "app-server", "apply", "archive", "cloud", "completion", "debug"),
    *("delete", "doctor", "exec-server", "features", "help", "login", "logout", "mcp"),
    *("mcp-server", "migrate-nfs-db", "migrate-rollouts", "plugin", "queue", "remote-control"),
    *("sandbox", "unarchive", "update"),
}
VALUED_OPTIONS = {
    *("-a", "--ask-for-approval", "-c", "--config", "-C", "--cd", "-i", "--image", "-m", "--model"),
    *("-p", "--profile", "-s", "--sandbox", "--add-dir", "--enable", "--disable"),
}
RUNS_ELSEWHERE = ("--cloud", "--remote", "--oss")
HOSTED_SEARCH = (
    "Codex gives this model a hosted web search, which a probe could run and pay for",
    'put web_search = "disabled" in its config.toml, or use its default model',
)


class Codex(Agent):
    name = "codex"
    routed_by = "--config"
    url_is_public = True
    why_no_requests = "Either no prompt was sent, or a resumed session has another model_provider."

    def talks_to_a_model(self, typed: Invocation) -> bool:
        asks_for_help = find_flag(typed.command[1:], "-h", "--help", "-V", "--version")
        return not asks_for_help and _subcommand(typed) not in SUBCOMMANDS

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        if flag := find_flag(typed.command[1:], *RUNS_ELSEWHERE):
            raise Problem(f"with {flag}, Codex takes no base URL from keepwarm", "leave it out")
        provider, url = model_provider(typed)
        if provider != BUILT_IN and not url:
            raise Problem(f"Codex's provider {provider} has no base_url", "give it one")
        if len(chosen) == 1 and chosen[0].name not in BUILT_IN_ROUTES.keys() - {provider}:
            return list(chosen)  # Unless it names another provider, it means the one upstream.
        if provider != BUILT_IN:
            return [route_to(url, otherwise_named=provider, provider=provider)]
        url = url or _url_for_login(typed)
        return [route_to(url, otherwise_named="chatgpt" if url == CHATGPT else BUILT_IN)]

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        override = url_override(model_provider(typed)[0], link.url(link.spec.routes[0].name))
        options, literal = split_at_dashes(typed.command)
        overrides = [override]  # The last one wins.
        # Codex shows only one status line, so one that the user has chosen stays.
        has_own = any(setting(typed, "tui", key) for key in ("status_line", "status_line_provider"))
        if _subcommand(typed) not in HEADLESS and not has_own:
            overrides = [*_status_line(link), override]
        way, exemption = network(typed), {}
        if way.http_proxy or (way.https_proxy and sys.platform != "linux"):  # Or the system's.
            exemption = dict.fromkeys(EXEMPT, f"{way.no_proxy},{LOOPBACK}".lstrip(","))
            overrides = [*(for_commands(typed, name) for name in EXEMPT), *overrides]
        added = (word for override in overrides for word in ("-c", override))
        return typed.routed(exemption, [*options, *added, *literal])

    def network(self, typed: Invocation) -> Network:
        return network(typed)

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        model = str(setting(typed, "model") or "")
        obstacle = Problem(*HOSTED_SEARCH) if _adds_hosted_search(typed, model) else None
        return ModelChoice(model, routes[0], routes[0].url == CHATGPT, obstacle)


def _adds_hosted_search(typed: Invocation, model: str) -> bool:
    """It does for every model but those that its catalog calls lite, as its default model is."""
    if not model or setting(typed, "web_search") == "disabled":
        return False
    printed, _ = ask([typed.command[0], "debug", "models", "--bundled"], typed.environment)
    try:
        catalog = json.loads(printed)["models"]
        return not any(model.startswith(m["slug"]) and m.get("use_responses_lite") for m in catalog)
    except (ValueError, LookupError, TypeError):
        return False


def _status_line(link: Link) -> list[str]:
    arguments = ["-P", "-m", f"{__package__}.status_line", str(link.proxy_file)]
    command, args = (json.dumps(each, ensure_ascii=False) for each in (sys.executable, arguments))
    return [
        "features.tui_extensions_statusline=true",
        f"mcp_servers.keepwarm={{command={command},args={args}}}",
        'tui.status_line_provider={server="keepwarm",tool="line"}',
    ]


def _subcommand(typed: Invocation) -> str | None:
    return first_word(typed.command[1:], valued=VALUED_OPTIONS)


def _url_for_login(typed: Invocation) -> str:
    """A key and a ChatGPT login go to different hosts. Either may be in the system's keyring."""
    if typed.environment.get("CODEX_API_KEY") and _subcommand(typed) in HEADLESS:
        return API
    said = "".join(ask([typed.command[0], "login", "status"], typed.environment))
    if "using ChatGPT" in said:
        return CHATGPT
    if "API key" in said and "Bedrock" not in said:
        return API
    raise Problem("Codex has no API key or ChatGPT login", "run `codex login` first")


AGENT = Codex()
