"""A proxy as a process of its own."""

import asyncio
import ctypes
import gc
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

_SWITCH_S = 0.001


def run_process(main: Coroutine[Any, Any, None]) -> None:
    # Inspection shares the interpreter with real streams, and should soon make way for them.
    sys.setswitchinterval(_SWITCH_S)
    gc.freeze()  # A full collection stalls every stream, so spare it all that was imported.
    uvloop.run(main)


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
