"""`keepwarm run` as a real process, with small programs standing in for an agent."""

import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from tests.support.ledger import reported
from tests.support.systems import (
    KEEPWARM,
    OWN_TERMINAL,
    only_linux_has,
    press_ctrl_c,
    windows_lacks,
)

TYPED_RUN = f"'{KEEPWARM}' run --route openai -- '{sys.executable}'"
CALL = """
import json, os, sys, urllib.request
def call(model="kimi-k3"):
    body = {"model": model, "messages": [{"role": "user", "content": "word" * 4000}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    with urllib.request.urlopen(url, json.dumps(body).encode()) as response:
        response.read()  # A client that leaves early takes the usage with it.
    print(response.status, flush=True)
"""


def start(program, *options, **environment):
    return subprocess.Popen(
        [KEEPWARM, "run", *options, "--", sys.executable, "-c", program],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"OPENAI_BASE_URL": "http://127.0.0.1:9"} | environment,
        **OWN_TERMINAL,
    )


def processes_of(run):
    """Returns `run` and its agent, with the launchers that Windows puts in front of each."""
    first = psutil.Process(run.pid)
    everyone = [first, *first.children(recursive=True)]
    return [one for one in everyone if "keepwarm.launcher." not in " ".join(one.cmdline())]


def wait_until_no_proxy():
    while running_proxies():
        time.sleep(0.02)


def kill_the_proxy():
    (proxy,) = running_proxies()
    psutil.Process(proxy.pid).kill()
    while proxy in running_proxies():
        time.sleep(0.02)


def test_pipes_and_the_exit_status_are_the_agents_own():
    run = start("import sys; print(sys.stdin.read().upper(), end=''); sys.exit(7)")
    output, errors = run.communicate("hello")
    assert (output, run.returncode) == ("HELLO", 7)
    assert errors.startswith("keepwarm: no request came through the proxy. ")
    assert not running_proxies()


def test_ctrl_c_is_the_agents_to_handle_and_leaves_the_proxy_alone():
    program = "import time\ntry:\n print(flush=True)\n while True: time.sleep(0.05)\n"
    program += "except KeyboardInterrupt: signal.signal(2, signal.SIG_IGN); call(); sys.exit(3)"
    with Simulator() as sim:
        run = start(f"{CALL}import signal\n{program}", OPENAI_BASE_URL=sim.url)
        run.stdout.readline()
        press_ctrl_c(run)
        output, errors = run.communicate()
    assert (output, run.returncode, errors[:19]) == ("200\n", 3, "keepwarm: 1 request")


@windows_lacks("signals")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_reaches_the_agent_and_its_death_is_mirrored(number):
    run = start("import signal; print(flush=True); signal.pause()")
    run.stdout.readline()
    run.send_signal(number)
    run.communicate()
    assert run.returncode == -number


@pytest.mark.parametrize(
    ("agent", "cause"), [("no-such-agent", "not found"), (__file__, "not an executable")]
)
def test_an_agent_that_cannot_start_gets_one_line(agent, cause):
    done = subprocess.run([KEEPWARM, "run", "--", agent], capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert agent in line and cause in line


@windows_lacks("a shell that can close a stream")
def test_closed_standard_streams_stay_closed_for_the_agent():
    script = '"$0" run --route openai -- sh -c "test -e /dev/fd/0 || exit 5" <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, KEEPWARM]).returncode == 5


def test_a_settings_typo_and_then_a_crash_do_not_cut_the_agent_off(home):
    with Simulator() as sim:
        run = start(f"{CALL}print(flush=True); input(); call()", OPENAI_BASE_URL=sim.url)
        run.stdout.readline()
        (home / "settings.toml").write_text("maxidle = soon")
        kill_the_proxy()
        assert run.communicate("\n")[0] == "200\n"


def test_the_agent_keeps_its_proxy_when_run_is_killed():
    with Simulator() as sim:
        run = start(f"{CALL}call(); input(); call()", OPENAI_BASE_URL=sim.url)
        assert run.stdout.readline() == "200\n"
        (proxy,) = running_proxies()
        [one for one in processes_of(run) if "run" in one.cmdline()][-1].kill()
        run.wait()
        time.sleep(0.6)  # The proxy looks for its owner a few times a second.
        assert running_proxies() == [proxy]
        assert run.communicate("\n")[0] == "200\n"
    wait_until_no_proxy()


def test_a_killed_proxy_is_restarted_on_its_port_and_the_summary_covers_both_lives():
    with Simulator() as sim:
        unreachable = "http://127.0.0.1:9"
        run = start(
            CALL + "call(); input(); call()", OPENAI_BASE_URL=sim.url, http_proxy=unreachable
        )
        assert run.stdout.readline() == "200\n"
        running_proxies()[0].ask("status")  # This also writes the first request to the ledger.
        kill_the_proxy()
        output, errors = run.communicate("\n")
    assert output == "200\n"
    assert "restarted 1 time" in errors and "2 requests" in errors


def test_the_summary_names_a_model_without_a_price_and_a_route_that_nothing_took():
    with Simulator() as sim:
        mistaken = f"--route=anthropic={sim.url}"
        _, errors = start(CALL + "call('new')", mistaken, OPENAI_BASE_URL=sim.url).communicate()
    totals, price, route = errors.splitlines()
    assert totals.startswith("keepwarm: 1 request")
    assert "keepwarm set price.new.input=" in price
    assert "no request took a --route; they took openai" in route


@pytest.mark.parametrize("is_vouched_for", [False, True])
def test_the_summary_says_how_to_allow_probes_to_an_unknown_host(is_vouched_for):
    allowing = "route.openai.provider=per-token"
    options = ["--set=enabled=true", f"--set={allowing if is_vouched_for else 'mode=auto'}"]
    with Simulator() as sim:
        _, errors = start(CALL + "call()", *options, OPENAI_BASE_URL=sim.url).communicate()
    assert (f"`keepwarm set {allowing}`" in errors) != is_vouched_for


def test_the_proxy_ends_even_if_run_is_killed():
    run = start("print(flush=True); input()")
    run.stdout.readline()
    assert running_proxies()
    for process in processes_of(run):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    run.communicate()
    wait_until_no_proxy()


class Terminal:
    """An interactive shell with job control."""

    def __init__(self):
        self.seen = ""
        self.descriptor, tty = os.openpty()
        take_terminal = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '-i'])"
        self.shell = subprocess.Popen([sys.executable, "-c", take_terminal], stdin=tty)
        os.close(tty)

    def type(self, keys, *, until):
        os.write(self.descriptor, keys.encode())
        while until not in self.seen:
            assert select.select([self.descriptor], [], [], 30)[0], self.seen
            self.seen += os.read(self.descriptor, 4096).decode()
        before, _, self.seen = self.seen.partition(until)
        return before


