"""`install` and `uninstall`: Claude Code gets a plugin, Pi an extension, others a wrapper."""

from pathlib import Path

import click

from keepwarm.agents.claude import plugin
from keepwarm.agents.pi import install as pi
from keepwarm.cli.output import json_option, print_json, warn
from keepwarm.launcher import wrappers
from keepwarm.launcher.wrappers import WRAPPED_AGENTS, Changes
from keepwarm.text import printable

_AGENTS = ("pi", "claude", *WRAPPED_AGENTS)
_REHASH = "A bash that is already open may need `hash -r`."
_agent_argument = click.argument("agent", type=click.Choice(_AGENTS, case_sensitive=False))


@click.command()
@_agent_argument
@json_option
def install(agent: str, as_json: bool) -> None:
    """Make an agent's plain command go through keepwarm.

    Claude Code gets a plugin, and Pi one file in its extensions folder. The others get a small
    wrapper, and three lines in the start-up files of bash, zsh and fish that put it on PATH. If
    keepwarm is ever gone or broken, the agent starts without it. An upgrade of either needs no
    new install.
    """
    install_agent(agent, as_json=as_json)


@click.command()
@_agent_argument
@json_option
def uninstall(agent: str, as_json: bool) -> None:
    """Put back what `install` changed. Your settings and the ledger stay."""
    if agent == "pi":
        changes = Changes([f"Removed {_file_of(agent)}"] if pi.uninstall() else [])
    else:
        changes = wrappers.uninstall(agent)
    notes = [_REHASH] if changes.done and agent != "pi" else []
    if agent == "claude" and plugin.uninstall(wrappers.find_agent(agent)):
        changes.done.append(f"Removed the plugin in {_file_of(agent)}")
    lines = [*changes.done, *notes] or [f"Not installed: there is no {_file_of(agent)}"]
    _report(agent, changes, lines, installed=False, as_json=as_json)


def installable() -> list[str]:
    """The agents that are on PATH and not yet covered."""
    return [name for name in _AGENTS if wrappers.find_agent(name) and not _file_of(name).exists()]


def install_agent(agent: str, *, as_json: bool = False) -> None:
    if agent == "pi":
        done = [f"Installed {_file_of(agent)}"] if pi.install() else []
        changes = Changes(done, list(map(str, pi.problems())))
    elif agent == "claude":
        is_new = plugin.install(wrappers.find_agent(agent))
        changes = wrappers.uninstall(agent) if wrappers.wrapper_file(agent).exists() else Changes()
        if changes.done:
            changes.warnings.append(_REHASH)
        if is_new:
            changes.done.insert(0, f"Installed the plugin in {_file_of(agent)}")
    else:
        changes = wrappers.install(agent)
    if not wrappers.find_agent(agent):
        changes.warnings.append(f"{agent} is not on your PATH")
    advice = f"Start {agent} as usual; one that is running needs a restart."
    if agent in WRAPPED_AGENTS and not wrappers.is_in_effect(agent):
        advice = f"Open a new terminal, and start {agent} as usual."
    lines = [*(changes.done or [f"Already installed: {_file_of(agent)}"]), advice]
    _report(agent, changes, lines, installed=True, as_json=as_json)


def _file_of(agent: str) -> Path:
    if agent == "claude":
        return plugin.installed_folder()
    return pi.loader_file() if agent == "pi" else wrappers.wrapper_file(agent)


def _report(
    agent: str, changes: Changes, lines: list[str], *, installed: bool, as_json: bool
) -> None:
    if as_json:
        result = {"agent": agent, "file": str(_file_of(agent)), "installed": installed}
        result |= {"changed": bool(changes.done), "changes": changes.done}
        print_json(result | {"warnings": changes.warnings})
        return
    for line in lines:
        click.echo(printable(line, 1000))
    for warning in changes.warnings:
        warn(printable(warning, 1000))
