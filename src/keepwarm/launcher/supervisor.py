"""The process that every owner starts for a proxy: `python -P -m keepwarm.launcher.supervisor`.

The owner writes a `ProxySpec` as one line of JSON, and reads one line back: the proxy's `url`,
`port` and control `token` once it serves, or else an `error`. It may then write the id of a process
that also uses the proxy, or an empty line to stop it. The proxy also stops once the owner's pipe
has closed and that process has ended, so it never outlives them, however they die.

This process keeps the listening socket, and a worker serves on it. A worker that dies or falls
silent is replaced, and requests wait in the socket's queue meanwhile. Only the standard library is
needed for that, so it goes on while keepwarm is being reinstalled.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count
from queue import Empty, Queue
from typing import IO, Any

from keepwarm.system import child_with, is_alive, lend, parent_pid

# -P keeps the user's project, which is the working folder, off the import path.
_WORKER = (sys.executable, "-P", "-m", "keepwarm.launcher.worker")
_TICK_S = 0.25
_START_TICKS, _SILENT_TICKS = 120, 40
"""Silence is counted in ticks and not in seconds, so that a machine's sleep is not held against a
worker."""
_STOP_S = 10
_PATIENT_STARTS = 20
"""After so many failed starts in a row, a waiting client is hung up on, so that it can say so."""
_UNEXPLAINED = "the proxy did not start; try `keepwarm doctor`"


class _Owner:
    def __init__(self) -> None:
        self._users, self._said_stop, self._has_hung_up = [parent_pid()], False, False
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def has_users(self) -> bool:
        return any(map(is_alive, self._users))

    @property
    def is_finished(self) -> bool:
        return self._said_stop or (self._has_hung_up and not any(map(is_alive, self._users[1:])))

    def _listen(self) -> None:
        for line in sys.stdin.buffer:
            if not line.strip():
                self._said_stop = True
                _NEWS.put({})
                return
            self._users.append(int(line))
        self._has_hung_up = True
        _NEWS.put({})


_NEWS: Queue[dict[str, Any] | None] = Queue()
"""What the worker reports, and None at its end. An empty report only wakes the main thread."""


class _Supervisor:
    def __init__(self, spec: bytes, listener: socket.socket, owner: _Owner) -> None:
        self._spec, self._listener, self._owner = spec, listener, owner
        self._is_announced = False

    def run(self) -> None:
        failure = self._serve_once()
        if not self._is_announced:
            _announce({"error": failure})
            return
        while not self._owner.is_finished:
            for starts in count(1):
                if self._owner.is_finished or not self._serve_once():
                    break
                if starts >= _PATIENT_STARTS:
                    self._hang_up_on_waiting_clients()
                time.sleep(min(starts * _TICK_S, 2))

    def _serve_once(self) -> str:
        """Runs one worker to its end. Returns why it never served, or nothing if it did."""
        try:
            worker = _spawn(self._listener)
        except OSError:  # Even Python may be gone.
            return _UNEXPLAINED
        assert worker.stdin and worker.stdout
        reader = threading.Thread(target=_read_reports, args=[worker.stdout])
        reader.start()
        failure = self._follow(worker.stdin)
        with suppress(OSError):
            worker.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            worker.wait(_STOP_S if self._owner.is_finished and not failure else 0)
        worker.kill()
        worker.wait()
        reader.join()
        while not _NEWS.empty():
            _NEWS.get()
        return failure

    def _follow(self, to_worker: IO[bytes]) -> str:
        failure, patience = _UNEXPLAINED, _START_TICKS
        while patience and not self._owner.is_finished:
            try:
                report = _NEWS.get(timeout=_TICK_S)
            except Empty:
                patience -= 1
                continue
            if report is None:
                break
            if pid := report.get("worker"):  # A virtual environment on Windows puts one between.
                with suppress(OSError):  # It has died.
                    _send(to_worker, lend(self._listener, pid).encode() + b" " + self._spec)
            failure = report.get("error", failure)
            if successor := report.pop("successor", None):
                self._spec, failure, patience = json.dumps(successor).encode(), "", _SILENT_TICKS
                if not self._is_announced:
                    self._is_announced = True
                    _announce(report)
                # A forked child may keep the pipe open. It is served, but it never asked to pay.
                if not self._owner.has_users:
                    _send(to_worker, b"orphaned")
        return failure

    def _hang_up_on_waiting_clients(self) -> None:
        self._listener.setblocking(False)
        with suppress(OSError):
            while True:
                self._listener.accept()[0].close()


def _spawn(listener: socket.socket) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        _WORKER,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # The screen is the agent's. `status` shows any fault.
        **child_with(listener),
    )


def _read_reports(from_worker: IO[bytes]) -> None:
    with from_worker:
        for line in from_worker:
            with suppress(ValueError, TypeError):  # A site's start-up hook may print anything.
                _NEWS.put(dict(json.loads(line)))
    _NEWS.put(None)


def _send(pipe: IO[bytes], line: bytes) -> None:
    with suppress(OSError):  # The reader has died.
        pipe.write(line.strip() + b"\n")
        pipe.flush()


def _announce(report: dict[str, Any]) -> None:
    _send(sys.stdout.buffer, json.dumps(report).encode())


def main() -> None:
    spec = sys.stdin.buffer.readline()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        _Supervisor(spec, listener, _Owner()).run()
    os._exit(0)  # Python's own exit would wait for the thread that reads the owner's pipe.


if __name__ == "__main__":
    main()
