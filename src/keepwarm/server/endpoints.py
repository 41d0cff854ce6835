"""The control API over HTTP, by which commands in other processes reach `Control`."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias, TypeVar

import msgspec
from aiohttp import web

from keepwarm.control.registry import CONTROL_PATH
from keepwarm.server.control import ORDERS, Control
from keepwarm.server.gate import Gate, Refusal
from keepwarm.text import printable
from keepwarm.why.shapes import for_logs
from keepwarm.wire.document import Json, Unreadable, as_object, as_text, loads
from keepwarm.wire.sender import LONGEST_NAME

Endpoints: TypeAlias = dict[str, Callable[[Json], Awaitable[object]]]
"""By path, what answers a request's fields, whether they came in its body, query or path."""
_T = TypeVar("_T")


def guarded(gate: Gate, endpoints: Endpoints) -> list[web.RouteDef]:
    """Returns the routes of endpoints, which answer only those who have the control token."""

    def route(path: str) -> web.RouteDef:
        async def handle(request: web.Request) -> web.Response:
            try:
                gate.admit_control(request)
                body = as_object(loads(await request.read() or b"{}"))
                answer = await endpoints[path]({**body, **request.query, **request.match_info})
            except Unreadable as error:
                return web.json_response({"error": f"the body is {error}"}, status=400)
            except Refusal as refusal:
                return web.json_response({"error": str(refusal)}, status=refusal.status)
            return web.Response(body=msgspec.json.encode(answer), content_type="application/json")

        return web.route("*", f"{CONTROL_PATH}/{path}", handle)

    return list(map(route, endpoints))


def command_endpoints(control: Control) -> Endpoints:
    async def session_in(body: Json) -> str:
        if not await control.knows(session := name_in(body, "session")):
            raise Refusal(404, "no such session")
        return session

    async def status(body: Json) -> object:
        session = name_in(body, "session") or None
        return await control.status(session, newest="newest" in body, ended="ended" in body)

    async def order(body: Json) -> object:
        return await control.order(body["order"], await session_in(body))

    async def hold(body: Json) -> object:
        duration_s, force = body.get("duration_s"), body.get("force") is True
        if isinstance(duration_s, bool) or not isinstance(duration_s, int | float | None):
            raise Refusal(400, "duration_s must be a number of seconds")
        return await control.hold(await session_in(body), duration_s, force=force)

    async def why(body: Json) -> object:
        """The answer is fit for a log, unless the caller asks for the prompt's words."""
        seen = await control.seen(name_in(body, "session"))
        if body.get("words") is not True:
            seen["misses"] = [
                {**one, "findings": list(map(for_logs, one["findings"]))} for one in seen["misses"]
            ]
        return seen

    return {"status": status, f"{{order:{'|'.join(ORDERS)}}}": order, "hold": hold, "why": why}


def read_as(kind: type[_T], body: Json) -> _T:
    try:
        return msgspec.convert(body, kind)
    except msgspec.ValidationError as error:
        raise Refusal(400, f"the body cannot be read: {error}") from error


def name_in(body: Json, field: str) -> str:
    return printable(as_text(body.get(field)), LONGEST_NAME)
