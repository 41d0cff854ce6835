import os

import click

from keepwarm.agents.base import Invocation
from keepwarm.cli.output import route_option, set_option
from keepwarm.control.spec import parse_routes
from keepwarm.errors import UsageError
from keepwarm.launcher.launch import launch
from keepwarm.launcher.wrappers import without_wrappers
from keepwarm.store.keys import parse_assignments
from keepwarm.system.programs import exit_like


@click.command(context_settings={"allow_interspersed_args": False})
@route_option
@set_option
@click.option(
    "--fail-open", is_flag=True, help="If keepwarm cannot serve the agent, start it without."
)
@click.option(
    "--fail-on-miss",
    is_flag=True,
    help="Exit with 1 if the program broke its own prefix or left out a cache marker.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- AGENT [ARGUMENT]...")
def run(
    routes: tuple[str, ...],
    assignments: tuple[str, ...],
    fail_open: bool,
    fail_on_miss: bool,
    command: tuple[str, ...],
) -> None:
    """Start an agent behind its own proxy, and print a summary when it ends.

    Pi, Kimi Code, Claude Code, Codex and opencode are routed with their logins intact. For any
    other program, keepwarm stands in for each base URL that is set, such as OPENAI_BASE_URL, or
    that --route names. The exit status is the agent's own.
    """
    if fail_open and fail_on_miss:
        raise UsageError("give --fail-open or --fail-on-miss, not both: no proxy means no verdict")
    options = [f"--set={assignment}" for assignment in assignments]
    if fail_on_miss:
        options.append("--fail-on-miss")
    chosen, overrides = parse_routes(routes), parse_assignments(assignments)
    typed = Invocation(command, without_wrappers(os.environ), overrides, options)
    exit_like(launch(typed, chosen, fail_open=fail_open, fail_on_miss=fail_on_miss))
