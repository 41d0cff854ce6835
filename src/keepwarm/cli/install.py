"""`install` and `uninstall`."""

import shutil

import click

from keepwarm.agents.pi import install as pi
from keepwarm.cli.output import json_option, print_json, warn
from keepwarm.text import printable

_agent_argument = click.argument("agent", type=click.Choice(["pi"], case_sensitive=False))


@click.command()
@_agent_argument
@json_option
def install(agent: str, as_json: bool) -> None:
    """Add keepwarm's extension to Pi, so that plain `pi` is covered.

    It writes one file in Pi's extensions folder, and need not be repeated after an upgrade.
    Other agents need nothing installed: start them with `keepwarm run`.
    """
    changed, warnings = pi.install(), pi.warnings()
    if not shutil.which(agent):
        warnings.append("pi is not on your PATH")
    said = "Installed" if changed else "Already installed:"
    message = f"{said} {pi.loader_file()}\nStart pi as usual; one that is running needs a restart."
    _report(agent, as_json, message, installed=True, changed=changed, warnings=warnings)


@click.command()
@_agent_argument
@json_option
def uninstall(agent: str, as_json: bool) -> None:
    """Remove keepwarm's extension from Pi. Your settings and the ledger stay."""
    changed = pi.uninstall()
    message = f"{'Removed' if changed else 'Not installed: there is no'} {pi.loader_file()}"
    _report(agent, as_json, message, installed=False, changed=changed, warnings=[])


def _report(
    agent: str, as_json: bool, message: str, *, installed: bool, changed: bool, warnings: list[str]
) -> None:
    if as_json:
        result = {"agent": agent, "file": str(pi.loader_file()), "installed": installed}
        print_json(result | {"changed": changed, "warnings": warnings})
        return
    click.echo(message)
    for warning in warnings:
        warn(printable(warning, 1000))
