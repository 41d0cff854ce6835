"""The control API: a running proxy's status, and the orders that it takes."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from aiohttp import web

from keepwarm.control.choices import PLAN_CONSENT
from keepwarm.control.registry import CONTROL_PATH
from keepwarm.control.status import ProxyStatus, SessionStatus
from keepwarm.control.words import time_of_day
from keepwarm.durations import format_duration
from keepwarm.engine import protocol
from keepwarm.engine.calls import Call, Outcome
from keepwarm.engine.conversations import Session
from keepwarm.engine.policy.hold import HoldQuote
from keepwarm.engine.policy.rebuilt import NEARLY_USED_UP, NEEDS_CONSENT
from keepwarm.engine.reasons import Reason, Why
from keepwarm.money import format_usd, to_usd
from keepwarm.server.driver import Driver
from keepwarm.server.gate import Gate, Refusal
from keepwarm.server.inspector import Inspector
from keepwarm.server.logs import log
from keepwarm.server.status import session_status
from keepwarm.store.keys import describe
from keepwarm.text import counted, printable
from keepwarm.why.misses import Miss, Seen
from keepwarm.why.shapes import for_logs
from keepwarm.wire.document import Json, Unreadable, as_object, as_text, loads
from keepwarm.wire.sender import LONGEST_NAME

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_T = TypeVar("_T")
LONGEST_HOLD_S = 7 * 86_400
_SESSIONS_AT_A_TIME = 50
_CUTS_A_HOLD = {
    Why.CAP: "the session's cap would be reached; `keepwarm set cap=...` raises it",
    Why.DAILYCAP: "the dailycap would be reached",
    Why.LOGIN_EXPIRES: "the login's token expires",
}
_ORDERS: dict[str, tuple[Callable[[str], protocol.Event], str]] = {
    "resume": (protocol.Resume, "pauses cleared"),
    "reset": (
        partial(protocol.Spent, amount=0),
        "counters and cap zeroed; the ledger is unchanged",
    ),
    "done": (protocol.Done, "done: no probes until its next request or a hold"),
    "on": (partial(protocol.Switch, enabled=True), "probes are on for this session"),
    "off": (partial(protocol.Switch, enabled=False), "probes are off for this session"),
}


class Control:
    def __init__(self, gate: Gate, driver: Driver, inspector: Inspector) -> None:
        self.driver = driver
        self._gate, self._inspector = gate, inspector

    def endpoints(self) -> list[web.RouteDef]:
        return [
            self.endpoint("GET", "status", self._on_status),
            self.endpoint("POST", f"{{order:now|{'|'.join(_ORDERS)}}}", self._on_order),
            self.endpoint("POST", "hold", self._on_hold),
            self.endpoint("POST", "why", self._on_why),
            self.endpoint("POST", "follow", self._on_follow),
            self.endpoint("POST", "halt", self._on_halt),
        ]

    def endpoint(self, method: str, path: str, handler: Handler) -> web.RouteDef:
        async def guarded(request: web.Request) -> web.StreamResponse:
            try:
                self._gate.admit_control(request)
                return await handler(request)
            except Refusal as refusal:
                return web.json_response({"error": str(refusal)}, status=refusal.status)

        return web.route(method, f"{CONTROL_PATH}/{path}", guarded)

    async def status(
        self, session: str | None = None, *, newest: bool = False, ended: bool = False
    ) -> ProxyStatus:
        """Of every running session, of one by name, or only of the one that was last used."""
        await self._inspector.catch_up()
        driver, engine = self.driver, self.driver.engine
        sessions = self._sessions(session, newest=newest, ended=ended)
        if not newest:  # A status line cannot wait for the ledger.
            await self._catch_up(*(one.name for one in sessions))
        shown = []
        for number, one in enumerate(sessions, 1):
            shown.append(session_status(engine, driver.totals, one, driver.clock.now()))
            if number % _SESSIONS_AT_A_TIME == 0:
                await asyncio.sleep(0)  # Real streams go on meanwhile.
        return {
            "pid": os.getpid(),
            "enabled": engine.settings.enabled,
            "mode": engine.settings.mode,
            "settings": describe(driver.settings.values),
            "warnings": driver.warnings(),
            "sessions": shown,
        }

    def glance(self, session: str) -> SessionStatus | None:
        """One session's status, with no wait for inspection or the ledger."""
        driver, found = self.driver, self.driver.engine.sessions.get(session)
        if found is None:
            return None
        driver.totals.stale.add(session)  # Another terminal may add to it.
        return session_status(driver.engine, driver.totals, found, driver.clock.now())

    def last_used(self) -> str:
        return next((one.name for one in self._sessions(newest=True)), "")

    def signal(self, session: str, signal: protocol.Signal, subagent: str = "") -> None:
        """A signal speaks of the requests before it, so it waits its turn. The agent does not."""
        event = protocol.Signalled(session, signal, subagent, self.driver.clock.now())
        self._inspector.afterwards(partial(self._pass_on, event))

    def tell(self, event: protocol.Event) -> None:
        """In its turn, as a signal is."""
        self._inspector.afterwards(partial(self.driver.tell, event))

    async def order(self, what: str, session: str) -> dict[str, Any]:
        """Carry out `now`, `resume`, `reset`, `done`, `on` or `off`, and say how it went."""
        await self._catch_up(session)
        if what == "now":
            answer = _probe_answer(await self.driver.probe_now(session))
        else:
            if what == "reset":
                self.driver.ledger_writer.reset_cap(session)
                self.driver.totals.reset(session, self._named(session).conversations)
            event, message = _ORDERS[what]
            self.driver.tell(event(session))
            answer = {"ok": True, "message": message}
        await self.driver.sync()
        return {"session": session, **answer}

    async def hold(self, session: str, duration_s: float, *, force: bool) -> dict[str, Any]:
        """Quote a hold, and begin it unless it would cost more than the miss."""
        if not 0 < duration_s <= LONGEST_HOLD_S:
            return {"session": session, **_refused_hold("a hold lasts more than 0s and at most 7d")}
        await self._catch_up(session)
        payer = next((one.request.origin.payer for one in self._named(session).holdable), "")
        spent_today = await self.driver.ledger_writer.spent_today(payer)
        now = self.driver.clock.now()
        quote = self.driver.engine.quote_hold(session, duration_s, now, spent_today)
        answer = _hold_answer(quote, duration_s, force)
        if answer["ok"]:
            self.driver.tell(protocol.Hold(session, now + duration_s))
        return {"session": session, **answer}

    async def misses(self, session: str = "") -> list[Miss]:
        """Of one session, or of all that this proxy has served."""
        await self._all_recorded()
        return self.driver.explainer.misses(session)

    def _named(self, name: str) -> Session:
        return self.driver.engine.sessions.get(name) or Session(name)

    def _sessions(
        self, name: str | None = None, *, newest: bool = False, ended: bool = False
    ) -> list[Session]:
        """Codex asks for its title in a session of its own, which would only be clutter."""
        totals, every = self.driver.totals, self.driver.engine.sessions.values()
        found = [one for one in every if name in (None, one.name) and (ended or not one.ended)]
        found = [s for s in found if s.conversations or totals.of_session(s.name).probes] or found
        return [max(found, key=lambda one: one.last_used)] if newest and found else found

    def _pass_on(self, event: protocol.Signalled) -> None:
        before = self._named(event.session).hold_ended
        self.driver.tell(event)
        if (ended := self._named(event.session).hold_ended) and not before:
            log.warning("a hold has ended early, since %s", ended)

    async def _all_recorded(self) -> None:
        await self._inspector.catch_up()
        if unrecorded := self.driver.recorder.tasks:
            await asyncio.wait(unrecorded)

    async def _catch_up(self, *sessions: str) -> None:
        await self._all_recorded()
        if not self.driver.ledger_writer.fault:
            self.driver.totals.stale.update(sessions)
            await self.driver.sync()
        self.driver.wake()

    async def _on_status(self, request: web.Request) -> web.Response:
        query = request.query
        status = await self.status(
            query.get("session"), newest="newest" in query, ended="ended" in query
        )
        return web.Response(body=msgspec.json.encode(status), content_type="application/json")

    async def _on_order(self, request: web.Request) -> web.Response:
        session = await self._session_in(await read_object(request))
        return web.json_response(await self.order(request.match_info["order"], session))

    async def _on_hold(self, request: web.Request) -> web.Response:
        body = await read_object(request)
        duration_s, force = body.get("duration_s"), body.get("force") is True
        if isinstance(duration_s, bool) or not isinstance(duration_s, int | float):
            raise Refusal(400, "duration_s must be a number of seconds")
        session = await self._session_in(body)
        return web.json_response(await self.hold(session, duration_s, force=force))

    async def _on_why(self, request: web.Request) -> web.Response:
        """The answer is fit for a log, unless the caller asks for the prompt's words."""
        body = await read_object(request)
        misses = await self.misses(name_in(body, "session"))
        if body.get("words") is not True:
            misses = [{**one, "findings": list(map(for_logs, one["findings"]))} for one in misses]
        return web.json_response(Seen(misses=misses, judged=self.driver.explainer.judged))

    async def _on_follow(self, _: web.Request) -> web.Response:
        """After `on` or `off` for all, no session keeps a switch of its own."""
        self.driver.refresh_settings()
        self.driver.tell(protocol.Switch())
        return web.json_response({})

    async def _on_halt(self, request: web.Request) -> web.Response:
        """`off`, where the settings file cannot say so."""
        self.driver.refresh_settings()
        self.driver.settings.switch_off()
        self.driver.tell(protocol.SettingsChanged(self.driver.settings.current))
        return await self._on_follow(request)

    async def _session_in(self, body: Json) -> str:
        await self._inspector.catch_up()
        session = name_in(body, "session")
        if session not in self.driver.engine.sessions:
            raise Refusal(404, "no such session")
        return session


