"""Whatever happens to the proxy or to its files, the port answers and the user's orders stand."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

import keepwarm
from keepwarm.control.registry import running_proxies
from keepwarm.control.spec import ProxySpec, Route, listen
from keepwarm.launcher import spawning, supervisor
from keepwarm.launcher.standby import Standby
from keepwarm.simulator import Simulator
from keepwarm.store.ledger import Ledger
from tests.support.ledger import keepwarm as command
from tests.support.shells import KEEPWARM

ROOT = Path(__file__).parents[2]
OFTEN = {"enabled": True, "mode": "fixed", "interval": 0.2, "cap": 0, "dailycap": 0}
OFTEN["provider"] = "kimi"


@pytest.fixture
def provider():
    with Simulator(style="kimi") as simulator:
        yield simulator


def ask(url, *, headers=(), pieces=False, **fields):
    body = {"model": "kimi-k3", "messages": [{"role": "user", "content": "word" * 4000}], **fields}
    content = json.dumps(body).encode()
    content = iter((content[:99], content[99:])) if pieces else content
    request = urllib.request.Request(f"{url}/chat/completions", content, dict(headers))
    with urllib.request.urlopen(request, timeout=60) as reply:
        return reply.read()


def until(condition):
    deadline = time.monotonic() + 30
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def kill_the_proxy(number=signal.SIGKILL):
    (proxy,) = until(running_proxies)
    os.kill(proxy.pid, number)
    until(lambda: proxy not in running_proxies())


def reasons(warm):
    return [c["reason"] for one in warm.status()["sessions"] for c in one["conversations"]]


@pytest.fixture
def python(tmp_path, monkeypatch):
    """The proxy's interpreter, as a script that a test can break."""
    script = tmp_path / "python"
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    script.chmod(0o700)
    monkeypatch.setattr(spawning, "PROXY_COMMAND", (script, *spawning.PROXY_COMMAND[1:]))
    monkeypatch.setattr(supervisor, "_LONGEST_PAUSE_S", 0.2)
    return script


@pytest.mark.parametrize("seed", range(2))
def test_each_request_arrives_once_while_keepwarm_is_reinstalled(
    provider, python, monkeypatch, seed
):
    faults = {
        "deleted": python.unlink,
        "forbidden": lambda: python.chmod(0o600),
        "fails": lambda: python.write_text("#!/bin/sh\necho '{ half'; exit 1\n"),
        "hangs": lambda: python.write_text("#!/bin/sh\nexec sleep 600\n"),
    }
    dice, working, sent = random.Random(seed), python.read_text(), 0
    with keepwarm.proxy(f"{provider.url}/v1") as warm:
        for fault in dice.sample(sorted(faults), k=3):
            with monkeypatch.context() as patch:
                patch.setattr(supervisor, "_START_S", 0.3)
                faults[fault]()
                kill_the_proxy()
                for _ in range(dice.randint(1, 3)):
                    reply = ask(warm.url, stream=dice.random() < 0.5, pieces=dice.random() < 0.5)
                    assert reply.startswith(b"{") or reply.endswith(b"[DONE]\n\n")
                    sent += 1
            python.write_text(working)
            python.chmod(0o700)
            until(lambda: answers(warm))
        assert len(provider.calls) == sent


def answers(warm):
    try:
        return warm.status()
    except keepwarm.KeepwarmError:
        return None


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("secret/up/v1?", {}, 404),  # The provider's own answer.
        ("guess/up/v1", {}, 503),
        ("up/v1", {}, 503),
        ("secret/upper/v1", {}, 503),
        ("secret/up/v1", {"Origin": "https://page.test"}, 503),
        ("secret/up/v1", {"Host": "page.test"}, 503),
        ("secret/up/v1", {"Authorization": "AWS4-HMAC-SHA256 Credential=made-up"}, 503),
        ("secret/up/v1", {"Upgrade": "websocket"}, 426),
    ],
)
def test_the_standby_lets_in_no_more_than_the_proxy_would(provider, path, headers, status):
    spec = ProxySpec((Route("up", provider.url),), secret="secret")
    with listen() as listener:
        standby = Standby(spec, listener)
        standby.take_over()
        with pytest.raises(urllib.error.HTTPError) as refused:
            ask(f"http://127.0.0.1:{listener.getsockname()[1]}/{path}", headers=headers)
        standby.step_back()
    with refused.value as reply:
        assert (reply.status, standby.forwarded) == (status, status == 404)


def test_run_works_in_a_folder_whose_name_is_not_utf_8(provider, tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    try:
        folder.mkdir()
    except OSError:
        pytest.skip("this file system takes no such name")
    agent = "import os, tests.launcher.test_restarts as t; t.ask(os.environ['OPENAI_BASE_URL'])"
    done = subprocess.run(
        [KEEPWARM, "run", "--", sys.executable, "-c", agent],
        cwd=folder,
        env=os.environ | {"OPENAI_BASE_URL": provider.url + "/v1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr[:19]) == (0, "keepwarm: 1 request")
    assert "caf" in command("report", "--by", "project").stdout


@contextmanager
def served(provider, room=resource.RLIM_INFINITY):
    with subprocess.Popen(
        [KEEPWARM, "serve", "--port=0", "--json", f"--route=up={provider.url}/v1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    ) as process:
        try:
            yield json.loads(process.stdout.readline())["url"] + "/up"
        finally:
            process.kill()


def conversations():
    sessions = json.loads(command("status", "--json").stdout)["sessions"]
    return [conversation for one in sessions for conversation in one["conversations"]]


def test_a_proxy_that_starts_on_a_full_disk_is_found(provider):
    with served(provider, room=0) as url:
        ask(url)
        assert len(conversations()) == 1
        assert "done: no probes" in command("done").stdout
    assert not running_proxies()


def test_a_proxy_that_could_not_be_listed_is_found_once_it_can(provider, home):
    home.mkdir()
    (home / "proxies").touch()
    with served(provider) as url:
        ask(url)
        assert not running_proxies()
        (home / "proxies").unlink()
        assert len(until(conversations)) == 1


def session_of(warm):
    (session,) = warm.status()["sessions"]
    return session


@pytest.mark.parametrize("seed", range(2))
def test_the_latest_order_stands_through_restarts_and_locks(provider, seed):
    dice = random.Random(seed)
    orders = {"off --session": False, "on --session": True, "off": False, "on": True}
    with keepwarm.proxy(f"{provider.url}/v1", **OFTEN) as warm, Ledger() as ledger:
        ask(warm.url)
        for order in dice.sample(sorted(orders), k=4):
            named = [session_of(warm)["session"]] * ("--session" in order)
            assert command(*order.split(), *named).exit_code == 0
            with ledger.database.writing() if dice.random() < 0.5 else nullcontext():
                kill_the_proxy(dice.choice([signal.SIGKILL, signal.SIGTERM]))
                ask(warm.url)
            assert ("off" not in reasons(warm)) == orders[order], order


def test_a_session_stays_off_in_a_server_that_is_started_again(provider):
    command("set", "enabled=true", "route.up.provider=kimi")
    for order in ("off --session mine", "on", ""):
        with served(provider) as url:
            ask(url, headers={"x-keepwarm-session": "mine"})
            assert (conversations()[0]["reason"] == "off") == (order == "on")
            command(*order.split() or ["status"])
