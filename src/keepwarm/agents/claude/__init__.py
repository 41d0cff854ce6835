"""Claude Code: one `--settings` file gives it the proxy's URL and our hooks."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from keepwarm.agents.base import Agent, Invocation, Link, loopback_exemption
from keepwarm.agents.claude.settings import BASE_URL, flag_settings, variables_in_force
from keepwarm.agents.configuration import find_flag, merged, table, take_option, text
from keepwarm.agents.routes import route_to
from keepwarm.control.spec import Route
from keepwarm.engine.protocol import Signal
from keepwarm.errors import KeepwarmError
from keepwarm.store.files import write_private

ANTHROPIC = "https://api.anthropic.com"
TOOL_SEARCH = "ENABLE_TOOL_SEARCH"
SUBCOMMANDS = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway"),
    *("import", "install", "kill", "logs", "mcp", "plugin", "plugins", "purge", "remote-control"),
    *("respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade"),
}
RUNS_ELSEWHERE = ("--bg", "--background", "--cloud", "--desktop", "--environment", "--tmux")
CLOUDS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
UNSUPPORTED = (*(f"CLAUDE_CODE_USE_{cloud}" for cloud in CLOUDS), "CLAUDE_CODE_CLIENT_CERT")
CONNECTION = ("HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS")
HOOKS = {
    ("UserPromptSubmit", ""): Signal.TURN_STARTED,
    ("Stop", ""): Signal.SETTLED,
    ("StopFailure", ""): Signal.SETTLED,
    ("Notification", "idle_prompt"): Signal.SETTLED,  # An interrupted turn has no Stop.
    ("SubagentStop", ""): Signal.SUBAGENT_ENDED,
    ("PreCompact", ""): Signal.COMPACTING,
    ("PostCompact", ""): Signal.COMPACTED,
    ("SessionEnd", ""): Signal.EXITED,
}
HOOK_TIMEOUT_S = 2


class ClaudeCode(Agent):
    name = "claude"
    routed_by = "--settings"
    why_no_requests = f"Either no prompt was sent, or your organisation's settings fix {BASE_URL}."

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        asks_for_help = find_flag(arguments, "-h", "--help", "-v", "--version")
        return not asks_for_help and SUBCOMMANDS.isdisjoint(arguments[:1])

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        if flag := find_flag(typed.command[1:], *RUNS_ELSEWHERE):
            raise KeepwarmError(f"with {flag}, the session would outlive its proxy; leave it out")
        variables = variables_in_force(typed)
        _check_that_the_proxy_can_connect(variables, typed.environment)
        if len(chosen) == 1:  # It can mean nothing but the one upstream.
            return list(chosen)
        return [route_to(text(variables, BASE_URL) or ANTHROPIC, otherwise_named="anthropic")]

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        program, *arguments = typed.command
        route = link.spec.routes[0]
        variables = variables_in_force(typed)
        moved = {BASE_URL: link.url(route.name), **loopback_exemption(variables)}
        if route.url == ANTHROPIC and TOOL_SEARCH not in variables:
            moved[TOOL_SEARCH] = "true"  # Some versions turn it off for any other base URL.
        theirs = flag_settings(arguments)
        # The variables go in the settings too, where those of the user would win over the shell.
        settings = merged(theirs, {"env": moved, "hooks": _hooks(table(theirs, "hooks"), link)})
        write_private(path := link.scratch / "claude-settings.json", json.dumps(settings))
        others = take_option(arguments, "--settings")[1]
        return typed.routed(
            {BASE_URL: moved[BASE_URL]}, [program, "--settings", str(path), *others]
        )


def _check_that_the_proxy_can_connect(variables: dict[str, Any], shell: Mapping[str, str]) -> None:
    for name in UNSUPPORTED:
        if str(variables.get(name, "")).lower() not in ("", "0", "false", "no", "off"):
            raise KeepwarmError(f"keepwarm does not support {name}; start Claude Code without it")
    for name in CONNECTION:
        if variables.get(name) and not (shell.get(name.upper()) or shell.get(name.lower())):
            raise KeepwarmError(
                f"Claude Code's settings give it {name}, which keepwarm needs too; "
                "export it in your shell"
            )


def _hooks(theirs: dict[str, Any], link: Link) -> dict[str, Any]:
    """Claude Code itself adds the hooks of its other settings files."""
    hooks = {}
    for (event, matcher), signal in HOOKS.items():
        post = {"type": "http", "url": link.signal_url(signal), "headers": link.signal_headers}
        earlier = theirs[event] if isinstance(theirs.get(event), list) else []
        ours = {"matcher": matcher, "hooks": [post | {"timeout": HOOK_TIMEOUT_S}]}
        hooks[event] = [*earlier, ours]
    return hooks


AGENT = ClaudeCode()
