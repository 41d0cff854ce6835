import json
import logging
import socket

import click

from keepwarm.cli.output import json_option, route_option, set_option, warn
from keepwarm.control.spec import ProxySpec, listen, parse_routes
from keepwarm.control.words import settings_line
from keepwarm.server.process import run_process, stop_on_signals
from keepwarm.server.serving import Proxy, serving
from keepwarm.store.keys import parse_assignments

_DRAIN_S = 600


@click.command()
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8377, show_default=True, help="0 picks one."
)
@route_option
@set_option
@json_option
def serve(port: int, routes: tuple[str, ...], assignments: tuple[str, ...], as_json: bool) -> None:
    """Run a proxy until it is stopped, and print the base URLs to give your agents."""
    spec = ProxySpec(parse_routes(routes), parse_assignments(assignments))
    logging.basicConfig(format="keepwarm: %(message)s")
    with listen(port) as listener:
        run_process(_serve(spec, listener, as_json))


async def _serve(spec: ProxySpec, listener: socket.socket, as_json: bool) -> None:
    stop = stop_on_signals()
    async with serving(spec, listener, drain_s=_DRAIN_S) as proxy:
        status = await proxy.control.status()
        if as_json:
            click.echo(json.dumps({"url": proxy.url, "routes": proxy.routes.urls()}))
        else:
            click.echo(f"Listening on {proxy.url}\n{settings_line(status['settings'])}")
            click.echo(_what_to_paste(proxy))
        for warning in status["warnings"]:
            warn(warning)
        await stop.wait()


def _what_to_paste(proxy: Proxy) -> str:
    urls = proxy.routes.urls()
    width = max(map(len, urls))
    name, url = next(iter(urls.items()))
    base = f"{proxy.url}/{name}"
    lines = ["", "Put a route in place of the provider's URL, and keep the rest of the path:"]
    lines += [f"  {proxy.url}/{name:{width}}  ->  {url}" for name, url in urls.items()]
    lines += ["", "For example:"]
    lines += [f"  export OPENAI_BASE_URL={base}{'' if url.endswith('/v1') else '/v1'}"]
    lines += [f"  export ANTHROPIC_BASE_URL={proxy.url}/anthropic"]
    lines += ["  export ENABLE_TOOL_SEARCH=true  # or Claude Code sends every tool's schema"]
    return "\n".join(lines)
