"""With this folder on PYTHONPATH, every name that a Python process looks up is the test's mock."""

import os
import socket
import sys

_look_up = socket.getaddrinfo


def getaddrinfo(host, port, *arguments, **options):
    if host != "127.0.0.1":
        host, port = "127.0.0.1", int(os.environ["MOCK_PORT"])
    return _look_up(host, port, *arguments, **options)


socket.getaddrinfo = getaddrinfo

if "keepwarm.launcher.worker" in sys.orig_argv and sys.platform != "win32":
    import uvloop

    async def _in_the_loop(_, *arguments, **options):
        return getaddrinfo(*arguments, **options)

    uvloop.Loop.getaddrinfo = _in_the_loop  # It has a resolver of its own.

if "WINEPREFIX" in os.environ:  # Wine cannot add an authority to the system's, so OpenSSL checks.
    import ssl

    import truststore

    truststore.SSLContext = lambda _: ssl.create_default_context()
