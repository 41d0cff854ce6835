"""The control API, through which commands, hooks and extensions reach a running proxy."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from keepwarm.control.registry import CONTROL_PATH
from keepwarm.engine import protocol
from keepwarm.engine.calls import Call, Outcome
from keepwarm.engine.reasons import Reason
from keepwarm.money import format_usd, to_usd
from keepwarm.server.driver import Driver
from keepwarm.server.gate import Gate, Refusal
from keepwarm.server.inspector import Inspector
from keepwarm.store.keys import describe
from keepwarm.text import printable
from keepwarm.wire.document import Json, Unreadable, as_object, as_text, loads
from keepwarm.wire.sender import LONGEST_NAME

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_SESSIONS_AT_A_TIME = 50


class Control:
    def __init__(self, gate: Gate, driver: Driver, inspector: Inspector) -> None:
        self.driver = driver
        self._gate, self._inspector = gate, inspector

    def endpoints(self) -> list[web.RouteDef]:
        return [
            self.endpoint("GET", "status", self._on_status),
            self.endpoint("POST", "{order:now|resume|reset}", self._on_order),
            self.endpoint(
                "POST", f"signal/{{signal:{'|'.join(protocol.Signal)}}}", self._on_signal
            ),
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
    ) -> dict[str, Any]:
        """Of every running session, of one by name, or only of the one that was last used."""
        await self._catch_up(with_ledger=not newest)  # A status line cannot wait for it.
        driver, engine = self.driver, self.driver.engine
        names = [name for name in engine.sessions(ended=ended) if session in (None, name)]
        shown = []
        for number, name in enumerate(engine.worth_showing(names, only_newest=newest), 1):
            if status := engine.status(name, driver.clock.now()):
                shown.append(status)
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

    def signal(self, session: str, signal: protocol.Signal, subagent: str = "") -> None:
        """A signal speaks of the requests before it, so it waits its turn. The agent does not."""
        event = protocol.Signalled(session, signal, subagent)
        self._inspector.afterwards(partial(self.driver.tell, event))

    async def order(self, what: str, session: str) -> dict[str, Any]:
        """Carry out `now`, `resume` or `reset`, and say how it went."""
        await self._catch_up()
        if what == "now":
            answer = _probe_answer(await self.driver.probe_now(session))
        elif what == "resume":
            self.driver.tell(protocol.Resume(session))
            answer = {"ok": True, "message": "pauses cleared"}
        else:
            self.driver.ledger_writer.reset_cap(session)
            self.driver.tell(protocol.Reset(session))
            answer = {"ok": True, "message": "counters and cap zeroed; the ledger is unchanged"}
        await self.driver.sync()
        return {"session": session, **answer}

    async def _catch_up(self, *, with_ledger: bool = True) -> None:
        await self._inspector.catch_up()
        if with_ledger and not self.driver.ledger_writer.fault:
            await self.driver.sync()
        self.driver.wake()

    async def _on_status(self, request: web.Request) -> web.Response:
        query = request.query
        status = await self.status(
            query.get("session"), newest="newest" in query, ended="ended" in query
        )
        return web.Response(body=msgspec.json.encode(status), content_type="application/json")

    async def _on_order(self, request: web.Request) -> web.Response:
        session = name_in(await read_object(request), "session")
        if session not in self.driver.engine.sessions(ended=True):
            raise Refusal(404, "no such session")
        return web.json_response(await self.order(request.match_info["order"], session))

    async def _on_signal(self, request: web.Request) -> web.Response:
        """The body is that of an agent's hook. Anything in the answer could enter its prompt."""
        hook = await read_object(request)
        if session := name_in(hook, "session_id"):
            signal = protocol.Signal(request.match_info["signal"])
            self.signal(session, signal, name_in(hook, "agent_id"))
        return web.json_response({})


async def read_object(request: web.Request) -> Json:
    try:
        return as_object(loads(await request.read()))
    except Unreadable as error:
        raise Refusal(400, f"the body is {error}") from error


def name_in(body: Json, field: str) -> str:
    return printable(as_text(body.get(field)), LONGEST_NAME)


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
