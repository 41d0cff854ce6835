"""Serves the report's page on loopback, to whoever has its secret URL.

The page's buttons are relayed to a proxy's control API, whose token never reaches the browser.
"""

import asyncio
import socket
import time
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated

import msgspec
from aiohttp import web

from keepwarm.control.spec import ProxySpec, new_secret
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.report.figures import parse_moment
from keepwarm.report.orders import OrderResult, PageOrder, give
from keepwarm.report.page import fill, page_contents
from keepwarm.report.running import LiveSession, Lookout, Running
from keepwarm.server.gate import Gate, Refusal
from keepwarm.store import files
from keepwarm.store.reading import SessionTotal, read_ledger
from keepwarm.store.settings import load_settings

_MOST_RUNNING = 20
_MOST_ROWS = 100
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page itself holds the rest.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Query(msgspec.Struct):
    since: str = ""
    session: str = ""
    shown: str = ""
    """The session that the page opened by itself, which then stays."""
    page: int = 1
    more: Annotated[int, msgspec.Meta(ge=0, le=9)] = 0
    """Each step makes the tables ten times as long."""
    everyone: bool = False


@asynccontextmanager
async def serving(listener: socket.socket, *, simulated: bool = False) -> AsyncIterator[str]:
    """Yields the page's URL."""
    spec = ProxySpec(secret=new_secret())
    gate, url = Gate(spec), spec.url_on(listener.getsockname()[1]) + "/"
    lookout = Lookout()

    async def handle(request: web.Request) -> web.Response:
        try:
            path = gate.admit(request).partition("?")[0]
            if request.method == "POST":
                order = msgspec.json.decode(await request.read(), type=PageOrder)
                answer = await asyncio.to_thread(_relay, path, order, lookout)
                return web.json_response(answer._asdict(), headers=_HEADERS)
            query = msgspec.convert(dict(request.query), _Query, strict=False)
            text, kind = await asyncio.to_thread(_resource, path, query, lookout, simulated)
            return web.Response(text=text, content_type=kind, headers=_HEADERS)
        except Refusal as refusal:
            return web.Response(status=refusal.status, text=f"{refusal}\n", headers=_HEADERS)
        except msgspec.DecodeError as error:
            return web.Response(status=400, text=f"{error}\n", headers=_HEADERS)

    async def add_slash(request: web.Request) -> web.Response:
        """The page's links are relative to its folder."""
        raise web.HTTPFound(request.rel_url.with_path(f"{request.path}/", keep_query=True))

    app = web.Application()
    app.router.add_get(f"/{spec.secret}", add_slash)
    app.router.add_get("/{path:.*}", handle)
    app.router.add_post("/{path:.*}", handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1.0)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield url
    finally:
        await runner.cleanup()


def _resource(path: str, query: _Query, lookout: Lookout, simulated: bool) -> tuple[str, str]:
    if path == "/dashboard.js":
        return fill("dashboard.js"), "text/javascript"
    if path not in ("/", "/running"):
        raise Refusal(404, "there is no such page")
    try:
        since = parse_moment(query.since, time.time()) if query.since else None
    except UsageError as error:
        raise Refusal(400, f"since: {error}") from error
    running = lookout.look()  # First, since a proxy that is asked writes what it has pending.
    view = {"live": True, "chosen": query, "revision": _revision(since, running.warm)}
    listed = _listed(running, None if query.everyone else _MOST_RUNNING)
    view |= {"running": running, "listed": listed}
    if path == "/running":
        return fill("running.html", **view), "text/html"
    session, most = query.session or query.shown, _MOST_ROWS * 10**query.more
    try:
        view |= page_contents(since, session, query.page, most=most, warm=running.warm)
    except KeepwarmError as error:
        view["fault"] = str(error)
    return fill("dashboard.html", simulated=simulated, **view), "text/html"


def _listed(running: Running, most: int | None) -> list[tuple[LiveSession, SessionTotal]]:
    """Each with the ledger's account of it. The oldest comes first, so no request moves a row."""
    by_use = sorted(running.sessions.values(), key=lambda one: one.conversations[0]["idle_s"])
    shown = {one.name: one for one in by_use[:most] + [one for one in by_use if one.held_for_s]}
    stored = {}
    with suppress(KeepwarmError), read_ledger(files.ledger_file()) as ledger:
        stored = {name: ledger.whole_session(name) for name in shown}
    listed = [(one, stored.get(name) or one.as_total()) for name, one in shown.items()]
    return sorted(listed, key=lambda pair: (pair[1].first_at or 0, pair[1].name))


def _revision(since: float | None, warm: frozenset[str]) -> int:
    """It differs once anything does that the report is made from: the ledger, the settings, a
    fault in either, the sessions that are warm, or the minute at which the period begins.
    """
    sources: list[object] = [since and since // 60, sorted(warm)]
    for read in (_ledger_revision, load_settings):
        try:
            sources.append(read())
        except KeepwarmError as error:
            sources.append(error)
    return zlib.crc32(ascii(sources).encode())


def _ledger_revision() -> str:
    with read_ledger(files.ledger_file()) as ledger:
        return ledger.revision()


def _relay(path: str, order: PageOrder, lookout: Lookout) -> OrderResult:
    if path not in ("/hold", "/done"):
        raise Refusal(404, "there is no such button")
    return give(path[1:], order, lookout.look().sessions.get(order.session))
