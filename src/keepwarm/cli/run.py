import os
from contextlib import suppress

import click

from keepwarm.agents.base import Invocation
from keepwarm.cli.output import route_option, set_option
from keepwarm.control.spec import parse_routes
from keepwarm.launcher.foreground import exit_like
from keepwarm.launcher.launch import launch
from keepwarm.store.keys import parse_assignments


@click.command(context_settings={"allow_interspersed_args": False})
@route_option
@set_option
@click.argument("command", nargs=-1, required=True, metavar="-- AGENT [ARGUMENT]...")
def run(routes: tuple[str, ...], assignments: tuple[str, ...], command: tuple[str, ...]) -> None:
    """Start an agent behind its own proxy, and print a summary when it ends.

    Pi, Kimi Code, Claude Code, Codex and opencode are routed with their logins intact. Any other
    program gets OPENAI_BASE_URL and ANTHROPIC_BASE_URL. The exit status is the agent's own.
    """
    typed = Invocation(command, dict(os.environ))
    exit_like(launch(typed, parse_routes(routes), parse_assignments(assignments), _say))


def _say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone, and the agent's exit status must stand.
        click.echo(f"keepwarm: {message}", err=True)
