"""opencode: its inline configuration moves each provider that the user has set up.

A plugin for its terminal interface shows our line, and says which session the user is in.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.configuration import find_flag, first_word, last_option, merged, text
from keepwarm.agents.opencode.config import INLINE_CONFIG, inline_config, resolved_config, upstreams
from keepwarm.agents.routes import named_apart, permitted, route_to
from keepwarm.control.spec import Route
from keepwarm.errors import KeepwarmError
from keepwarm.store.files import write_private

PLUGIN = Path(__file__).with_name("plugin.tsx")
TUI_CONFIG = "OPENCODE_TUI_CONFIG"
SUBCOMMANDS = {
    *("agent", "attach", "auth", "completion", "db", "debug", "export", "github", "import", "mcp"),
    *("models", "plug", "plugin", "providers", "session", "stats", "uninstall", "upgrade"),
}
SESSION_SUBCOMMANDS = {"acp", "pr", "run", "serve", "web"}
VALUED_OPTIONS = {
    *("-m", "--model", "-s", "--session", "--agent", "--cors", "--hostname", "--log-level"),
    *("--mdns-domain", "--port", "--prompt", "--replay-limit"),
}


class Opencode(Agent):
    name = "opencode"
    routed_by = INLINE_CONFIG
    why_no_requests = (
        "Either no prompt was sent, or its provider has no route: see `keepwarm doctor`."
    )

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        asks_for_help = find_flag(arguments, "-h", "--help", "-v", "--version")
        return not asks_for_help and first_word(arguments, valued=VALUED_OPTIONS) not in SUBCOMMANDS

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        if find_flag(typed.command[1:], "--attach"):
            raise KeepwarmError("with --attach, the server sends the requests; run that instead")
        inline_config(typed.environment)
        found = upstreams(typed, _project(typed.command[1:])).items()
        named = named_apart(route_to(url, otherwise_named=id_, provider=id_) for id_, url in found)
        if routes := permitted(named, chosen):
            return routes
        raise KeepwarmError(
            "opencode has no provider that keepwarm can route; add a key with `opencode auth login`"
        )

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        moved = {
            route.provider: {"options": {"baseURL": link.url(route.name)}}
            for route in link.spec.routes
            if route.provider
        }
        config = merged(inline_config(typed.environment), {"provider": moved})
        added = {INLINE_CONFIG: json.dumps(config, ensure_ascii=False)}
        if not typed.environment.get(TUI_CONFIG):  # There is room for only one such file.
            write_private(
                path := link.scratch / "tui.json", json.dumps({"plugin": [PLUGIN.as_uri()]})
            )
            added[TUI_CONFIG] = str(path)
        return typed.routed(added)

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        provider, _, model = text(resolved_config(typed, None), "model").partition("/")
        return ModelChoice(model, next((r for r in routes if r.provider == provider), None))


def _project(arguments: Sequence[str]) -> str | None:
    """The folder whose settings count, where that is not the current one."""
    folder = first_word(arguments, valued=VALUED_OPTIONS)
    if folder in SESSION_SUBCOMMANDS:
        folder = last_option(arguments, "--dir", "--cwd")
    return folder if folder and Path(folder).is_dir() else None


AGENT = Opencode()
