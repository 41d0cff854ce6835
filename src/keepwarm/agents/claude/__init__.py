"""Claude Code sends every request itself, and a mod reports from inside it.

Only at the user's word does it take the proxy. It is then routed by variables, like any program.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice, loopback_exemption
from keepwarm.agents.claude import plugin, settings
from keepwarm.agents.clouds import is_on
from keepwarm.agents.configuration import find_flag, table, take_option, text
from keepwarm.agents.problem import Problem
from keepwarm.control.network import ALL, HTTP, HTTPS, NETWORK_VARIABLES, Network
from keepwarm.control.spec import Route
from keepwarm.store.files import ledger_file
from keepwarm.store.ledger import Ledger
from keepwarm.store.settings import load_settings

SUBCOMMANDS = {
    *("accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway"),
    *("import", "install", "kill", "logs", "mcp", "plugin", "plugins", "purge", "remote-control"),
    *("respawn", "rm", "setup-token", "stop", "ultrareview", "update", "upgrade"),
}
RUNS_ELSEWHERE = ("--bg", "--background", "--cloud", "--desktop", "--environment", "--tmux")
_SAYS_PURPOSES = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1"}
"""With this it tells a turn from a suggestion, a recap or a compaction, in a header."""
_OFF_FOR_OTHER_URLS = {
    "ENABLE_TOOL_SEARCH": "true",
    "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1",
}
"""What Claude Code does for Anthropic's own URL alone, unless it is told to."""
_DECIDES_THE_HOST = re.compile(
    r"ANTHROPIC_\w*(BASE_URL|RESOURCE)|AWS_\w+|CLOUD_ML_REGION"
    r"|CLAUDE_CODE_USE_(BEDROCK|MANTLE|ANTHROPIC_AWS|VERTEX|FOUNDRY)"
)
_UNSUPPORTED = ("CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD", "CLAUDE_CODE_CLIENT_CERT")
_GO_DIRECT = "let it go direct: give no --route, and run `keepwarm set direct=auto`"
_LOST_BY_ROUTING = "Remote Control, server-managed settings, the status line and /keepalive"
_ALIASES = {"opus": "claude-opus-5-6", "sonnet": "claude-sonnet-5-6", "haiku": "claude-haiku-5-5"}
"""For `doctor` alone. What an alias means moves with Claude Code's version."""