@pytest.fixture
def terminal(tmp_path, monkeypatch):
    if not hasattr(os, "openpty"):
        pytest.skip("Windows lacks pseudo-terminals")
    monkeypatch.setenv("HISTFILE", str(tmp_path / "history"))
    opened = Terminal()
    yield opened
    os.close(opened.descriptor)
    opened.shell.kill()
    opened.shell.wait()


def test_ctrl_c_ctrl_z_and_an_agent_that_suspends_itself_work_as_without_run(terminal, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(
        # Python runs no handler for a signal that comes just before `input` blocks, until it ends.
        "import os, signal, sys, threading\n"
        "words = {signal.SIGINT: b'interrupted\\n', signal.SIGCONT: b'continued\\n'}\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, words)\n"
        "def report():\n"
        "    while True: os.write(1, words[signal.sigwait(words)])\n"
        "threading.Thread(target=report, daemon=True).start()\n"
        "print('ready', flush=True)\n"
        "while input() == 'suspend': os.kill(os.getpid(), signal.SIGSTOP)\n"
        "print('leaving'); sys.exit(3)\n"
    )
    terminal.type(f"{TYPED_RUN} '{agent}'\n", until="ready")
    (proxy,) = running_proxies()
    terminal.type("\x03", until="interrupted")
    for keys in ("\x1a", "suspend\n"):
        assert "interrupted" not in terminal.type(keys, until="Stopped")
        terminal.type("fg\n", until="continued")
    assert running_proxies() == [proxy]
    terminal.type("quit\n", until="keepwarm: no request")
    terminal.type("echo status=$?\n", until="status=3")


@only_linux_has("a call that names a signal's sender")
def test_in_a_terminal_an_interrupt_from_a_program_reaches_the_agent(terminal, tmp_path):
    agent = tmp_path / "agent.py"
    agent.write_text(
        "import os, signal, sys\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "print(f'run is {os.getppid()};', flush=True)\n"
        "while True: print(f'sent by {signal.sigwaitinfo([signal.SIGINT]).si_pid};', flush=True)\n"
    )
    terminal.type(f"{TYPED_RUN} '{agent}'\n", until="run is ")
    run = int(terminal.type("", until=";\r\n"))
    for _ in range(5):  # The agent can be ready a moment before `run` waits for it.
        os.kill(run, signal.SIGINT)
        if select.select([terminal.descriptor], [], [], 3)[0]:
            break
    terminal.type("", until=f"sent by {run};")
    terminal.type("\x03", until="sent by 0;")
    os.kill(run, signal.SIGTERM)
    assert "sent by" not in terminal.type("", until="keepwarm: no request")


def test_escape_keeps_a_default_in_the_wizard(terminal):
    terminal.type(f"'{KEEPWARM}' setup\n", until="than the miss]: ")
    for shown in ("chance explains]: ", "[3]: ", "earned back]: ", "[auto]: ", "[y/N]: "):
        terminal.type("\x1b", until=shown)
    terminal.type("y\n", until="keepwarm is on")


def test_folders_of_one_name_are_two_projects(tmp_path, monkeypatch):
    with Simulator("kimi") as provider:
        for owner in ("acme", "globex", "acme"):
            (folder := tmp_path / owner / "app").mkdir(parents=True, exist_ok=True)
            monkeypatch.chdir(folder)
            start(CALL + "call()", OPENAI_BASE_URL=provider.url + "/v1").communicate()
    rows = reported("--by", "project")["rows"]
    assert {row["project"]: row["requests"] for row in rows} == {"app": 2, "globex/app": 1}
