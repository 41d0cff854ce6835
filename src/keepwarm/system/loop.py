"""A process's event loop, its limits, and the signals that stop it."""

import asyncio
import ctypes
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

_OPEN_FILES = (2**20, 10_240)
"""macOS names no hard limit, but may refuse more than the second."""

if sys.platform == "win32":

    def new_loop() -> asyncio.AbstractEventLoop:
        """It watches at most 512 sockets, but the usual loop cannot take a listener over."""
        return asyncio.SelectorEventLoop()

    def on_stop_signals(stop: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGBREAK):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(stop))

else:
    import resource

    def new_loop() -> asyncio.AbstractEventLoop:
        """A request takes two open files, and the usual soft limit is 256 or 1,024."""
        import uvloop

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for most in _OPEN_FILES:
            wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
            with suppress(ValueError, OSError):
                if soft != resource.RLIM_INFINITY and wanted > soft:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                break
        return uvloop.new_event_loop()

    def on_stop_signals(stop: Callable[[], object]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, stop)


def stop_on_signals() -> asyncio.Event:
    stop = asyncio.Event()
    on_stop_signals(stop.set)
    return stop


def return_free_memory() -> None:
    """glibc keeps what a burst of large requests has freed, until it is asked for it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