class ClaudeCode(Agent):
    name = "claude"
    routed_by = "its base URL"
    why_no_requests = "If you did send a prompt, `keepwarm doctor` says what is missing."

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        asks_for_help = find_flag(arguments, "-h", "--help", "-v", "--version")
        return not asks_for_help and SUBCOMMANDS.isdisjoint(arguments[:1])

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        if flag := find_flag(typed.command[1:], *RUNS_ELSEWHERE):
            remedy = "run `keepwarm install claude`, and start Claude Code by itself"
            raise Problem(f"with {flag}, the session would outlive this run", remedy)
        if not chosen and load_settings(typed.overrides).direct != "never":
            return []
        _check_that_it_can_be_routed(typed)
        clouds = settings.clouds_in_use(typed.environment)
        # A lone route can mean nothing but the one upstream.
        lone = chosen[0] if len(chosen) == 1 and len(clouds) < 2 and chosen[0].url else None
        routes = [cloud.route(typed.environment, lone) for cloud in clouds]
        return routes or ([lone] if lone else settings.upstreams(typed.environment))

    def way(self, typed: Invocation) -> tuple[str, Sequence[str]]:
        if self.routes(typed, []):
            return "routed by its base URL, since you set direct=never", [_LOST_BY_ROUTING]
        if plugin.is_enabled():
            return "goes direct, with the plugin", []
        return "goes direct, but only under `keepwarm run` until `keepwarm install claude`", []

    def problems(self) -> list[Problem]:
        return plugin.problems()

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        chosen = settings.in_force(typed)
        variables = table(chosen, "env")
        named = text(variables, "ANTHROPIC_MODEL") or text(chosen, "model")
        alias = named.removesuffix("[1m]") or "opus"
        pinned = text(variables, f"ANTHROPIC_DEFAULT_{alias.upper()}_MODEL")
        keys = variables.get("ANTHROPIC_API_KEY"), variables.get("ANTHROPIC_AUTH_TOKEN")
        has_key = any(keys) or chosen.get("apiKeyHelper")
        is_login = not (has_key or settings.clouds_in_use(variables))
        is_login = is_login and (bool(routes) or not _last_paid_by_the_token())
        return ModelChoice(
            pinned or _ALIASES.get(alias, named),
            (routes or settings.upstreams(variables))[0],
            plan_login=is_login and bool(routes),
            obstacle=None if routes else _obstacle(typed),
            only_held=is_login and not routes,
        )

    def network(self, typed: Invocation) -> Network:
        return Network.read(typed.environment, https=HTTPS + HTTP + ALL, http=HTTPS + HTTP + ALL)

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        program, *arguments = typed.command
        shell, routes = typed.environment, link.spec.routes
        if not routes:
            mod = plugin.laid_out_for_a_run()
            if plugin.why_not_for_a_run(typed):
                return typed
            # The resume command that Claude Code prints names our folder, or an older one.
            folders, others = take_option(arguments, "--plugin-dir")
            kept = [f"--plugin-dir={one}" for one in folders if Path(one).parent != mod.parent]
            arguments = arguments if len(kept) == len(folders) else [*kept, *others]
            return typed.routed({}, [program, f"--plugin-dir={mod}", *arguments])
        restored = _OFF_FOR_OTHER_URLS if routes[0].url == settings.ANTHROPIC else {}
        wanted = _SAYS_PURPOSES | restored
        moved = {name: value for name, value in wanted.items() if name not in shell}
        for cloud, route in zip(clouds := settings.clouds_in_use(shell), routes, strict=False):
            moved |= cloud.moved_to(link.url(route.name), shell)
        if not clouds:
            moved[settings.BASE_URL] = link.url(routes[0].name)
        return typed.routed(moved | loopback_exemption(shell))


def _obstacle(typed: Invocation) -> Problem | None:
    refusal = plugin.why_blocked(typed)
    if not (refusal or plugin.is_enabled()):
        refusal = plugin.why_not_for_a_run(typed)
    if not refusal:
        return None
    remedy = (
        "have mods allowed. Or, with a key and if your administrator agrees, run `keepwarm set "
        f"direct=never` and `keepwarm run -- claude`, which costs {_LOST_BY_ROUTING}"
    )
    return Problem(f"Claude Code says that {refusal}", remedy)


def _last_paid_by_the_token() -> bool:
    """A Console account signs in as a plan does, so only replies have shown who pays."""
    if not ledger_file().exists():
        return False
    query = "SELECT notional FROM calls WHERE agent = 'claude' ORDER BY id DESC LIMIT 1"
    with Ledger(ledger_file()) as ledger, ledger.database.reading() as database:
        return any(not notional for (notional,) in database.execute(query))


def _check_that_it_can_be_routed(typed: Invocation) -> None:
    """Its settings win over the shell, and only Claude Code knows which of them it trusts."""
    for place, layer in settings.layers(typed).items():
        for name in table(layer, "env"):
            if name in NETWORK_VARIABLES or _DECIDES_THE_HOST.fullmatch(name):
                raise Problem(f"{place} sets {name}", f"move that to your shell, or {_GO_DIRECT}")
        if layer.get("awsCredentialExport"):
            raise Problem("the proxy cannot sign with awsCredentialExport", _GO_DIRECT)
    for name in _UNSUPPORTED:
        if is_on(table(settings.in_force(typed), "env"), name):
            raise Problem(f"the proxy does not support {name}", _GO_DIRECT)


AGENT = ClaudeCode()
