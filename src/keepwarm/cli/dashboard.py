"""`keepwarm dashboard`: the report as a live page."""

import asyncio
import json
from contextlib import AbstractAsyncContextManager, nullcontext

import click

from keepwarm.cli.output import json_option
from keepwarm.control.spec import listen
from keepwarm.system.loop import stop_on_signals

port_option = click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="N",
    help="The dashboard's port on 127.0.0.1.  [default: a free one]",
)


@click.command()
@port_option
@json_option
def dashboard(port: int, as_json: bool) -> None:
    """Serve the report as a live page, with each running conversation's countdown.

    The URL that it prints holds a secret, which keeps other users and web pages out.
    """
    serve_until_stopped(port, as_json)


def serve_until_stopped(
    port: int, as_json: bool, simulation: AbstractAsyncContextManager[None] | None = None
) -> None:
    from keepwarm.report.dashboard import serving  # A plain demo needs none of this.

    async def serve() -> None:
        with listen(port) as listener:
            stop = stop_on_signals()
            async with (
                simulation or nullcontext(),
                serving(listener, simulated=simulation is not None) as url,
            ):
                words = f"Ctrl-C stops the dashboard. Open {url}"
                click.echo(json.dumps({"url": url}) if as_json else words)
                await stop.wait()

    asyncio.run(serve())
