"""Sends one probe: its body, its current token, and a bound on the bytes in flight."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

import msgspec
from multidict import CIMultiDict

from keepwarm.control.spec import Route
from keepwarm.server.capture import Capture
from keepwarm.server.right_of_way import RightOfWay
from keepwarm.server.upstream import (
    NEVER_CONNECTED,
    UPSTREAM_FAULTS,
    Upstream,
    describe_fault,
    is_offline,
)
from keepwarm.wire.compression import compress
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.sender import read_sender, subject_of

TIMEOUT_S = 60.0
_LARGEST_REPLY = 2**22


def probe_body(capture: Capture, *, plain: bool) -> bytes:
    """Builds a probe's body, which on a large capture is slow enough for another thread."""
    recipe = (plain and capture.recipe.fallback) or capture.recipe
    body = recipe.apply(capture.document())
    return compress(body, capture.headers.get("content-encoding", ""))


def probe_headers(capture: Capture, token: str | None) -> CIMultiDict[str] | None:
    """Returns the captured headers with a current token; None if that is now another account's."""
    headers = capture.headers.copy()
    headers.popall("content-length", None)
    captured = next(iter(read_sender(headers).credentials), "")
    if not token or not captured or captured.startswith("sk-"):  # A key does not expire.
        return headers
    if subject_of(token) != subject_of(captured):
        return None
    for name in ("authorization", "x-api-key"):
        if name in headers:
            headers[name] = headers[name].removesuffix(captured) + token
    return headers


async def send_probe(
    upstream: Upstream,
    right_of_way: RightOfWay,
    capture: Capture,
    headers: CIMultiDict[str],
    body: bytes,
) -> tuple[Reply, bool]:
    """Returns the reply, and whether the provider may have seen the probe."""
    try:
        with right_of_way.probing(capture):
            reply = await asyncio.wait_for(_post(upstream, capture, headers, body), TIMEOUT_S)
    except UPSTREAM_FAULTS as fault:
        reply = Reply.unanswered(describe_fault(fault), is_offline=is_offline(fault))
        return reply, not isinstance(fault, NEVER_CONNECTED)
    return _without_credentials(reply, headers), True


async def _post(
    upstream: Upstream, capture: Capture, headers: CIMultiDict[str], body: bytes
) -> Reply:
    async with upstream.request("POST", capture.url, headers, [body]) as response:
        answer = bytearray()
        while len(answer) < _LARGEST_REPLY and (chunk := await response.content.readany()):
            answer += chunk
    return read_reply(
        capture.dialect, response.status, response.headers, bytes(answer), time.time()
    )


def _without_credentials(reply: Reply, headers: CIMultiDict[str]) -> Reply:
    """A provider's complaint is shown as it came, and some quote the key that they refuse."""
    if reply.failure is None:
        return reply
    message = reply.failure.message
    for credential in read_sender(headers).credentials:
        message = message.replace(credential, "[credential]") if len(credential) > 5 else message
    return replace(reply, failure=replace(reply.failure, message=message))


TokenSource = Callable[[], Awaitable[str | None]]


class _TokenFile(msgspec.Struct):
    access_token: str
    expires_at: float | None = None


class Logins:
    def __init__(self) -> None:
        self.sources: dict[tuple[str, str], TokenSource] = {}
        """By route name and URL, so that a token goes only to the host that it is meant for."""
        self._files: dict[str, str] = {}
        self._expiries: dict[str, float | None] = {}

    def watch(self, route: Route) -> None:
        if route.token_file:
            self._files[route.name] = route.token_file

    def can_refresh(self, route: Route) -> bool:
        return bool(route.token_file) or (route.name, route.url) in self.sources

    async def current_token(self, route: Route) -> str | None:
        if source := self.sources.get((route.name, route.url)):
            return await source()
        login = _read(route.token_file) if route.token_file else None
        return login.access_token if login else None

    def changed_expiries(self) -> Iterator[tuple[str, float | None]]:
        """Yields each watched route whose token now expires at another Unix time."""
        for name, path in self._files.items():
            login = _read(path)
            expires = (login.expires_at or None) if login else None
            if self._expiries.get(name) != expires:
                self._expiries[name] = expires
                yield name, expires


def _read(path: str) -> _TokenFile | None:
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=_TokenFile)
    except (OSError, msgspec.DecodeError):
        return None


class ByteBudget:
    """First come, first served. One that is larger than the whole budget goes alone."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def taking(self, size: int) -> AsyncIterator[None]:
        async with self._turn:
            while self._taken and self._taken + size > self._limit:
                self._freed.clear()
                await self._freed.wait()
            self._taken += size
        try:
            yield
        finally:
            self._taken -= size
            self._freed.set()
