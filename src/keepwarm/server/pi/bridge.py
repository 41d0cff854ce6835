"""What the extension asks, and the answers. Each call carries all that it needs, so a proxy
that has just been restarted answers as well as the one before it."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec
from aiohttp import web

from keepwarm.control.spec import Route
from keepwarm.control.words import Status, one_line
from keepwarm.engine.protocol import Signal
from keepwarm.engine.reasons import Why
from keepwarm.server.control import Control
from keepwarm.server.gate import Refusal, Routes
from keepwarm.server.pi.command import KeepaliveCommand, Notice, Question
from keepwarm.server.pi.routing import Model, Unrouted, route_for
from keepwarm.store import files
from keepwarm.text import printable
from keepwarm.wire.sender import LONGEST_NAME

Answer: TypeAlias = dict[str, Any]

POLL_S = 1.0
"""The footer's countdown moves once in this time."""
_LEFT_TO_PI = (
    *(Why.OFF, Why.UNSAFE, Why.LEDGER, Why.NO_PRICE, Why.TOO_SMALL),
    *(Why.TURN_RUNNING, Why.RELEASED),
)
_RIVAL = (
    "Another extension also has a /keepalive, and two keepalives would pay twice. "
    "If it is pi-kimi-keepalive, remove it with `pi remove npm:pi-kimi-keepalive`."
)


class Message(msgspec.Struct):
    session: str
    model: Model | None = None
    signal: Signal | None = None
    commands: list[str] = []
    text: str = ""
    answers: list[str | None] = []
    provider: str = ""
    token: str | None = None


class Bridge:
    def __init__(self, control: Control, routes: Routes) -> None:
        self._control, self._driver, self._routes = control, control.driver, routes
        self._command = KeepaliveCommand(control)
        self._tokens = Tokens()

    def endpoints(self) -> list[web.RouteDef]:
        answerers = {
            "hello": self._hello,
            "attach": self._attach,
            "signal": self._signal,
            "poll": self._poll,
            "token": self._token,
            "warmer": self._warmer,
            "command": self._keepalive,
            "complete": self._complete,
        }
        return [
            self._control.endpoint("POST", f"pi/{name}", partial(_handle, answerer))
            for name, answerer in answerers.items()
        ]

    async def _hello(self, message: Message) -> Answer:
        # Pi numbers the commands whose names collide.
        has_rival = any(name.startswith("keepalive:") for name in message.commands)
        return {
            "command": None if files.settings_file().exists() else "setup",
            "notices": [Notice(_RIVAL, "warning")] if has_rival else [],
        }

    async def _attach(self, message: Message) -> Answer:
        """A model call waits for this, so this waits for nothing."""
        await self._signal(message)
        try:
            route = self._route(message)
        except Unrouted:
            return {"route": None}
        self._routes.add(route)
        sources = self._driver.logins.sources
        sources.pop((route.name, route.url), None)
        if message.model and message.model.login:
            sources[route.name, route.url] = partial(self._tokens.current, route.provider)
        return {"route": route.name}

    async def _signal(self, message: Message) -> Answer:
        if message.signal:
            self._control.signal(message.session, message.signal)
        return {}

    async def _poll(self, message: Message) -> Answer:
        wanted = await self._tokens.wanted(POLL_S)
        footer = self._why_unrouted(message) or one_line(self._glance(message.session))
        return {"footer": footer, "tokens": wanted}

    async def _token(self, message: Message) -> Answer:
        self._tokens.supply(message.provider, message.token)
        return {}

    async def _warmer(self, message: Message) -> Answer:
        """Pi's own warmer is stopped where keepwarm is in charge, its caps and cutoff included."""
        sessions = self._glance(message.session)["sessions"]
        reasons = [c["reason"] for session in sessions for c in session["conversations"]]
        in_charge = any(reason not in _LEFT_TO_PI for reason in reasons)
        return {"stop": in_charge and not self._why_unrouted(message)}

    async def _complete(self, message: Message) -> Answer:
        return {"items": self._command.completions(message.text)}

    async def _keepalive(self, message: Message) -> Answer:
        unrouted = self._why_unrouted(message)
        said = await self._command.obey(message.text, message.answers, message.session, unrouted)
        return {"question" if isinstance(said, Question) else "notices": said}

    def _route(self, message: Message) -> Route:
        return route_for(message.model, self._driver.settings.current)

    def _why_unrouted(self, message: Message) -> str:
        try:
            self._route(message)
        except Unrouted as why:
            return f"keepwarm: not routed ({printable(str(why))})"
        return ""

    def _glance(self, name: str) -> Status:
        """As much of the status as a footer needs, with no wait for inspection or the ledger."""
        engine, now = self._driver.engine, self._driver.clock.now()
        session = engine.status(name, now)
        return {"enabled": engine.settings.enabled, "sessions": [session] if session else []}


async def _handle(
    answerer: Callable[[Message], Awaitable[Answer]], request: web.Request
) -> web.Response:
    try:
        message = msgspec.json.decode(await request.read(), type=Message)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Refusal(400, f"the body cannot be read: {error}") from error
    message.session = printable(message.session, LONGEST_NAME)
    answer = await answerer(message)
    return web.Response(body=msgspec.json.encode(answer), content_type="application/json")


PATIENCE_S = 10.0


class Tokens:
    """The extension listens on no port, so a wish waits here until it calls."""

    def __init__(self) -> None:
        self._wishes: dict[asyncio.Future[str | None], str] = {}
        self._news = asyncio.Event()

    async def current(self, provider: str) -> str | None:
        """None if Pi has none, or is suspended. The probe then tries the captured token."""
        wish: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._wishes[wish] = provider
        self._news.set()
        try:
            return await asyncio.wait_for(wish, PATIENCE_S)
        except TimeoutError:
            return None
        finally:
            del self._wishes[wish]

    async def wanted(self, within_s: float) -> list[str]:
        """The providers whose tokens are wanted, as soon as there is one."""
        if not self._open():
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), within_s)
        return self._open()

    def supply(self, provider: str, token: str | None) -> None:
        for wish, wished in self._wishes.items():
            if wished == provider and not wish.done():
                wish.set_result(token)

    def _open(self) -> list[str]:
        return sorted({provider for wish, provider in self._wishes.items() if not wish.done()})
