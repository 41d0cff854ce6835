"""opencode. Its two generations share a command and little else, so each has a folder."""

from collections.abc import Sequence
from typing import Protocol

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.configuration import find_flag
from keepwarm.agents.opencode import v1, v2
from keepwarm.agents.opencode.config import INLINE_CONFIG, inline_config, subcommand
from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import is_routable, named_apart, permitted, route_to
from keepwarm.control.spec import Route

SUBCOMMANDS = {
    *("agent", "api", "attach", "auth", "completion", "db", "debug", "export", "github", "import"),
    *("mcp", "models", "pair", "plug", "plugin", "providers", "reload", "service", "session"),
    *("stats", "uninstall", "update", "upgrade"),
}
# The background service, which `serve --service` starts, would outlive our proxy.
NO_SESSION_FLAGS = ("-h", "--help", "-v", "--version", "--completions", "--login", "--service")


class Generation(Protocol):
    def upstreams(self, typed: Invocation) -> dict[str, str]:
        """Returns the base URL of each provider that can be routed, by opencode's id for it."""

    def behind(self, typed: Invocation, link: Link) -> Invocation: ...

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice: ...


class Opencode(Agent):
    name = "opencode"
    routed_by = INLINE_CONFIG
    why_no_requests = (
        "Either no prompt was sent, or its provider has no route: see `keepwarm doctor`."
    )

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        return not (find_flag(arguments, *NO_SESSION_FLAGS) or subcommand(arguments) in SUBCOMMANDS)

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        inline_config(typed.environment)
        urls = _generation(typed).upstreams(typed)
        # opencode masks a URL that holds a secret, and fills in ${NAME} only later.
        found = [(id_, url) for id_, url in urls.items() if is_routable(url) and "${" not in url]
        named = named_apart(route_to(url, otherwise_named=id_, provider=id_) for id_, url in found)
        if routes := permitted(named, chosen):
            return routes
        raise Problem(
            "opencode has no provider that keepwarm can route",
            "add a key with `opencode auth login`, or resume a session from its own folder",
        )

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        return _generation(typed).behind(typed, link)

    def mcp_servers(self, typed: Invocation) -> tuple[str, ...]:
        """opencode 2 announces their tools in a message, and its list of tools stays the same."""
        return v1.mcp_servers(typed) if _generation(typed) is v1 else ()

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        return _generation(typed).model_choice(typed, routes)


def _generation(typed: Invocation) -> Generation:
    """No version is compared. opencode 2 declines the other's question at once."""
    return v1 if v1.recognises(typed) else v2


AGENT = Opencode()
