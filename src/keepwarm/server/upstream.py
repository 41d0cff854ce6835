"""An HTTP client that adds nothing to a request and changes nothing in a reply."""

import errno
import os
from collections.abc import AsyncIterator, Awaitable, Sequence
from contextlib import asynccontextmanager

import aiohttp
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import StreamWriter
from multidict import CIMultiDict
from yarl import URL

from keepwarm.control.network import Network, SocksRefused
from keepwarm.server.connections import (
    LARGEST_HEADER,
    MOST_HEADERS,
    ExactRequest,
    never_repeating,
    noticing_breaks,
)
from keepwarm.server.network import trusting_the_users_authorities
from keepwarm.system import error_words

_NO_NETWORK = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EADDRNOTAVAIL)
_CONNECT_S = 30
_SILENCE_S = 3600
"""A model may think for a long time before its next byte, and a stream has no total limit."""

UPSTREAM_FAULTS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
    SocksRefused,
)


class Upstream:
    """Create it inside the event loop, and close it there."""

    def __init__(self, network: Network | None = None) -> None:
        self.network = network or Network.read(os.environ)
        connector = aiohttp.TCPConnector(limit=0, ssl=trusting_the_users_authorities(self.network))
        session = aiohttp.ClientSession(
            request_class=ExactRequest,
            connector=noticing_breaks(connector),
            timeout=aiohttp.ClientTimeout(None, sock_connect=_CONNECT_S, sock_read=_SILENCE_S),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent", "Content-Type"),
            auto_decompress=False,
            max_line_size=LARGEST_HEADER,
            max_field_size=LARGEST_HEADER,
            max_headers=MOST_HEADERS,
        )
        self._session = never_repeating(session)

    @asynccontextmanager
    async def request(
        self, method: str, url: str, headers: CIMultiDict[str], body: Sequence[bytes]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Makes one attempt. Leaving the block before the reply's end closes the connection."""
        async with await self._attempt(
            method, url, headers, _Pieces(body) if body else None
        ) as reply:
            yield reply

    async def relay(
        self, method: str, url: str, headers: CIMultiDict[str], body: Sequence[bytes]
    ) -> aiohttp.ClientResponse:
        """Sends a real request, which must not fail because a pooled connection closed just then.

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
    ) -> Awaitable[aiohttp.ClientResponse]:
        return self._session.request(
            method,
            URL(url, encoded=True),
            headers=headers,
            data=payload,
            allow_redirects=False,
            proxy=self.network.proxy_for(url),
        )


def is_offline(error: BaseException) -> bool:
    """Whether this machine has no network, as when a sleeping Mac wakes for a moment."""
    return isinstance(error, aiohttp.ClientConnectorDNSError) or (
        isinstance(error, aiohttp.ClientConnectorError) and error.errno in _NO_NETWORK
    )


def describe_fault(error: BaseException) -> str:
    """Says what went wrong, without the URL or headers that some of aiohttp's errors quote."""
    if isinstance(error, SocksRefused):
        return str(error)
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
        return error_words(getattr(error, "os_error", error))
    return f"the connection broke ({type(error).__name__})"


class _Pieces(aiohttp.Payload):
    """A body sent in the pieces in which it came, since joining megabytes takes time."""

    def __init__(self, pieces: Sequence[bytes]) -> None:
        super().__init__(pieces)
        self.may_have_arrived = False
        self._pieces, self._length = pieces, sum(map(len, pieces))

    @property
    def size(self) -> int:
        return self._length

    @property
    def autoclose(self) -> bool:
        return True

    async def write(self, writer: AbstractStreamWriter) -> None:
        *pieces, last = self._pieces
        for piece in pieces:
            await writer.write(piece)
        assert isinstance(writer, StreamWriter)
        self.may_have_arrived = bool(writer.transport and not writer.transport.is_closing())
        await writer.write(last)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return b"".join(self._pieces).decode(encoding, errors)
