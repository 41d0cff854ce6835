"""A proxy as a process of its own."""

import asyncio
import gc
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

import aiohttp

from keepwarm.server.logs import log_fault
from keepwarm.system.loop import new_loop

_T = TypeVar("_T")
_SWITCH_S = 0.001


def run_process(main: Coroutine[Any, Any, _T]) -> _T:
    # Inspection shares the interpreter with real streams, and should soon make way for them.
    sys.setswitchinterval(_SWITCH_S)
    gc.freeze()  # A full collection stalls every stream, so spare it all that was imported.
    with asyncio.Runner(loop_factory=new_loop) as runner:
        return runner.run(_noticing_faults(main))


async def _noticing_faults(main: Coroutine[Any, Any, _T]) -> _T:
    def notice(_: object, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if error and not isinstance(error, OSError | aiohttp.ClientError):  # Those are a peer's.
            log_fault("a background task", error)

    asyncio.get_running_loop().set_exception_handler(notice)
    return await main
