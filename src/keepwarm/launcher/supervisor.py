"""Keeps a proxy running on one port."""

import fcntl
import json
import os
import selectors
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

import msgspec
from msgspec.structs import replace

from keepwarm.control.spec import ProxySpec
from keepwarm.errors import KeepwarmError
from keepwarm.store.settings import snapshot

# -P keeps the user's project, which is the working folder, off the import path.
PROXY_COMMAND = (sys.executable, "-P", "-m", "keepwarm.server.child")
_RESTART_PAUSE_S = 0.1
_RETRY_PAUSE_S = 1
_STOP_S = 10


class Supervisor:
    """This process keeps the socket, so a request that comes during a restart only waits."""

    def __init__(self, spec: ProxySpec, listener: socket.socket) -> None:
        self.restarts = 0
        self._spec, self._listener = replace(spec, given_over=snapshot()), listener
        self._owner, self._agent = os.getpid(), 0
        self._stopping = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._proxy = self._start()
        if failure := _failure_of(self._proxy):
            self.__exit__()
            raise KeepwarmError(failure)
        threading.Thread(target=self._restart_when_dead, daemon=True).start()
        return self

    def outlive_us_for(self, agent: int) -> None:
        """If this process is killed, the proxy goes on for as long as that one does."""
        with self._lock:
            self._agent = agent
            _send(self._proxy, b"%d" % agent)

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner:
            return  # A forked worker leaves the proxy to its parent.
        with self._lock:
            self._stopping.set()
        self._proxy.terminate()
        _close_pipes(self._proxy)
        try:
            self._proxy.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            self._proxy.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        # Above the standard three, whose place the socket takes if the user has closed one.
        descriptor = fcntl.fcntl(self._listener, fcntl.F_DUPFD_CLOEXEC, 3)
        proxy = subprocess.Popen(
            [*PROXY_COMMAND, str(descriptor)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # The screen is the agent's. `status` shows any fault.
            bufsize=0,
            pass_fds=[descriptor],
            start_new_session=True,  # Out of reach of Ctrl-C and Ctrl-Z.
        )
        os.close(descriptor)
        _send(proxy, msgspec.json.encode(self._spec))
        if self._agent:
            _send(proxy, b"%d" % self._agent)
        return proxy

    def _restart_when_dead(self) -> None:
        pause_s = _RESTART_PAUSE_S
        while True:
            self._proxy.wait()
            self._stopping.wait(pause_s)
            with self._lock:
                if self._stopping.is_set():
                    return
                _close_pipes(self._proxy)
                self._proxy = self._start()
            with suppress(OSError, ValueError):  # The pipe and the socket close when we stop.
                if _failure_of(self._proxy):
                    pause_s = _RETRY_PAUSE_S
                    self._turn_away_clients()
                else:
                    pause_s = _RESTART_PAUSE_S
                    self.restarts += 1

    def _turn_away_clients(self) -> None:
        """An error is better for them than a wait with no end in sight."""
        with selectors.DefaultSelector() as waiting:
            waiting.register(self._listener, selectors.EVENT_READ)
            while waiting.select(0):
                self._listener.accept()[0].close()


def _send(proxy: subprocess.Popen[bytes], line: bytes) -> None:
    assert proxy.stdin is not None
    with suppress(BrokenPipeError):
        proxy.stdin.write(line + b"\n")


def _failure_of(proxy: subprocess.Popen[bytes]) -> str:
    """Waits for a new proxy's one line. Empty if that says that it is serving."""
    assert proxy.stdout is not None
    greeting = json.loads(proxy.stdout.readline() or "{}")
    unexplained = "the proxy did not start; try `keepwarm doctor`"
    return "" if "url" in greeting else str(greeting.get("error", unexplained))


def _close_pipes(proxy: subprocess.Popen[bytes]) -> None:
    for pipe in filter(None, (proxy.stdin, proxy.stdout)):
        pipe.close()
