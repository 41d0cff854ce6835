"""The simulated provider on a loopback socket."""

import asyncio
import json
import re
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any, Self

from aiohttp import web

from keepwarm.simulator import clouds
from keepwarm.simulator.codings import LARGEST_BODY, decoded, encoded
from keepwarm.simulator.errors import ApiError
from keepwarm.simulator.faults import Fault, parse_fault
from keepwarm.simulator.provider import SimulatedProvider, SimulatedReply, dialect_of, refused

_AGENTS = re.compile(r"pi/|kimi|claude|opencode|codex", re.IGNORECASE)
_NO_FAULT = Fault("ok")
_POLL_S = 0.005


@dataclass
class ReceivedCall:
    """A request as it arrived. The token counts are the true ones."""

    time: float
    method: str
    path: str
    """With the query string."""
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    """Still compressed, if it was sent so."""
    status: int = 0
    """0 for a call that gets no response."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    output_tokens: int = 0
    usd: Decimal = Decimal(0)
    fault: str | None = None
    sent: bytes = field(default=b"", repr=False)
    """The response's body so far, as it went out."""
    abandoned: bool = False
    """The client left before the response ended."""
    ended: float | None = None

    @property
    def content(self) -> bytes:
        return decoded(self.body, self.headers.get("Content-Encoding", "").lower())

    @property
    def json(self) -> Any:
        return json.loads(self.content)

    @property
    def streamed(self) -> bool:
        with suppress(AttributeError, RecursionError, ApiError, ValueError):
            return bool(self.json.get("stream")) or self.path.endswith("-response-stream")
        return False

    @property
    def key(self) -> str:
        bearer = self.headers.get("Authorization", "").partition(" ")[2]
        return bearer or self.headers.get("X-Api-Key") or self.headers.get("Api-Key", "")


