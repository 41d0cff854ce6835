"""A reply that breaks upstream must break for the client too, at once and visibly."""

import asyncio
import socket
import struct
from functools import partial

import aiohttp
from aiohttp import web
from aiohttp.client_proto import ResponseHandler

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Protocol(ResponseHandler):
    """Left to itself, aiohttp waits for ever on a reply whose chunks turn to garbage, and takes a
    reset for the proper end of a reply that names no length.
    """

    def connection_lost(self, exc: BaseException | None) -> None:
        if (exc or self.exception()) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError("the reply broke off"))
        super().connection_lost(exc)


def noticing_breaks(connector: aiohttp.TCPConnector) -> aiohttp.TCPConnector:
    # aiohttp has no public way to choose the protocol. The fault tests notice if this one goes.
    protocol: type[ResponseHandler] = _Protocol
    connector._factory = partial(protocol, loop=asyncio.get_running_loop())
    return connector


def break_off(request: web.Request) -> None:
    """Merely returning from the handler would end the reply as if it were whole."""
    if not request.transport:
        return
    if request.version >= aiohttp.HttpVersion11:
        request.transport.close()
    else:  # With no chunks, a plain close is how a whole reply ends.
        connection = request.transport.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        request.transport.abort()
