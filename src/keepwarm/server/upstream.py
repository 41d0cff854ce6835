"""An HTTP client that adds nothing to a request and changes nothing in a reply."""

import asyncio
import os
import socket
import ssl
import struct
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import lru_cache, partial
from urllib.parse import urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
from aiohttp import web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from keepwarm.urls import is_loopback

LARGEST_HEADER = 2**18
MOST_HEADERS = 1024
_CONNECT_S = 30
_SILENCE_S = 3600
"""A model may think for a long time before its next byte, and a stream has no total limit."""
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")

UPSTREAM_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


class Upstream:
    """Create it inside the event loop, and close it there."""

    def __init__(self) -> None:
        connector = aiohttp.TCPConnector(limit=0, ssl=_trusting_the_users_authorities())
        self._session = aiohttp.ClientSession(
            connector=noticing_breaks(connector),
            timeout=aiohttp.ClientTimeout(None, sock_connect=_CONNECT_S, sock_read=_SILENCE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            auto_decompress=False,
            max_line_size=LARGEST_HEADER,
            max_field_size=LARGEST_HEADER,
            max_headers=MOST_HEADERS,
        )
        self._proxy_for = lru_cache(maxsize=256)(_proxy_for)

    def request(
        self, method: str, url: str, headers: CIMultiDict[str], body: Sequence[bytes]
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """One attempt. Leaving the block before the reply's end closes the connection."""
        return self._attempt(method, url, headers, _Pieces(body) if body else None)

    async def relay(
        self, method: str, url: str, headers: CIMultiDict[str], body: Sequence[bytes]
    ) -> aiohttp.ClientResponse:
        """A real request, which must not fail because a pooled connection closed as it was used.

        A whole request may have been billed, and so is never sent again. One cut short cannot be.
        """
        payload = _Pieces(body) if body else None
        try:
            return await self._attempt(method, url, headers, payload)
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as fault:
            if payload is None or payload.may_have_arrived or isinstance(fault, NEVER_CONNECTED):
                raise
        return await self._attempt(method, url, headers, payload)

    async def close(self) -> None:
        await self._session.close()

    def _attempt(
        self, method: str, url: str, headers: CIMultiDict[str], payload: "_Pieces | None"
    ) -> "aiohttp.client._RequestContextManager":
        target = URL(url, encoded=True)
        return self._session.request(
            method,
            target,
            headers=headers,
            data=payload,
            allow_redirects=False,
            proxy=self._proxy_for(str(target.origin())),
        )


def describe_fault(error: BaseException) -> str:
    """What went wrong, without the URL or the headers that some of aiohttp's errors quote."""
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({error.certificate_error}); see SSL_CERT_FILE"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the HTTP proxy answered {error.status}"
    if isinstance(error, aiohttp.ClientProxyConnectionError):
        return "the HTTP proxy cannot be reached; see HTTPS_PROXY"
    if isinstance(error, aiohttp.InvalidURL):  # A route's own URL has been checked.
        return "the HTTP proxy's URL cannot be read; see HTTPS_PROXY"
    if isinstance(error, TimeoutError):
        return "it timed out"
    if isinstance(error, aiohttp.ClientConnectorError) and (error.errno or 0) <= 1:
        return error.strerror or "it cannot be reached"  # A failed name lookup or handshake.
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return f"the connection broke ({type(error).__name__})"


class _Pieces(aiohttp.Payload):
    """A body sent in the pieces in which it came, since joining megabytes takes time."""

    _autoclose = True

    def __init__(self, pieces: Sequence[bytes]) -> None:
        super().__init__(pieces)
        self._size = sum(map(len, pieces))
        self.may_have_arrived = False

    async def write(self, writer: AbstractStreamWriter) -> None:
        *pieces, last = self._value
        for piece in pieces:
            await writer.write(piece)
        assert isinstance(writer, StreamWriter)
        self.may_have_arrived = bool(writer.transport and not writer.transport.is_closing())
        await writer.write(last)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._value).decode(encoding, errors)


def _trusting_the_users_authorities() -> ssl.SSLContext:
    """The system's, SSL_CERT_FILE's, and those that the agent would have trusted on its own."""
    context = ssl.create_default_context()
    paths = {os.environ.get(name) for name in _CA_VARIABLES} - {os.environ.get("SSL_CERT_FILE")}
    for path in filter(None, paths):
        try:
            context.load_verify_locations(path)
        except OSError:
            continue  # Node, too, goes on without a file that it cannot read.
    return context


def _proxy_for(origin: str) -> str | None:
    """aiohttp's own `trust_env` would also add credentials from .netrc."""
    parts = urlsplit(origin)
    proxies = getproxies_environment()
    proxy = proxies.get(parts.scheme) or proxies.get("all", "")
    stays_here = parts.scheme == "http" and is_loopback(parts.hostname)
    if not proxy or proxy.startswith("socks") or stays_here or proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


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
