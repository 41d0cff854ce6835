"""Counts a Claude Code that ended before its helper had started, as a quick `claude -p` does.

The mod gives its undelivered reports as JSON on standard input. This returns at once, so that no
exit waits, and a copy of it takes them to a proxy that lasts only so long.
"""

import json
import subprocess
import sys
import time

from keepwarm.system import DETACHED


def _deliver(began: float) -> None:
    reports = json.load(sys.stdin.buffer)
    from keepwarm.control.spec import ProxySpec, new_secret
    from keepwarm.launcher.owned import OwnedProxy

    with OwnedProxy(ProxySpec(agent="claude", session="parting", secret=new_secret())) as proxy:
        late = [one | {"late_s": one["late_s"] + time.time() - began} for one in reports]
        proxy.address.ask("agent/reports", {"reports": late}, timeout_s=60)


if __name__ == "__main__" and sys.argv[1:]:
    _deliver(float(sys.argv[1]))
elif __name__ == "__main__":
    command = [sys.executable, "-P", "-m", "keepwarm.launcher.parting", str(time.time())]
    nowhere = subprocess.DEVNULL
    copy = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, **DETACHED
    )
    assert copy.stdin
    with copy.stdin:
        copy.stdin.write(sys.stdin.buffer.read())
