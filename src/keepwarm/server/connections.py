"""How connections end and heads are written, where aiohttp's own handling would not do for a proxy.

Every use of aiohttp's private attributes is here, which is why its version has an upper bound.
"""

import asyncio
import logging
import socket
import struct
from functools import partial
from typing import Any

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import StreamWriter
from multidict import MultiMapping

from keepwarm.server.logs import log_fault

LARGEST_HEADER = 2**18
MOST_HEADERS = 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
# aiohttp's complaints about a malformed request quote it, headers and all.
_SILENT = logging.Logger("keepwarm.silent", logging.CRITICAL + 1)


class ClientConnection(web.RequestHandler):
    """A connection that takes large heads, and whose faults are logged without quoting them."""

    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            auto_decompress=False,
            read_bufsize=2**22,  # Pausing and resuming an upload costs more than it saves.
            max_line_size=LARGEST_HEADER,
            max_field_size=LARGEST_HEADER,
            max_headers=MOST_HEADERS,
            access_log=None,  # type: ignore[arg-type]
            logger=_SILENT,
        )

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        if status == 500 and exc and not isinstance(exc, ConnectionError):
            log_fault("answering a request", exc)
        return super().handle_error(request, status, exc, message)


def break_off(request: web.Request) -> None:
    """Ends a reply so that it shows as broken. Merely returning would end it as if whole."""
    if not request.transport:
        return
    if request.version >= aiohttp.HttpVersion11:
        request.transport.close()
    else:  # With no chunks, a plain close is how a whole reply ends.
        connection = request.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        request.transport.abort()


class _UpstreamConnection(ResponseHandler):
    """Left to itself, aiohttp waits for ever on a reply whose chunks turn to garbage, and takes a
    reset for the proper end of a reply that names no length.
    """

    def connection_lost(self, exc: BaseException | None) -> None:
        if (exc or self.exception()) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError("the reply broke off"))
        super().connection_lost(exc)


class ExactRequest(aiohttp.ClientRequest):
    """Left to itself, aiohttp drops each byte of a header that is no part of a UTF-8 character."""

    async def send(self, conn: Connection) -> aiohttp.ClientResponse:
        if not (self._body or _is_ascii(self.headers)):
            self._body = aiohttp.BytesPayload(b"")  # Or else the head would leave at once.
        return await super().send(conn)

    async def write_bytes(self, writer: AbstractStreamWriter, *more: Any, **named: Any) -> None:
        if not _is_ascii(self.headers):
            _rewrite_head(writer, self.headers)
        await super().write_bytes(writer, *more, **named)


class ExactResponse(web.StreamResponse):
    """The same, on the way back."""

    _send_headers_immediately = False

    async def _write_headers(self) -> None:
        await super()._write_headers()
        assert self._payload_writer is not None
        if not (_is_ascii(self.headers) and self.reason.isascii()):
            _rewrite_head(self._payload_writer, self.headers, self.reason)
        self._payload_writer.send_headers()


def _is_ascii(headers: MultiMapping[str]) -> bool:
    return all(map(str.isascii, headers.values()))


def _rewrite_head(
    writer: AbstractStreamWriter, headers: MultiMapping[str], reason: str | None = None
) -> None:
    """aiohttp has checked it for control characters, and has not sent it yet."""
    assert isinstance(writer, StreamWriter) and writer._headers_buf
    first = writer._headers_buf.partition(b"\r\n")[0].decode()
    if reason is not None:
        first = " ".join([*first.split(" ")[:2], reason])
    lines = [first, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    writer._headers_buf = "\r\n".join(lines).encode(errors="surrogateescape")


def never_repeating(session: aiohttp.ClientSession) -> aiohttp.ClientSession:
    """Stops aiohttp from sending a GET, PUT or DELETE again when its connection closes."""
    session._retry_connection = False
    return session


def noticing_breaks(connector: aiohttp.TCPConnector) -> aiohttp.TCPConnector:
    protocol: type[ResponseHandler] = _UpstreamConnection
    connector._factory = partial(protocol, loop=asyncio.get_running_loop())
    return connector
