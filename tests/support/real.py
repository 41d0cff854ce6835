"""The real programs that scripts/install-tools.sh installs, and a safe place to run them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from keepwarm.store.files import write_private
from tests.support.systems import NOON

TOOLS = Path(__file__).resolve().parents[2] / ".tools"
MODEL = TOOLS / "model" / "model.gguf"
# scripts/check-install.sh names the folder of an installed `keepwarm`.
KEEPWARM_BIN = os.environ.get("INSTALLED_BIN") or str(Path(sys.executable).parent)
SEARCH_PATH = os.pathsep.join(
    [str(TOOLS / "bin"), KEEPWARM_BIN, os.environ["PATH"], "/usr/sbin", "/sbin"]
)

PATIENCE_S = 90

# No telemetry, updates or downloads. Codex takes these from a file: see `Sandbox.create`.
QUIET = {
    "DO_NOT_TRACK": "1",
    "PI_OFFLINE": "1",
    "PI_SKIP_VERSION_CHECK": "1",
    "KIMI_DISABLE_TELEMETRY": "1",
    "KIMI_CODE_NO_AUTO_UPDATE": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
    "npm_config_offline": "true",
}
QUIET_CODEX = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.daemon_auto_start = false
features.daemon_updates = false
"""


def require_isolation():
    """Stop unless loopback is the only way out, so that no agent can reach its vendor."""
    listing = subprocess.check_output(["ip", "-json", "link"], env={"PATH": SEARCH_PATH})
    outward = [
        link["ifname"]
        for link in json.loads(listing)
        if "UP" in link["flags"] and "LOOPBACK" not in link["flags"]
    ]
    if outward:
        pytest.exit(
            f"The network is reachable through {', '.join(outward)}. "
            "Use `make test-real`, or start pytest with scripts/isolated.sh.",
            returncode=pytest.ExitCode.USAGE_ERROR,
        )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, what, timeout=PATIENCE_S):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


@contextmanager
def started(command, **options):
    """A running process. It and its children are gone when the block ends."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@dataclass
class Sandbox:
    """A new user: an empty home and project, and none of our own variables or keys."""

    home: Path
    project: Path
    env: dict[str, str]

    @classmethod
    def create(cls, folder, keepwarm_home, temporary):
        require_isolation()
        home, project = folder / "home", folder / "project"
        project.mkdir(parents=True)
        env = {
            "HOME": str(home),
            "TMPDIR": str(temporary),
            "KEEPWARM_HOME": str(keepwarm_home),
            "PATH": SEARCH_PATH,
            "WAKEPY_FAKE_SUCCESS": "1",
            "LANG": "C.UTF-8",
            "TZ": NOON,
            "SHELL": "/bin/bash",
            "TERM": "xterm-256color",
        }
        sandbox = cls(home, project, env | QUIET)
        sandbox.write(".codex/config.toml", QUIET_CODEX)
        return sandbox

    def write(self, name, content):
        """Write a file under the home folder: text as it is, anything else as JSON."""
        path = self.home / name
        # In one step, since a running agent may be reading it.
        write_private(path, content if isinstance(content, str) else json.dumps(content))
        return path

    def start(self, *command, **options):
        """Use in a `with` block. The options are those of `subprocess.Popen`."""
        defaults = {"cwd": self.project, "env": self.env, "stdin": subprocess.DEVNULL, "text": True}
        return started([str(word) for word in command], **defaults | options)

    def run(self, *command, check=True, timeout=2 * PATIENCE_S):
        with self.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            out, err = process.communicate(timeout=timeout)
        assert not check or process.returncode == 0, f"{command} failed:\n{out}\n{err}"
        return subprocess.CompletedProcess(command, process.returncode, out, err)


@contextmanager
def llama_server(*flags, log):
    """Serve the small model, and yield the server's URL (without /v1) once it is ready."""
    assert MODEL.exists(), "run scripts/install-tools.sh llama model"
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [TOOLS / "bin" / "llama-server", "--model", MODEL, "--offline", "--no-ui"]
    command += ["--host", "127.0.0.1", "--port", port, "--ctx-size", 8192, "--threads", 1]
    command += ["--flash-attn", "on", *flags]

    def ready():
        assert server.poll() is None, f"llama-server ended:\n{log.read_text()}"
        with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
            return True
        return False

    with (
        log.open("w") as output,
        started([str(word) for word in command], stdout=output, stderr=output) as server,
    ):
        wait_until(ready, "llama-server")
        yield url
