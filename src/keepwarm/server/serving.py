"""Puts a proxy together on a listening socket, and takes it apart in order."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from keepwarm.control import registry
from keepwarm.control.spec import LOOPBACK, ProxySpec
from keepwarm.server.clock import Clock
from keepwarm.server.connections import ClientConnection
from keepwarm.server.control import Control
from keepwarm.server.driver import Driver
from keepwarm.server.endpoints import Endpoints, command_endpoints, guarded
from keepwarm.server.forward import Forwarder, strip_added_headers
from keepwarm.server.gate import Gate, Routes
from keepwarm.server.inspector import Inspector
from keepwarm.server.logs import log
from keepwarm.server.right_of_way import RightOfWay
from keepwarm.server.signing import Signer
from keepwarm.server.upstream import Upstream
from keepwarm.store import files
from keepwarm.store.settings import LiveSettings
from keepwarm.wire.compression import LARGEST_BODY
from keepwarm.wire.hashing import HASHER

_LOOPBACK_OF = {"0.0.0.0": LOOPBACK, "::": "::1"}


@dataclass(frozen=True)
class RunningProxy:
    url: str
    """With its secret, if it has one. A route's base URL is this, a slash and the route's name."""
    routes: Routes
    control: Control
    driver: Driver
    forwarder: Forwarder
    server: asyncio.AbstractServer

    async def drain(self) -> None:
        """Send no more probes, take no more connections, and wait for every request to end."""
        self.driver.stop_probing()
        self.server.close()
        await self.forwarder.drain()


@asynccontextmanager
async def serving(
    spec: ProxySpec,
    listener: socket.socket,
    bridges: Callable[[Control], Endpoints] = lambda _: {},
    *,
    drain_s: float = 1.0,
    clock: Clock | None = None,
    monitor: Callable[[Driver, Forwarder], Iterable[web.RouteDef]] | None = None,
) -> AsyncIterator[RunningProxy]:
    """Serves for the length of a block. On leaving, streams get `drain_s` to finish."""
    clock, gate = clock or Clock(), Gate(spec)
    settings = LiveSettings(spec.overrides, spec.given_over)
    with suppress(OSError):  # This process then shares its shadow cache with no other.
        HASHER.use_key(files.hash_key())
    routes = Routes(spec.routes, settings)
    async with AsyncExitStack() as stack:
        upstream = Upstream(spec.network)
        stack.push_async_callback(upstream.close)
        right_of_way, signer = RightOfWay(), Signer(spec)
        driver = Driver(spec, settings, upstream, signer, right_of_way, clock)
        stack.push_async_callback(driver.close)
        if spec.session:  # It ends with its agent. A server's end says nothing of its users.
            stack.callback(driver.end_sessions)
        inspector = Inspector(driver, spec)
        stack.push_async_callback(inspector.close)
        control = Control(spec, driver, inspector, routes, upstream)

        app = web.Application(client_max_size=LARGEST_BODY)
        app.add_routes(guarded(gate, command_endpoints(control) | bridges(control)))
        forwarder = Forwarder(gate, routes, upstream, signer, inspector, right_of_way, clock)
        if monitor:
            app.add_routes(monitor(driver, forwarder))
        app.router.add_route("*", r"/{path:[\s\S]*}", forwarder.handle)
        app.on_response_prepare.append(strip_added_headers)
        # A client that leaves must also close its upstream call.
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=drain_s)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        assert runner.server is not None
        server = await asyncio.get_running_loop().create_server(
            partial(ClientConnection, runner.server), sock=listener, backlog=1024
        )
        stack.callback(server.close)
        stack.callback(driver.stop_probing)

        host, port = listener.getsockname()[:2]
        host = _LOOPBACK_OF.get(host, host)
        address = registry.Address(os.getpid(), host, port, spec.control_token)
        try:
            registry.register(spec.name, address)
        except OSError as error:
            log.warning("`keepwarm status` will not find this proxy: %s", error)
        stack.callback(registry.unregister, spec.name)
        yield RunningProxy(spec.url_on(port), routes, control, driver, forwarder, server)
