"""opencode. Its two generations share a command and little else, so each has a folder."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.configuration import find_flag
from keepwarm.agents.opencode import v1, v2
from keepwarm.agents.opencode.config import INLINE_CONFIG, inline_config, subcommand
from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import named_apart, permitted, route_to
from keepwarm.control.spec import Route
from keepwarm.store.files import state_folder, write_private

SUBCOMMANDS = {
    *("agent", "api", "attach", "auth", "completion", "db", "debug", "export", "github", "import"),
    *("mcp", "models", "pair", "plug", "plugin", "providers", "reload", "service", "session"),
    *("stats", "uninstall", "update", "upgrade"),
}
# The background service, which `serve --service` starts, would outlive our proxy.
NO_SESSION_FLAGS = ("-h", "--help", "-v", "--version", "--completions", "--login", "--service")


class Generation(Protocol):
    def recognises(self, typed: Invocation) -> bool:
        """Whether the program has what this generation is routed by. No version is compared."""

    def upstreams(self, typed: Invocation) -> dict[str, str]:
        """Returns the base URL of each provider that can be routed, by opencode's id for it."""

    def behind(self, typed: Invocation, link: Link) -> Invocation: ...

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice: ...


GENERATIONS: tuple[Generation, ...] = (v2, v1)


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
        found = _generation(typed).upstreams(typed).items()
        named = named_apart(route_to(url, otherwise_named=id_, provider=id_) for id_, url in found)
        if routes := permitted(named, chosen):
            return routes
        raise Problem(
            "opencode has no provider that keepwarm can route",
            "add a key with `opencode auth login`",
        )

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        return _generation(typed).behind(typed, link)

    def mcp_servers(self, typed: Invocation) -> tuple[str, ...]:
        """opencode 2 announces their tools in a message, and its list of tools stays the same."""
        return v1.mcp_servers(typed) if _generation(typed) is v1 else ()

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        return _generation(typed).model_choice(typed, routes)


def _generation(typed: Invocation) -> Generation:
    """Each question delays the start, so the generation that last answered is asked first."""
    note, program = state_folder() / "opencode-1", _identity(typed)
    was_first = False
    with suppress(OSError):
        was_first = note.read_bytes() == program.encode()
    for generation in reversed(GENERATIONS) if was_first else GENERATIONS:
        if generation.recognises(typed):
            if generation is v1 and program and not was_first:
                with suppress(OSError):
                    write_private(note, program)
            return generation
    raise Problem("opencode could not read its settings", "`opencode debug config` says why")


def _identity(typed: Invocation) -> str:
    """It changes when the program is replaced."""
    program = shutil.which(typed.command[0], path=typed.environment.get("PATH"))
    status = Path(program).stat() if program else None
    return f"{status.st_ino} {status.st_ctime_ns}" if status else ""


AGENT = Opencode()
