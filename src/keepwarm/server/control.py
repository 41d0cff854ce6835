"""A running proxy's one face: all that a command or a bridge may ask of it, or tell it."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from keepwarm.control.answers import (
    HOLDS_OFFERED_S,
    hold_answer,
    menu,
    probe_answer,
    refused_hold,
    with_sleep,
)
from keepwarm.control.network import Network
from keepwarm.control.spec import ProxySpec, Route
from keepwarm.control.status import ProxyStatus, SessionStatus
from keepwarm.control.words import main_conversation, time_of_day
from keepwarm.engine import protocol
from keepwarm.engine.conversations import Session
from keepwarm.engine.schedule import LONGEST_HOLD_S
from keepwarm.engine.settings import Settings, subject_of
from keepwarm.engine.sketches import Sketch
from keepwarm.errors import KeepwarmError
from keepwarm.server.driver import Driver
from keepwarm.server.exchange import Exchange
from keepwarm.server.gate import Routes
from keepwarm.server.inspector import Inspector, Ticket
from keepwarm.server.logs import contained, log
from keepwarm.server.probe import TokenSource
from keepwarm.server.status import session_status
from keepwarm.server.upstream import Upstream
from keepwarm.store import orders
from keepwarm.store.keys import describe
from keepwarm.why.misses import Seen

ORDERS = {
    "now": "",
    "resume": "pauses cleared",
    "reset": "counters and cap zeroed; the ledger is unchanged",
    "done": "done: no probes until its next request or a hold",
    "compact": "asked the agent to compact",
    "on": "probes are on for this session",
    "off": "probes are off for this session",
}
"""The orders to one session that take no argument, and what each answers."""
_SESSIONS_AT_A_TIME = 50


class Control:
    def __init__(
        self,
        spec: ProxySpec,
        driver: Driver,
        inspector: Inspector,
        routes: Routes,
        upstream: Upstream,
    ) -> None:
        self._spec, self._driver, self._engine = spec, driver, driver.engine
        self._inspector, self._routes, self._upstream = inspector, routes, upstream
        self.to_compact: set[str] = set()
        """The sessions whose user has chosen a compaction, until their agent collects the order."""
        self.after_a_hold: list[Callable[[], Awaitable[None]]] = []
        """Each is awaited before the user hears that a hold has begun."""

    # What it knows

    def now(self) -> float:
        return self._driver.clock.now()

    @property
    def settings(self) -> Settings:
        return self._engine.settings

    def shown_settings(self) -> dict[str, str]:
        """Returns the settings as people read them, with any that has only just been stored."""
        self._driver.refresh_settings()
        return describe(self._driver.settings.values)

    async def status(
        self, session: str | None = None, *, newest: bool = False, ended: bool = False
    ) -> ProxyStatus:
        """Returns that of every running session, of one by name, or of the one last used."""
        await self._inspector.catch_up()
        sessions = self._sessions(session, newest=newest, ended=ended)
        if not newest:  # A status line cannot wait for the ledger.
            await self._catch_up(*(one.name for one in sessions))
        shown = []
        for number, one in enumerate(sessions, 1):
            shown.append(session_status(self._engine, self._driver.totals, one, self.now()))
            if number % _SESSIONS_AT_A_TIME == 0:
                await asyncio.sleep(0)  # Real streams go on meanwhile.
        return {
            "pid": os.getpid(),
            "enabled": self.settings.enabled,
            "mode": self.settings.mode,
            "settings": describe(self._driver.settings.values),
            "warnings": self._driver.warnings(),
            "sessions": shown,
        }

    def glance(self, session: str) -> SessionStatus | None:
        """Returns one session's status, with no wait for inspection or the ledger."""
        if (found := self._engine.sessions.get(session)) is None:
            return None
        self._driver.totals.stale.add(session)  # Another terminal may add to it.
        return session_status(self._engine, self._driver.totals, found, self.now())

    def resumed_turn(self, session: str) -> tuple[Sketch, float] | None:
        return self._engine.resumed_turn(session, self.now())

    def expired_turn(self, session: str) -> Sketch | None:
        resumed = self.resumed_turn(session)
        return resumed[0] if resumed and resumed[1] < 0 else None

    def last_used(self) -> str:
        return next((one.name for one in self._sessions(newest=True)), "")

    def held(self) -> tuple[str, ...]:
        """Returns the names of the sessions that are under a hold."""
        return self._driver.held()

    async def knows(self, session: str) -> bool:
        await self._inspector.catch_up()
        return session in self._engine.sessions

    async def seen(self, session: str = "") -> Seen:
        """Returns the misses of one session or of all, and what else the closing summary needs."""
        await self.catch_up()
        last = max(self._engine.sessions.values(), key=lambda one: one.last_used, default=None)
        # The agent's own hook may have said just now that it is leaving.
        was_held = bool(self.held() or (last and last.ended and last.hold_ended))
        explainer, restarts = self._driver.explainer, self._spec.restarts
        misses = explainer.misses(session)
        return Seen(misses=misses, judged=explainer.judged, restarts=restarts, was_held=was_held)

    async def catch_up(self) -> None:
        """Waits until every exchange that has ended so far is inspected and explained."""
        await self._inspector.catch_up()
        if unrecorded := self._driver.recorder.tasks:
            await asyncio.wait(unrecorded)

    # What an agent tells it

    def tell(self, event: protocol.Event) -> None:
        """Has the engine told, after the requests that came before. The caller does not wait."""
        self._inspector.afterwards(partial(self._driver.tell, event))

    def signal(self, session: str, signal: protocol.Signal, subagent: str = "") -> None:
        event = protocol.Signalled(session, signal, subagent, self.now())
        self._inspector.afterwards(partial(self._pass_on, event))

    def admit(self, exchange: Exchange) -> Ticket:
        """Counts a call that the agent has sent by itself."""
        return self._inspector.admit(exchange)

    def add_route(self, route: Route, network: Network, token: TokenSource | None) -> None:
        """Serves a further route, by the agent's way out and with its login's current token."""
        self._upstream.network = replace(network, authorities=self._upstream.network.authorities)
        self._routes.add(route)
        self._driver.logins.sources.pop((route.name, route.url), None)
        if token:
            self._driver.logins.sources[route.name, route.url] = token

    # What the user orders

    async def order(self, what: str, session: str) -> dict[str, Any]:
        """Carries out one of `ORDERS`, and says how it went."""
        await self._catch_up(session)
        driver, answer = self._driver, {"ok": True, "message": ORDERS[what]}
        if what == "now":
            answer = probe_answer(await driver.probe_now(session))
        elif what == "compact":
            if (main := main_conversation(self.glance(session))) and main["compact_usd"]:
                self.to_compact.add(session)
            else:
                answer = {"ok": False, "message": "no compaction from a warm cache is possible now"}
        elif what == "reset":
            driver.ledger_writer.reset_cap(session)
            driver.totals.reset(session, self._named(session).conversations)
            driver.tell(protocol.Spent(session, 0))
        elif what in ("on", "off"):
            try:
                orders.give(subject_of(session), "on" if what == "on" else "off")
            except KeepwarmError as error:
                answer = {"ok": False, "message": str(error)}
            driver.refresh_settings()
        else:
            driver.tell(protocol.Done(session) if what == "done" else protocol.Resume(session))
        await driver.sync()
        return {"session": session, **answer}

    async def hold(self, session: str, duration_s: float | None, *, force: bool) -> dict[str, Any]:
        """Begins a hold that pays. With no duration, or too long a one, it offers `choices`."""
        if duration_s is not None and not 0 < duration_s <= LONGEST_HOLD_S:
            return {"session": session, **refused_hold("a hold lasts more than 0s and at most 7d")}
        await self._catch_up(session)
        payer = next((one.request.origin.payer for one in self._named(session).holdable), "")
        spent_today = await self._driver.ledger_writer.spent_today(payer)
        now = self.now()
        quote_for = partial(self._engine.quote_hold, session, now=now, spent_today=spent_today)
        offer = menu(self.glance(session), {each: quote_for(each) for each in HOLDS_OFFERED_S})
        if duration_s is None:
            return {"session": session, **offer}
        quote = quote_for(duration_s)
        answer = hold_answer(quote, duration_s, force)
        if answer["forceable"]:
            answer["choices"] = offer["choices"]
        if not answer["ok"] and (left_s := self._named(session).held_until - now) > 0:
            answer["message"] += f"\nyour earlier hold, until {time_of_day(left_s)}, still stands"
        if answer["ok"]:
            self._driver.tell(protocol.Hold(session, now + quote.lasts_s))
            stays_awake = False
            with contained("keeping the machine awake"):
                stays_awake = await asyncio.shield(asyncio.wrap_future(self._driver.sleep.block()))
            answer = with_sleep(answer, stays_awake=stays_awake)
            for tell in self.after_a_hold:
                await tell()
        return {"session": session, **answer}

    def _named(self, name: str) -> Session:
        return self._engine.sessions.get(name) or Session(name)

    def _sessions(
        self, name: str | None = None, *, newest: bool = False, ended: bool = False
    ) -> list[Session]:
        """Leaves out those with nothing to show, such as the one for Codex's title."""
        totals, every = self._driver.totals, self._engine.sessions.values()
        found = [one for one in every if name in (None, one.name) and (ended or not one.ended)]
        found = [s for s in found if s.conversations or totals.of_session(s.name).probes] or found
        return [max(found, key=lambda one: one.last_used)] if newest and found else found

    def _pass_on(self, event: protocol.Signalled) -> None:
        before = self._named(event.session).hold_ended
        self._driver.tell(event)
        if (ended := self._named(event.session).hold_ended) and not before:
            log.warning("a hold has ended early, since %s", ended)

    async def _catch_up(self, *sessions: str) -> None:
        await self.catch_up()
        if not self._driver.ledger_writer.fault:
            self._driver.totals.stale.update(sessions)
            await self._driver.sync()
        self._driver.wake()
