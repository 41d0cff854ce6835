"""`keepwarm demo`: what probes do, with no key and no network."""

import asyncio

import click

from keepwarm.cli.dashboard import port_option, serve_until_stopped
from keepwarm.cli.output import json_option, print_json
from keepwarm.demo import comparison
from keepwarm.demo.fortnight import fortnight
from keepwarm.demo.stage import scratch_home
from keepwarm.errors import UsageError


@click.command()
@click.option("--dashboard", is_flag=True, help="Serve the dashboard, with two simulated weeks.")
@port_option
@json_option
def demo(dashboard: bool, port: int, as_json: bool) -> None:
    """Play one conversation through the real proxy, with and without probes, and print both bills.

    The provider is simulated. Your own settings and ledger are neither read nor changed.
    """
    if dashboard:
        click.echo("Playing two simulated weeks through the proxy...", err=True)
        with scratch_home():
            serve_until_stopped(port, as_json, simulation=fortnight())
        return
    if port:
        raise UsageError("--port goes with --dashboard")
    without, probed = (asyncio.run(comparison.play(probes=probes)) for probes in (False, True))
    if as_json:
        print_json(comparison.as_json(without, probed))
    else:
        click.echo("\n".join(comparison.in_words(without, probed)))
