"""The process in which an owned proxy serves. Only `supervisor` starts it.

It reports its process id, reads its socket and `ProxySpec` from standard input, and stops when that
closes. Later reports show that it is alive, and each holds the spec for a successor.
"""

import asyncio
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from keepwarm.bridges.hooks import agent_endpoints
from keepwarm.control.spec import ProxySpec
from keepwarm.errors import KeepwarmError
from keepwarm.server.process import run_process
from keepwarm.server.serving import RunningProxy, serving
from keepwarm.store.projects import project_name
from keepwarm.store.settings import snapshot
from keepwarm.system import borrow
from keepwarm.system.loop import stop_on_signals
from keepwarm.text import printable

_REPORT_EVERY_S = 0.5


async def _serve(spec: ProxySpec, listener: socket.socket, pipe: IO[bytes]) -> None:
    stop = stop_on_signals()
    spec = replace(spec, given_over=spec.given_over or snapshot())
    with suppress(FileNotFoundError):  # Its owner's folder may have been deleted.
        spec = replace(spec, project=printable(project_name(Path.cwd())))
    async with serving(spec, listener, agent_endpoints) as proxy:
        address = {"url": proxy.url, "port": listener.getsockname()[1], "token": spec.control_token}

        async def report() -> None:
            successor = replace(spec, restarts=spec.restarts + 1, held=proxy.control.held())
            await asyncio.to_thread(_report, **address, successor=successor)

        proxy.control.after_a_hold.append(report)
        listening = (pipe, asyncio.get_running_loop(), proxy, stop)
        threading.Thread(target=_listen, args=listening, daemon=True).start()
        while not stop.is_set():
            await report()
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _REPORT_EVERY_S)


def _listen(
    pipe: IO[bytes], loop: asyncio.AbstractEventLoop, proxy: RunningProxy, stop: asyncio.Event
) -> None:
    """Any line says that nobody is left who asked for probes."""
    for _ in pipe:
        loop.call_soon_threadsafe(proxy.driver.stop_probing)
    loop.call_soon_threadsafe(stop.set)


def _report(**fields: object) -> None:
    with suppress(OSError):  # A start-up hook may have left a line unfinished.
        sys.stdout.buffer.write(b"\n%b\n" % msgspec.json.encode(fields))
        sys.stdout.buffer.flush()


def main() -> None:
    # While a thread waits on standard input, Windows would hang any library that looks at it.
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _report(worker=os.getpid())
    lent, _, given = pipe.readline().partition(b" ")
    try:
        spec = msgspec.json.decode(given, type=ProxySpec)
        run_process(_serve(spec, borrow(lent.decode()), pipe))
    except (KeepwarmError, msgspec.DecodeError) as error:
        _report(error=str(error))
    os._exit(0)  # All is written, and the user's prompt need not wait for Python to tidy up.


if __name__ == "__main__":
    main()
