"""A proxy that this process owns. `supervisor` says what passes between the two."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Self

import msgspec

from keepwarm.control.registry import Address, Unreachable
from keepwarm.control.spec import LOOPBACK, ProxySpec
from keepwarm.errors import KeepwarmError
from keepwarm.system import DETACHED
from keepwarm.why.misses import Seen

_SUPERVISOR = (sys.executable, "-P", "-m", "keepwarm.launcher.supervisor")
_STOP_S = 15


class OwnedProxy:
    """It serves from the start of a `with` block to the end, or entering raises `KeepwarmError`."""

    def __init__(self, spec: ProxySpec) -> None:
        self._spec, self._owner = spec, os.getpid()

    def __enter__(self) -> Self:
        self._process = process = subprocess.Popen(
            _SUPERVISOR,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            **DETACHED,
        )
        self._send(msgspec.json.encode(self._spec))
        assert process.stdout
        with process.stdout:
            answer = json.loads(next((n for n in process.stdout if n.startswith(b'{"')), b"{}"))
        if "port" not in answer:
            self.__exit__()
            raise KeepwarmError(answer.get("error", "no proxy could start; try `keepwarm doctor`"))
        self.address = Address(process.pid, LOOPBACK, answer["port"], answer["token"])
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() != self._owner:
            return  # A forked child leaves the proxy to its parent.
        self._send(b"")
        with self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_S)
            self._process.kill()

    def share_with(self, pid: int) -> None:
        """Keeps the proxy for as long as that process runs, even if this one is killed."""
        self._send(b"%d" % pid)

    def seen(self) -> Seen | None:
        """Returns what it has seen so far, or None if it does not answer."""
        with suppress(Unreachable):
            seen: Seen = self.address.ask("why", {})
            return seen
        return None

    def _send(self, line: bytes) -> None:
        assert self._process.stdin
        with suppress(OSError):  # It has died.
            self._process.stdin.write(line + b"\n")
