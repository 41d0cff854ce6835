"""Starts the provider and each proxy as a process, with a fresh HOME and one worker."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

LAST_RELEASE = "baf656b"
_ROOT = Path(__file__).parents[2]
_TOOLS = _ROOT / ".tools" / "bin"
_QUIET = {"DO_NOT_TRACK": "1", "LITELLM_TELEMETRY": "False", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
_NGINX = """daemon off; master_process off; pid {home}/pid; events {{ worker_connections 4096; }}
http {{
    access_log off; client_max_body_size 0; client_body_buffer_size 8m;
    client_body_temp_path {home}; proxy_temp_path {home}; fastcgi_temp_path {home};
    uwsgi_temp_path {home}; scgi_temp_path {home}; keepalive_timeout 1h;
    upstream provider {{ server 127.0.0.1:{upstream}; keepalive 64; keepalive_timeout 1h; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{
            proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_buffering off; proxy_request_buffering off;
        }}
    }}
}}"""
_STREAM_REPLIES = "def responseheaders(flow):\n    flow.response.stream = True\n"


class Server(NamedTuple):
    port: int
    url: str
    process: psutil.Process

    def cpu_s(self) -> float:
        tree = [self.process, *self.process.children(recursive=True)]
        return sum(sum(process.cpu_times()[:2]) for process in tree)

    def catch_up(self) -> None:
        """Work may be deferred, so wait until the process has gone quiet."""
        while True:
            before = self.cpu_s()
            time.sleep(0.2)
            if self.cpu_s() - before < 0.02:
                return

    def resident_mb(self) -> float:
        return self.process.memory_info().rss / 1e6


def provider():
    return _started(lambda port, _: [sys.executable, "-m", "bench.proxy.provider", port], "/v1")


def keepwarm(upstream: Server, *more: str, source: str = ""):
    """With everything on: inspection, prices, the ledger, metrics, and probes in `auto`."""
    route = ("route.up.lifetime=5m", "route.up.provider=kimi")
    settings = ("enabled=true", "cap=0", "dailycap=0", *route, *more)
    options = [f"--route=up={upstream.url}", *(f"--set={setting}" for setting in settings)]
    command = [sys.executable, "-m", "keepwarm", "serve", *options]
    return _started(lambda port, _: [*command, f"--port={port}"], "/up", PYTHONPATH=source)


@contextmanager
def last_release(upstream: Server) -> Iterator[Server]:
    """The released code from git's history, on the same Python and libraries as today's."""
    archive = subprocess.check_output(["git", "archive", LAST_RELEASE, "src"], cwd=_ROOT)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        with keepwarm(upstream, source=f"{folder}/src") as server:
            yield server


def nginx(upstream: Server):
    def command(port: int, home: Path) -> list:
        (home / "conf").write_text(_NGINX.format(home=home, port=port, upstream=upstream.port))
        return ["nginx", "-e", "stderr", "-c", home / "conf"]

    return _started(command, "/v1")


def mitmproxy(upstream: Server):
    def command(port: int, home: Path) -> list:
        (home / "stream.py").write_text(_STREAM_REPLIES)
        mode = f"reverse:http://127.0.0.1:{upstream.port}@127.0.0.1:{port}"
        return [_TOOLS / "mitmdump", "--quiet", "--mode", mode, "--scripts", home / "stream.py"]

    return _started(command, "/v1")


def litellm(upstream: Server):
    def command(port: int, home: Path) -> list:
        path = "/chat/completions"
        route = {"path": f"/up{path}", "target": upstream.url + path, "forward_headers": True}
        settings = {
            "master_key": f"sk-{secrets.token_hex(32)}",
            "pass_through_endpoints": [route | {"auth": False}],
        }
        (home / "config.yaml").write_text(json.dumps({"general_settings": settings}))
        options = ["--host=127.0.0.1", f"--port={port}", "--keepalive_timeout=3600"]
        return [_TOOLS / "litellm", "--config", home / "config.yaml", *options]

    return _started(command, "/up")


@contextmanager
def _started(command: Callable[[int, Path], list], path: str, **variables: str) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with tempfile.TemporaryDirectory() as home, Path(home, "log").open("w+") as log:
        search_path = f"{os.environ['PATH']}:/usr/sbin"
        environment = {"PATH": search_path, "HOME": home, "KEEPWARM_HOME": home, **_QUIET}
        environment |= variables
        arguments = list(map(str, command(port, Path(home))))
        with subprocess.Popen(arguments, env=environment, stdout=log, stderr=log) as process:
            try:
                while not _listens(port):
                    if process.poll() is not None:
                        last_words = Path(log.name).read_text()[-2000:]
                        sys.exit(f"{arguments[0]} did not start:\n{last_words}")
                    time.sleep(0.05)
                yield Server(port, f"http://127.0.0.1:{port}{path}", psutil.Process(process.pid))
            finally:
                process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as knock:
        return knock.connect_ex(("127.0.0.1", port)) == 0
