"""`keepwarm serve` as a process of its own, as an operator starts it."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

TOKEN = "made-up-access-token"


@contextmanager
def gateway(upstream_url, *options, **environment):
    """Yields the process, whose `url` is where it listens. Its route `up` goes to the URL."""
    command = [sys.executable, "-m", "keepwarm", "serve", "--port=0", "--json", *options]
    command += [f"--route=up={upstream_url}", "--set=enabled=true", "--set=mode=fixed"]
    command += ["--set=route.up.provider=kimi"]
    environment = os.environ | {"KEEPWARM_ACCESS_TOKEN": TOKEN} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            process.url = json.loads(process.stdout.readline())["url"]
            yield process
        finally:
            process.kill()