async def read_object(request: web.Request) -> Json:
    try:
        return as_object(loads(await request.read()))
    except Unreadable as error:
        raise Refusal(400, f"the body is {error}") from error


def read_as(kind: type[_T], body: Json) -> _T:
    try:
        return msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        raise Refusal(400, f"the body cannot be read: {error}") from error


def name_in(body: Json, field: str) -> str:
    return printable(as_text(body.get(field)), LONGEST_NAME)


def _refused_hold(why: str) -> dict[str, Any]:
    return {"ok": False, "forceable": False, "message": f"not held: {why}"}


def _hold_answer(quote: HoldQuote, duration_s: float, force: bool) -> dict[str, Any]:
    if quote.objection is NEEDS_CONSENT:
        return _refused_hold(f"{NEEDS_CONSENT.text}\n{PLAN_CONSENT}") | {"needs_consent": True}
    if quote.objection:
        return _refused_hold(quote.objection.text)
    notional = " (notional dollars)" * quote.notional
    probes = counted(quote.probes, "probe")
    probes += f", which read {quote.probe_tokens:,} cached tokens" * quote.notional
    lines = [
        f"a hold of {format_duration(duration_s)} costs {format_usd(quote.cost)} "
        f"({probes}); the miss would cost {format_usd(quote.miss_cost)} "
        f"({quote.miss_tokens:,} tokens){notional}"
    ]
    if (plan_used := quote.plan_used) is not None:
        lines.append(
            f"your plan's limit is {plan_used:g}% used; a hold ends at {NEARLY_USED_UP:g}%"
        )
    refused = quote.cost > quote.miss_cost and not force
    if refused:
        pays_for = _rounded_down(quote.pays_for_s)
        lines.append(f"not held: it pays for up to {pays_for}; add --force to hold anyway")
    else:
        lines.append(f"held until {time_of_day(quote.lasts_s)}, or until your next prompt")
    if cut := quote.cut_short_by:
        lasts = f"it {'would end' if refused else 'ends'} after {_rounded_down(quote.lasts_s)}"
        lines.append(f"warning: {lasts}, since {_CUTS_A_HOLD[cut]}")
    return {
        "ok": not refused,
        "forceable": refused,
        "message": "\n".join(lines),
        "duration_s": duration_s,
        "probes": quote.probes,
        "probe_tokens": quote.probe_tokens,
        "cost_usd": to_usd(quote.cost),
        "miss_usd": to_usd(quote.miss_cost),
        "miss_tokens": quote.miss_tokens,
        "pays_for_s": round(quote.pays_for_s, 3),
        "lasts_s": round(quote.lasts_s, 3),
        "cut_short_by": cut.value if cut else None,
    }


def _rounded_down(seconds: float) -> str:
    """So that a hold of the length that is shown is accepted a moment later."""
    return format_duration(seconds // 60 * 60 if seconds >= 120 else seconds // 1 or seconds)


def _probe_answer(result: Call | Reason | None) -> dict[str, Any]:
    if not isinstance(result, Call):
        why = result.text if result else "a real request came first, or the ledger failed"
        return {"ok": False, "message": f"no probe: {why}"}
    cost, usage = result.cost or 0, result.usage
    if result.outcome in (Outcome.HIT, Outcome.MISS) and usage:
        said = f"probe {result.outcome}: {usage.cached:,} of {usage.prompt:,} tokens cached"
    elif result.outcome is Outcome.ERROR:
        said = f"probe failed ({f'HTTP {result.status}' if result.status else 'no answer'})"
    else:
        said = "probe sent, but the reply did not say what was cached"
    return {
        "ok": result.outcome is not Outcome.ERROR,
        "message": f"{said}, {'about ' * result.estimated}{format_usd(cost)}",
        "outcome": result.outcome.value,
        "cost_usd": to_usd(cost),
    }
