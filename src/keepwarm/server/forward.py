"""The path of real traffic. Bytes pass unchanged, and each piece of a reply leaves as it comes."""

import asyncio
import re
from functools import partial
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.server.clock import Clock
from keepwarm.server.connections import ExactResponse, break_off
from keepwarm.server.exchange import Exchange, end_to_end
from keepwarm.server.gate import Gate, Refusal, Routes
from keepwarm.server.inspector import Inspector
from keepwarm.server.right_of_way import RightOfWay
from keepwarm.server.signing import Signer, signed_region
from keepwarm.server.upstream import UPSTREAM_FAULTS, Upstream, describe_fault
from keepwarm.wire.compression import LARGEST_BODY
from keepwarm.wire.endpoints import DIALECTS, counts_tokens, destination, dialect_at

_ROUTE_AND_REST = re.compile(r"/?([^/?]*)(.*)", re.DOTALL)
_ADDED_BY_AIOHTTP = ("Server", "Date", "Content-Type")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


class _Relayed(ExactResponse):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        if _CONTROL_CHARACTER.search("".join((reply.reason or "", *reply.headers.values()))):
            raise aiohttp.http.HttpProcessingError  # aiohttp reads such a head, but won't send it.
        super().__init__(
            status=reply.status, reason=reply.reason, headers=end_to_end(reply.headers)
        )
        self.unwanted = [name for name in _ADDED_BY_AIOHTTP if name not in reply.headers]


async def strip_added_headers(_: web.Request, response: web.StreamResponse) -> None:
    if isinstance(response, _Relayed):
        for name in response.unwanted:
            response.headers.popall(name, None)


class Forwarder:
    def __init__(
        self,
        gate: Gate,
        routes: Routes,
        upstream: Upstream,
        signer: Signer,
        inspector: Inspector,
        right_of_way: RightOfWay,
        clock: Clock,
    ) -> None:
        self._gate, self._routes, self._upstream = gate, routes, upstream
        self._inspector, self._right_of_way, self._clock = inspector, right_of_way, clock
        self._signer = signer
        self.in_flight = 0
        self.draining = False
        self._drained = asyncio.Event()

    async def drain(self) -> None:
        """Wait until no request is in flight. From now on, each reply closes its connection."""
        self.draining = True
        if self.in_flight:
            await self._drained.wait()

    async def handle(self, request: web.Request) -> web.StreamResponse:
        self.in_flight += 1
        try:
            return await self._forward(request)
        except Refusal as refusal:
            dialect = dialect_at(request.path) or DIALECTS["chat"]
            response = web.json_response(
                dialect.error(f"keepwarm: {refusal}"), status=refusal.status
            )
            if not request.content.at_eof():
                response.force_close()
            return response
        finally:
            self.in_flight -= 1
            if self.draining and not self.in_flight:
                self._drained.set()

    async def _forward(self, request: web.Request) -> web.StreamResponse:
        exchange = await self._read(request)
        headers = await self._outgoing_headers(request, exchange)
        is_model_call = exchange.dialect or counts_tokens(request.path)
        ticket = self._inspector.admit(exchange) if is_model_call and exchange.body else None
        send = partial(self._upstream.relay, request.method, exchange.url, headers, exchange.body)
        response = None
        try:
            async with await self._right_of_way.send(send, exchange.url, exchange.headers) as reply:
                exchange.status, exchange.reply_headers = reply.status, reply.headers
                response = _Relayed(reply)
                if self.draining:
                    response.force_close()
                await response.prepare(request)
                while chunk := await reply.content.readany():
                    if ticket:
                        exchange.note_reply(chunk, self._clock.now())
                    await response.write(chunk)
                await response.write_eof()
        except UPSTREAM_FAULTS as fault:
            if response is None:
                host = urlsplit(exchange.route.url).netloc
                raise Refusal(502, f"no answer from {host}: {describe_fault(fault)}") from fault
            break_off(request)
        finally:
            if ticket:
                exchange.ended = self._clock.now()
                ticket.finish()
        return response

    async def _outgoing_headers(self, request: web.Request, exchange: Exchange) -> CIMultiDict[str]:
        headers, sign = end_to_end(exchange.headers), self._signer.sign
        try:
            await sign(request.method, exchange.url, headers, exchange.body, request)
        except KeepwarmError as error:
            raise Refusal(403, str(error)) from error
        return headers

    async def _read(self, request: web.Request) -> Exchange:
        path = _ROUTE_AND_REST.fullmatch(self._gate.admit(request))
        assert path is not None  # The pattern matches any text.
        try:
            route = self._routes.find(path[1])
        except UsageError as error:
            raise Refusal(403, str(error)) from error
        if route is None:
            raise Refusal(404, f"no such route; there are: {', '.join(self._routes.urls())}")
        if "websocket" in request.headers.get("upgrade", "").lower():
            # Codex tries this first. Only this status makes it fall back to HTTP at once.
            raise Refusal(426, "WebSockets are not relayed; use HTTP")
        body = await _read_body(request)
        dialect = dialect_at(request.path) if request.method == "POST" else None
        url = destination(route.url, path[2], signed_region(request.headers))
        return Exchange(route, url, dialect, request.headers, body, self._clock.now())


async def _read_body(request: web.Request) -> list[bytes]:
    pieces: list[bytes] = []
    size = 0
    try:
        while max(size, request.content_length or 0) <= LARGEST_BODY:
            if not (piece := await _read_piece(request)):
                return pieces
            pieces.append(piece)
            size += len(piece)
    except (web.RequestPayloadError, *UPSTREAM_FAULTS) as fault:
        raise Refusal(400, "the request's body broke off") from fault
    raise Refusal(413, f"the request is larger than {LARGEST_BODY // 2**20} MB")


async def _read_piece(request: web.Request) -> bytes:
    """`readany` joins all that has come, which is worth its copy only if chunks may be tiny."""
    if request.content_length is None:
        return await request.content.readany()
    return (await request.content.readchunk())[0]
