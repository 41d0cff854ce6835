"""The proxy that `keepwarm run`, or an agent's extension, owns.

It reads its `ProxySpec` from one line of standard input, answers with one line of JSON, and lives
until that input closes, as it does however the owner dies. The one optional argument is the
descriptor of a socket that already listens.
"""

import asyncio
import json
import socket
import sys

import msgspec

from keepwarm.control.spec import ProxySpec, listen
from keepwarm.errors import KeepwarmError
from keepwarm.server.process import run_process, stop_on_signals
from keepwarm.server.serving import serving


async def _serve(spec: ProxySpec, listener: socket.socket) -> None:
    stop, loop = stop_on_signals(), asyncio.get_running_loop()
    async with serving(spec, listener) as proxy:
        loop.add_reader(sys.stdin, stop.set)
        print(json.dumps({"url": proxy.url}), flush=True)
        await stop.wait()
        loop.remove_reader(sys.stdin)


def main() -> None:
    spec = msgspec.json.decode(sys.stdin.readline(), type=ProxySpec)
    listener = socket.socket(fileno=int(sys.argv[1])) if sys.argv[1:] else listen()
    try:
        run_process(_serve(spec, listener))
    except KeepwarmError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        sys.exit(1)


if __name__ == "__main__":
    main()
