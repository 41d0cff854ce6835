"""What Claude Code's mod runs. It returns at once, and leaves the work to a process of its own.

Claude Code ends its descendants before the session's last reports, and waits half a second for
them, so the helper must not be one. There are two jobs:

    start PID   Starts a proxy that lasts as long as that process, and prints the file to come.
    count       Takes reports as JSON from a `claude -p` that ended before its helper had started.
"""

import json
import secrets
import subprocess
import sys
import time

from keepwarm.system import DETACHED


def _start(pid: str) -> None:
    from keepwarm.control import registry

    name = f"claude-{pid}"
    if not registry.is_running(name):  # It is, after `/reload-plugins`.
        spec = {"agent": "claude", "name": name, "session": name, "secret": secrets.token_hex(16)}
        _leave_to(["keepwarm.launcher.supervisor"], f"{json.dumps(spec)}\n{pid}\n".encode())
    print(json.dumps(str(registry.file_of(name))))


def _count(began: str = "") -> None:
    reports = sys.stdin.buffer.read()
    if not began:
        _leave_to(["keepwarm.launcher.detached", "count", str(time.time())], reports)
        return
    from keepwarm.control.spec import ProxySpec, new_secret
    from keepwarm.launcher.owned import OwnedProxy

    with OwnedProxy(ProxySpec(agent="claude", session="claude", secret=new_secret())) as proxy:
        waited_s = time.time() - float(began)
        late = [one | {"late_s": one["late_s"] + waited_s} for one in json.loads(reports)]
        proxy.address.ask("agent/reports", {"reports": late}, timeout_s=60)


def _leave_to(module: list[str], given: bytes) -> None:
    command, nowhere = [sys.executable, "-P", "-m", *module], subprocess.DEVNULL
    child = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, **DETACHED
    )
    assert child.stdin
    with child.stdin:
        child.stdin.write(given)


if __name__ == "__main__":
    (_start if sys.argv[1] == "start" else _count)(*sys.argv[2:])
