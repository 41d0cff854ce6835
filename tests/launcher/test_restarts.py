"""Whatever happens to the proxy or to its files, the port answers and the user's orders stand."""

import json
import os
import random
import subprocess
import sys
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psutil
import pytest

import keepwarm
from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from keepwarm.store.ledger import Ledger
from tests.support.ledger import keepwarm as command
from tests.support.systems import KEEPWARM, limiting_files_to, windows_lacks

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


def kill_the_proxy(how="kill"):
    (proxy,) = until(running_proxies)
    getattr(psutil.Process(proxy.pid), how)()
    until(lambda: proxy not in running_proxies())


def reasons(warm):
    return [c["reason"] for one in warm.status()["sessions"] for c in one["conversations"]]


@pytest.fixture
def reinstalling(tmp_path, monkeypatch):
    """While this file exists, no new proxy can start."""
    flag, site = tmp_path / "reinstalling", tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(
        f"import os\nif os.path.exists({str(flag)!r}):\n"
        f"    open({str(flag)!r}, 'a').write('.'); print('{{ half'); os._exit(1)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(site))
    return flag


def test_a_request_waits_while_keepwarm_is_reinstalled_and_arrives_once(provider, reinstalling):
    with keepwarm.proxy(f"{provider.url}/v1") as warm, ThreadPoolExecutor() as threads:
        reinstalling.touch()
        kill_the_proxy()
        reply = threads.submit(ask, warm.url, stream=True, pieces=True)
        until(lambda: len(reinstalling.read_text()) >= 2)
        reinstalling.unlink()
        assert reply.result().endswith(b"[DONE]\n\n")
    assert len(provider.calls) == 1


def test_a_proxy_that_cannot_start_is_an_error_before_anything_is_sent(provider, reinstalling):
    reinstalling.touch()
    with pytest.raises(keepwarm.KeepwarmError, match="doctor"), keepwarm.proxy(provider.url):
        pass


@pytest.mark.parametrize("how", ["kill", "terminate", "suspend"])
def test_a_proxy_that_dies_or_hangs_is_replaced_and_its_hold_says_so(provider, how):
    with keepwarm.proxy(f"{provider.url}/v1", enabled=True, provider="kimi") as warm:
        ask(warm.url)
        assert warm.hold("1h", force=True)[0]["ok"]
        kill_the_proxy(how)
        status = until(lambda: answers(warm))
        assert "which ends any hold" in status["warnings"][0]
        assert status["sessions"][0]["hold_stopped"] == "the proxy was restarted"
        assert "hold stopped" in command("status", "--line").stdout
        assert ask(warm.url)


def answers(warm):
    try:
        return warm.status()
    except keepwarm.KeepwarmError:
        return None


def test_run_works_in_a_folder_whose_name_is_not_utf_8(provider, tmp_path):
    folder = tmp_path / "caf\udce9"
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
def served(provider):
    with subprocess.Popen(
        [KEEPWARM, "serve", "--port=0", "--json", f"--route=up={provider.url}/v1"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            yield json.loads(process.stdout.readline())["url"] + "/up"
        finally:
            process.kill()


def conversations():
    sessions = json.loads(command("status", "--json").stdout)["sessions"]
    return [conversation for one in sessions for conversation in one["conversations"]]


@windows_lacks("limits on the size of files")
def test_off_is_obeyed_on_a_full_disk(provider):
    command("set", "enabled=true", "mode=fixed", "route.up.provider=kimi")
    with served(provider) as url:
        ask(url)
        assert conversations()[0]["state"] == "warm"
        done = subprocess.run(
            [KEEPWARM, "off"],
            capture_output=True,
            text=True,
            **limiting_files_to(0),
        )
        assert "has stopped probing" in done.stderr
        assert conversations()[0]["reason"] == "off"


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
                kill_the_proxy(dice.choice(["kill", "terminate"]))
                ask(warm.url)
            assert ("off" not in reasons(warm)) == orders[order], order


def test_a_session_stays_off_in_a_server_that_is_started_again(provider):
    command("set", "enabled=true", "mode=fixed", "route.up.provider=kimi")
    for order in ("off --session mine", "on", ""):
        with served(provider) as url:
            ask(url, headers={"x-keepwarm-session": "mine"})
            assert (conversations()[0]["reason"] == "off") == (order == "on")
            command(*order.split() or ["status"])
