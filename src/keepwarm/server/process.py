"""A proxy as a process of its own."""

import asyncio
import ctypes
import gc
import resource
import signal
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

import aiohttp
import uvloop

from keepwarm.server.logs import log_fault

_T = TypeVar("_T")
_SWITCH_S = 0.001
_OPEN_FILES = (2**20, 10_240)
"""macOS names no hard limit, but may refuse more than the second."""


def run_process(main: Coroutine[Any, Any, _T]) -> _T:
    # Inspection shares the interpreter with real streams, and should soon make way for them.
    sys.setswitchinterval(_SWITCH_S)
    gc.freeze()  # A full collection stalls every stream, so spare it all that was imported.
    _allow_open_files()
    return uvloop.run(_noticing_faults(main))


def _allow_open_files() -> None:
    """A request takes two, and the usual soft limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in _OPEN_FILES:
        wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
        with suppress(ValueError, OSError):
            if soft != resource.RLIM_INFINITY and wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


async def _noticing_faults(main: Coroutine[Any, Any, _T]) -> _T:
    def notice(_: object, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error and not isinstance(error, OSError | aiohttp.ClientError):  # Those are a peer's.
            log_fault("a background task", error)

    asyncio.get_running_loop().set_exception_handler(notice)
    return await main


def return_free_memory() -> None:
    """glibc keeps what a burst of large requests has freed, until it is asked for it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # As by nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
