"""Serves the report's page on loopback, to whoever has its secret URL."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiohttp import web

from keepwarm.control.spec import ProxySpec, new_secret
from keepwarm.control.survey import survey
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.money import from_usd
from keepwarm.report.figures import parse_moment
from keepwarm.report.page import fill, ledger_view
from keepwarm.server.gate import Gate, Refusal
from keepwarm.store import files
from keepwarm.store.reading import read_ledger

_MOST_RUNNING = 20
_PROXY_TIMEOUT_S = 2.0
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page itself holds the rest.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serving(listener: socket.socket, *, simulated: bool = False) -> AsyncIterator[str]:
    """Yields the page's URL."""
    spec = ProxySpec(secret=new_secret())
    gate, url = Gate(spec), spec.url_on(listener.getsockname()[1]) + "/"

    async def handle(request: web.Request) -> web.Response:
        try:
            path = gate.admit(request).partition("?")[0]
            text, kind = await asyncio.to_thread(_resource, path, request.query, simulated)
        except Refusal as refusal:
            return web.Response(status=refusal.status, text=f"{refusal}\n", headers=_HEADERS)
        return web.Response(text=text, content_type=kind, headers=_HEADERS)

    async def add_slash(request: web.Request) -> web.Response:
        """The page's links are relative to its folder."""
        raise web.HTTPFound(request.rel_url.with_path(f"{request.path}/", keep_query=True))

    app = web.Application()
    app.router.add_get(f"/{spec.secret}", add_slash)
    app.router.add_get("/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield url
    finally:
        await runner.cleanup()


def _resource(path: str, query: Mapping[str, str], simulated: bool) -> tuple[str, str]:
    chosen = {"since": query.get("since", ""), "session": query.get("session", "")}
    if path == "/dashboard.js":
        return fill("dashboard.js"), "text/javascript"
    if path == "/running":
        return fill("running.html", live=True, chosen=chosen, **_running_view()), "text/html"
    if path != "/":
        raise Refusal(404, "there is no such page")
    try:
        since = parse_moment(chosen["since"], time.time()) if chosen["since"] else None
    except UsageError as error:
        raise Refusal(400, f"since: {error}") from error
    view = _running_view()  # First, since a proxy that is asked writes what it has pending.
    try:
        view |= ledger_view(since, chosen["session"])
    except KeepwarmError as error:
        view["fault"] = str(error)
    page = fill("dashboard.html", live=True, chosen=chosen, simulated=simulated, **view)
    return page, "text/html"


def _running_view() -> dict[str, Any]:
    proxies = [status for _, status in survey(timeout_s=_PROXY_TIMEOUT_S)]
    running = [
        conversation | {"of": session, "net": from_usd(repr(conversation["net_usd"]))}
        for proxy in proxies
        for session in proxy["sessions"]
        for conversation in session["conversations"]
    ]
    revision = ""
    with suppress(KeepwarmError), read_ledger(files.ledger_file()) as ledger:  # The page says why.
        revision = ledger.revision()
    return {
        "proxies": len(proxies),
        "warnings": sorted({warning for proxy in proxies for warning in proxy["warnings"]}),
        "running": sorted(running, key=lambda one: one["idle_s"])[:_MOST_RUNNING],
        "running_count": len(running),
        "revision": revision,
    }
