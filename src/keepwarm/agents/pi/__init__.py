"""Pi, which is routed from within: only it knows which provider is in use, and with what token."""

import json
from collections.abc import Sequence
from pathlib import Path

from keepwarm.agents.base import Agent, Invocation, Link
from keepwarm.agents.configuration import find_flag, take_option
from keepwarm.agents.pi import install
from keepwarm.control import registry
from keepwarm.control.spec import Route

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

    def warnings(self) -> list[str]:
        return install.warnings()

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        return []  # The extension adds each as Pi comes to use it.

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        run = {
            "url": link.spec.url_on(link.port),
            "registry": str(registry.file_of(link.spec.name)),
            "routes": {route.name: route.url for route in link.spec.routes},
        }
        program, *arguments = typed.command
        command = [program, "-e", str(EXTENSION), *arguments]
        return typed.routed({"KEEPWARM_PI": json.dumps(run)}, command)


AGENT = Pi()
