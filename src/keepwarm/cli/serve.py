import asyncio
import ipaddress
import json
import os
import re
import shlex
import socket
from functools import partial

import click

from keepwarm.agents.base import loopback_exemption
from keepwarm.agents.claude.sessions import OpenSessions
from keepwarm.agents.generic import SDKS, variables_of
from keepwarm.bridges.hooks import agent_endpoints
from keepwarm.cli.output import json_option, route_option, set_option
from keepwarm.control.spec import LOOPBACK, ProxySpec, Route, listen, parse_routes
from keepwarm.control.words import settings_line
from keepwarm.engine.protocol import Signal
from keepwarm.errors import UsageError
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.server.logs import log, log_call, logging_to_stderr
from keepwarm.server.metrics import monitor_routes
from keepwarm.server.process import run_process
from keepwarm.server.serving import RunningProxy, serving
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.system import IS_WINDOWS
from keepwarm.system.loop import stop_on_signals
from keepwarm.system.programs import exporting
from keepwarm.text import counted
from keepwarm.urls import is_loopback

ACCESS_TOKEN = "KEEPWARM_ACCESS_TOKEN"
METRICS_TOKEN = "KEEPWARM_METRICS_TOKEN"
_TOKEN = re.compile(r"[A-Za-z0-9._~-]{16,256}")
_FOR_CLAUDE = (
    ("ENABLE_TOOL_SEARCH", "true", "or Claude Code sends every tool's schema"),
    ("CLAUDE_CODE_GATEWAY_HINT_HEADERS", "1", "it then says what a request is for"),
)
_DRAIN_S = 600
_LOOK_EVERY_S = 1


@click.command()
@click.option(
    "--host",
    default=LOOPBACK,
    show_default=True,
    metavar="ADDRESS",
    help=f"An IP address to listen on. Beyond loopback, {ACCESS_TOKEN} must be set.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8377, show_default=True, help="0 picks one."
)
@route_option
@set_option
@click.option("--log-json", is_flag=True, help="Log every call and warning as a line of JSON.")
@json_option
def serve(
    host: str,
    port: int,
    routes: tuple[str, ...],
    assignments: tuple[str, ...],
    log_json: bool,
    as_json: bool,
) -> None:
    """Run a proxy until it is stopped, and print the base URLs to give your agents.

    With an access token it is a team's gateway, which keeps clients apart by their provider keys.
    SIGTERM or Ctrl-C lets streams finish, for up to 10 minutes; a second one does not wait.
    """
    host, token = _address(host), _token_in(ACCESS_TOKEN)
    if IS_WINDOWS and (token or not is_loopback(host)):
        why = "Windows lets it hold too few connections"
        raise UsageError(f"a gateway needs Linux, since {why}; omit --host and {ACCESS_TOKEN}")
    if not token and not is_loopback(host):
        how = f"export {ACCESS_TOKEN}=$(openssl rand -hex 16)"
        raise UsageError(f"--host {host} lets other machines in, so it needs a token: {how}")
    overrides = parse_assignments(assignments)
    chosen = tuple(_with_url(route, overrides) for route in parse_routes(routes))
    spec = ProxySpec(chosen, overrides, secret=token, gateway=bool(token))
    metrics_token = _token_in(METRICS_TOKEN)
    with listen(port, host) as listener, logging_to_stderr(as_json=log_json):
        run_process(_serve(spec, listener, metrics_token, log_json=log_json, as_json=as_json))


def _with_url(route: Route, overrides: dict[str, str]) -> Route:
    name = route.name
    if url := route.url or load_settings(overrides).route(name).url or BUILT_IN_ROUTES.get(name):
        return Route(name, url)
    raise UsageError(f"{name} is no built-in route; give NAME=URL, or {', '.join(BUILT_IN_ROUTES)}")


def _address(host: str) -> str:
    try:
        return str(ipaddress.ip_address(LOOPBACK if host == "localhost" else host.strip("[]")))
    except ValueError:
        raise UsageError("--host takes an IP address, such as 0.0.0.0 or ::") from None


def _token_in(variable: str) -> str:
    token = os.environ.get(variable, "").strip()
    if token and not _TOKEN.fullmatch(token):
        raise UsageError(f"{variable} must be 16 to 256 letters, digits, '-', '_', '.' or '~'")
    return token


async def _serve(
    spec: ProxySpec, listener: socket.socket, metrics_token: str, *, log_json: bool, as_json: bool
) -> None:
    stop = stop_on_signals()
    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    monitor = partial(monitor_routes, token=metrics_token)
    async with serving(spec, listener, agent_endpoints, monitor=monitor) as proxy:
        if log_json:
            proxy.driver.recorder.listeners.append(log_call)
        status = await proxy.control.status()
        if as_json or log_json:
            click.echo(json.dumps({"url": url, "routes": proxy.routes.urls()}))
        else:
            click.echo(f"Listening on {url}\n{settings_line(status['settings'])}")
            base = f"{url}/${ACCESS_TOKEN}" if spec.gateway else url
            click.echo(_what_to_paste(base, proxy.routes.urls(), spec))
        for warning in status["warnings"]:
            log.warning("%s", warning)
        if not is_loopback(host):
            log.warning("this is plain HTTP, and clients send their keys; put TLS in front of it")
        watching = None if spec.gateway else asyncio.create_task(_end_closed_sessions(proxy))
        await stop.wait()
        if watching:
            watching.cancel()
        stop.clear()
        await _drain(proxy, stop)


async def _end_closed_sessions(proxy: RunningProxy) -> None:
    sessions = OpenSessions()
    while True:
        if closed := await asyncio.to_thread(sessions.newly_closed):
            for name in closed.intersection(proxy.driver.engine.sessions):
                proxy.control.signal(name, Signal.EXITED)
        await asyncio.sleep(_LOOK_EVERY_S)


async def _drain(proxy: RunningProxy, stop_now: asyncio.Event) -> None:
    if waiting := proxy.forwarder.in_flight:
        log.warning("waiting for %s to end; signal again to stop now", counted(waiting, "request"))
    ends = [asyncio.create_task(proxy.drain()), asyncio.create_task(stop_now.wait())]
    await asyncio.wait(ends, timeout=_DRAIN_S, return_when=asyncio.FIRST_COMPLETED)
    for end in ends:
        end.cancel()


def _what_to_paste(base: str, urls: dict[str, str], spec: ProxySpec) -> str:
    """A variable is offered only for a route that the user has named, and only its own."""
    width = max(map(len, urls))
    lines = [
        "",
        "Put a route in place of the URL that a program uses, and keep the rest of the path:",
    ]
    lines += [f"  {base}/{name:{width}}  ->  {url}" for name, url in urls.items()]
    exports = []
    for route in spec.routes:
        if route.name in SDKS:
            is_root = route.url == BUILT_IN_ROUTES.get(route.name)
            rest = SDKS[route.name][1].removeprefix(route.url) if is_root else ""
            exports.append(exporting(variables_of(route.name)[0], f"{base}/{route.name}{rest}"))
        if route.name == "anthropic":
            exports += [f"{exporting(name, value)}  # {why}" for name, value, why in _FOR_CLAUDE]
    if not spec.gateway and (exempt := loopback_exemption(os.environ)):
        exports += [exporting(name, shlex.quote(hosts)) for name, hosts in exempt.items()]
    if exports:
        lines += ["", "For the program that is to use it:", *(f"  {one}" for one in exports)]
    if spec.network.http_proxy and not spec.network.https_proxy:
        lines += [
            "",
            "HTTPS requests leave directly. To send them through your proxy, set HTTPS_PROXY.",
        ]
    return "\n".join(lines)