class Simulator:
    """Serves on the caller's loop under `async with`, and in a thread of its own under `with`.

    `keys`, `pace`, `stalls`, `compression` and `clock` may be changed while it runs. Other keywords
    are the fields of `SimulatedRules`.
    """

    url: str

    def __init__(
        self,
        style: str = "kimi",
        *,
        port: int = 0,
        keys: Iterable[str] | None = None,
        aws_secrets: Mapping[str, str] | None = None,
        pace: float = 0.0,
        compression: str | None = None,
        clock: Callable[[], float] = time.time,
        tls: ssl.SSLContext | None = None,
        on_call: Callable[[ReceivedCall], None] | None = None,
        **switches: Any,
    ) -> None:
        self.provider = SimulatedProvider(style, **switches)
        self.keys = None if keys is None else set(keys)
        """The accepted credentials. With `None`, every call gets in."""
        self.aws_secrets = aws_secrets
        """By key id. If given, every call must be signed with one of them."""
        self.pace = pace
        """Seconds between the events of a stream."""
        self.stalls: Callable[[ReceivedCall], bool] = lambda _: False
        """A stream that has begun goes no further while this is true of its call."""
        self.reply_headers: dict[str, str] = {}
        """Added to every response, as an account's limits are."""
        self.compression = compression
        """The coding of responses to clients that accept it."""
        self.clock = clock
        self.calls: list[ReceivedCall] = []
        """Every call, unless `on_call` takes them instead."""
        self._on_call = on_call or self.calls.append
        self._port, self._tls = port, tls
        self._skipped = 0.0
        self._faults: list[Fault] = []

    def now(self) -> float:
        return self.clock() + self._skipped

    def advance(self, seconds: float) -> None:
        """Age the cache without waiting."""
        self._skipped += seconds

    def change(self, **switches: Any) -> None:
        self.provider.cache.rules = replace(self.provider.rules, **switches)

    def fail(self, *faults: Fault | str | int) -> None:
        """Queue faults. Each strikes one call to a model, in order."""
        self._faults += [f if isinstance(f, Fault) else parse_fault(str(f)) for f in faults]

    def wait_for(self, count: int, timeout: float = 30.0) -> list[ReceivedCall]:
        """Block until `count` calls have arrived. From async code, use `asyncio.to_thread`."""
        deadline = time.monotonic() + timeout
        while len(self.calls) < count:
            if time.monotonic() > deadline:
                raise TimeoutError(f"expected {count} calls, but these came: {self.calls}")
            time.sleep(_POLL_S)
        return list(self.calls)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=LARGEST_BODY)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app,
            access_log=None,
            auto_decompress=False,
            max_field_size=2**16,
            handler_cancellation=True,
            shutdown_timeout=0.05,
        )
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=self._tls).start()
        except OSError:
            await self._runner.cleanup()
            raise
        self.url = f"http{'s' if self._tls else ''}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()
        except OSError:
            self._stop_thread()
            raise

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        self._stop_thread()

    def _stop_thread(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        started = self.now()
        call = ReceivedCall(
            started, request.method, request.raw_path, request.headers, await request.read()
        )
        path = clouds.plain_path(request.path)
        fault = self._next_fault(call, path)
        reply = fault.refusal(path) or self._reply(call, request.path)
        call.status, call.fault = reply.status, None if fault.kind == "ok" else fault.kind
        call.prompt_tokens, call.output_tokens = reply.prompt_tokens, reply.output_tokens
        call.cached_tokens, call.written_tokens = reply.cached_tokens, reply.written_tokens
        call.usd = reply.usd
        self._on_call(call)

        response = web.StreamResponse(status=reply.status or 500, headers=reply.headers)
        response.headers.update({**self.reply_headers, "X-Simulated-By": "keepwarm"})
        try:
            await asyncio.sleep(fault.delay)
            if fault.kind == "hang":
                await asyncio.Future()
            if fault.kind != "reset":
                await self._send(request, response, call, reply, fault)
        except ConnectionError:
            call.abandoned = True
        except asyncio.CancelledError:
            call.abandoned = True
            raise
        finally:
            end = self.provider.abort if call.abandoned else self.provider.finish
            call.ended = self.now()
            end(reply, call.ended)
        if fault.kind in ("reset", "truncate") and request.transport:
            request.transport.close()
        return response

    def _next_fault(self, call: ReceivedCall, path: str) -> Fault:
        if not self._faults or call.method != "POST" or dialect_of(path) is None:
            return _NO_FAULT
        waits = self._faults[0].unstreamed_only and call.streamed
        return _NO_FAULT if waits else self._faults.pop(0)

    def _reply(self, call: ReceivedCall, path: str) -> SimulatedReply:
        try:
            if self.keys is not None and call.key not in self.keys:
                raise ApiError("Invalid Authentication", 401)
            if self.aws_secrets is not None:
                signed = call.method, call.path, call.headers, call.body
                clouds.check_signature(self.aws_secrets, *signed)
            agent = _AGENTS.match(call.headers.get("User-Agent", ""))
            if self.provider.rules.agents_only and not agent:
                raise ApiError("This endpoint is only available for Coding Agents", 403)
            if "Upgrade" in call.headers:
                raise ApiError("This endpoint speaks only HTTP", 426)
            if call.method != "POST":
                return self.provider.get(path)
            plain = clouds.as_plain_call(path, call.content)
            reply = self.provider.post(plain.path, plain.body, call.time)
        except ApiError as refusal:
            return refused(refusal, clouds.plain_path(path))
        if plain.aws_stream and reply.streamed:
            reply.chunks = list(map(clouds.aws_frame, reply.chunks))
            reply.headers["Content-Type"] = clouds.AWS_STREAM
        return reply

    async def _send(
        self,
        request: web.Request,
        response: web.StreamResponse,
        call: ReceivedCall,
        reply: SimulatedReply,
        fault: Fault,
    ) -> None:
        chunks = fault.damaged(reply, request.path)
        if self.compression and self.compression in request.headers.get("Accept-Encoding", ""):
            response.headers["Content-Encoding"] = self.compression
            chunks = list(encoded(chunks, self.compression))
        if not reply.streamed and fault.kind != "truncate":
            response.content_length = sum(map(len, chunks))
        await response.prepare(request)
        for number, chunk in enumerate(chunks):
            if number and reply.streamed:
                await asyncio.sleep(self.pace)
                while self.stalls(call):
                    await asyncio.sleep(_POLL_S)
            call.sent += chunk
            await response.write(chunk)
