"""Pi, which is routed from within: only it knows which provider is in use, and with what token."""

import json
from collections.abc import Sequence
from pathlib import Path

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.configuration import agent_folder, find_flag, read_settings, take_option, text
from keepwarm.agents.pi import install
from keepwarm.agents.problem import Problem
from keepwarm.control import registry
from keepwarm.control.network import HTTP, HTTPS, Network
from keepwarm.control.spec import Route
from keepwarm.providers.catalog import identify

EXTENSION = Path(__file__).with_name("extension") / "keepwarm.ts"
_SUBCOMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
_PRINT_AND_EXIT = ("-h", "--help", "-v", "--version", "--list-models", "--export")


class Pi(Agent):
    name = "pi"
    routed_by = "its extension"
    why_no_requests = (
        "If Pi was sent a prompt, its provider was not routed; `/keepalive` in Pi says why."
    )

    def talks_to_a_model(self, typed: Invocation) -> bool:
        # Pi knows a subcommand only in first place, once it has taken out this one option.
        _, arguments = take_option(typed.command[1:], "--agent-dir")
        is_subcommand = next(iter(arguments), None) in _SUBCOMMANDS
        return not (is_subcommand or find_flag(arguments, *_PRINT_AND_EXIT))

    def problems(self) -> list[Problem]:
        return install.problems()

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        return []  # The extension adds each as Pi comes to use it.

    def network(self, typed: Invocation) -> Network:
        """Returns what the shell gives. The extension adds what Pi's settings say."""
        return Network.read(typed.environment, https=HTTPS + HTTP, http=HTTP)

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        folder = agent_folder("PI_CODING_AGENT_DIR", ".pi/agent", typed.environment)
        chosen, logins = (read_settings(folder / name) for name in ("settings.json", "auth.json"))
        id_ = text(chosen, "defaultProvider")
        seller = identify(provider_id=id_)
        url = text(read_settings(folder / "models.json"), "providers", id_, "baseUrl")
        route = Route(id_, url or next(iter(seller.routes.values()), ""), id_)
        is_login = text(logins, id_, "type") == "oauth" and not seller.subscription
        return ModelChoice(text(chosen, "defaultModel"), route, plan_login=is_login)

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        """Returns the command with our extension, which reads `KEEPWARM_PI` in keepwarm.ts."""
        run = {
            "url": link.spec.url_on(link.port),
            "registry": str(registry.file_of(link.spec.name)),
            "routes": {route.name: route.url for route in link.spec.routes},
        }
        program, *arguments = typed.command
        command = [program, "-e", str(EXTENSION), *arguments]
        return typed.routed({"KEEPWARM_PI": json.dumps(run)}, command)


AGENT = Pi()
