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

from keepwarm.control.registry import is_running
from keepwarm.control.spec import ProxySpec, new_secret
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.report.figures import parse_moment
from keepwarm.report.orders import PageOrder, give
from keepwarm.report.page import fill, page_contents, stored_settings
from keepwarm.report.running import LiveSession, Lookout, Running
from keepwarm.server.gate import Gate, Refusal
from keepwarm.store import files
from keepwarm.store.reading import SessionTotal, read_ledger

_MOST_RUNNING = 20
_MOST_ROWS = 100
_NOT_THIS_ONE = (
    "Each start of `keepwarm dashboard` has a new address. Open the one that it printed."
)
_OFF = "Probes are off, so keepwarm only observes. `keepwarm on` allows them."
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
    aimed: str = ""
    """The session under the pointer, which is listed for as long as it runs."""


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
                if path not in ("/hold", "/done"):
                    raise Refusal(404, "there is no such button")
                answer = await asyncio.to_thread(give, path[1:], order, lookout)
                return web.json_response(answer._asdict(), headers=_HEADERS)
            query = msgspec.convert(dict(request.query), _Query, strict=False)
            text, kind = await asyncio.to_thread(_resource, path, query, lookout, simulated)
            return web.Response(text=text, content_type=kind, headers=_HEADERS)
        except Refusal as refusal:
            why = _NOT_THIS_ONE if refusal.status == 403 else refusal
            return web.Response(status=refusal.status, text=f"{why}\n", headers=_HEADERS)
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
    view |= {
        "running": running,
        "listed": _listed(running, query, since),
        "notices": _notices(running),
    }
    if path == "/running":
        return fill("running.html", **view), "text/html"
    session, most = query.session or query.shown, _MOST_ROWS * 10**query.more
    try:
        view |= page_contents(since, session, query.page, most=most, warm=running.warm)
    except KeepwarmError as error:
        view["fault"] = str(error)
    return fill("dashboard.html", simulated=simulated, **view), "text/html"


def _notices(running: Running) -> list[str]:
    """A proxy names a fault in the settings itself, and may have been told to probe by `--set`."""
    settings, fault = stored_settings()
    if running.proxies:
        return running.warnings if running.may_probe else [_OFF, *running.warnings]
    return [] if settings.enabled else [fault or _OFF]


def _listed(
    running: Running, query: _Query, since: float | None
) -> list[tuple[LiveSession, SessionTotal]]:
    """Pair each session with its share of the period, oldest first, so no request moves a row."""
    by_use = sorted(running.sessions.values(), key=lambda one: one.conversations[0]["idle_s"])
    shown = {
        one.name: one
        for rank, one in enumerate(by_use)
        if rank < _MOST_RUNNING or query.everyone or one.held_for_s or one.name == query.aimed
    }
    stored = {}
    with suppress(KeepwarmError), read_ledger(files.ledger_file(), since, is_running) as ledger:
        wholes = filter(None, map(ledger.whole_session, shown))
        stored = {whole.name: whole._replace(sums=ledger.share_of(whole)) for whole in wholes}
    listed = [(one, stored.get(name) or one.as_total()) for name, one in shown.items()]
    return sorted(listed, key=lambda pair: (pair[1].first_at or 0, pair[1].name))


def _revision(since: float | None, warm: frozenset[str]) -> int:
    """It differs once anything does that the report is made from: the ledger, the settings, a
    fault in either, the sessions that are warm, or the minute at which the period begins.
    """
    try:
        with read_ledger(files.ledger_file(), None, is_running) as ledger:
            rows = ledger.revision()
    except KeepwarmError as error:
        rows = str(error)
    return zlib.crc32(
        ascii((since and since // 60, sorted(warm), rows, stored_settings())).encode()
    )
