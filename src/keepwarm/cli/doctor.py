import os
import sys

import click

from keepwarm.agents.base import known_agents
from keepwarm.cli.output import json_option, print_json
from keepwarm.demo.selftest import self_test, system_facts
from keepwarm.launcher.checkup import Check, check_everything
from keepwarm.text import printable

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_INDENT = " " * 26


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check the set-up, and say whether each agent would be kept warm from this folder.

    It also tries a proxy against the simulator, and calls no provider. The exit status is 1 if it
    finds a fault.
    """
    checks = [system_facts(), self_test(), *check_everything(dict(os.environ))]
    healthy = all(check.result != "fault" for check in checks)
    if as_json:
        print_json({"ok": healthy, "checks": [_as_data(check) for check in checks]})
    else:
        shown = [check for check in checks if check.result != "absent"]
        for check in shown:
            _show(check)
        if len(checks) - len(shown) == len(known_agents()):
            click.echo(f"No agent was found on PATH. keepwarm knows {', '.join(known_agents())}.")
    sys.exit(0 if healthy else 1)


def _show(check: Check) -> None:
    result = click.style(f"{check.result:8}", fg=_COLOURS[check.result])
    click.echo(f"{result} {check.name:16} {printable(check.finding, 1000)}")
    for route in check.routes:
        click.echo(f"{_INDENT}{route.name} -> {route.url}{' (login)' if route.token_file else ''}")
    if check.remedy:
        click.echo(f"{_INDENT}{printable(check.remedy, 1000)}")


def _as_data(check: Check) -> dict[str, object]:
    routes = [
        {"name": r.name, "url": r.url, "login": bool(r.token_file), "estimates_s": r.estimates}
        for r in check.routes
    ]
    return vars(check) | {"remedy": check.remedy or None, "routes": routes}
