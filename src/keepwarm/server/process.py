"""A proxy as a process of its own."""

import asyncio
import signal
import sys
from collections.abc import Coroutine
from typing import Any

import uvloop

_SWITCH_S = 0.001


def run_process(main: Coroutine[Any, Any, None]) -> None:
    # Inspection shares the interpreter with real streams, and should soon make way for them.
    sys.setswitchinterval(_SWITCH_S)
    uvloop.run(main)


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # As by nohup.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
