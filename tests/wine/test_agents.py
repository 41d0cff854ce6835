"""The Windows builds of Pi and Claude Code, installed and left on their defaults."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from keepwarm.control.registry import running_proxies
from keepwarm.control.survey import survey
from keepwarm.simulator import Simulator
from keepwarm.system.programs import find
from tests.support import real, real_agents
from tests.support.bills import compare_bills
from tests.support.real import PATIENCE_S, wait_until
from tests.support.real_clock import SkippedTime
from tests.support.real_pi import DOCUMENT, MOONSHOT, Pi
from tests.support.real_session import kind_of
from tests.support.systems import BASICS, KEEPWARM

pytestmark = pytest.mark.timeout(600)
AGENTS_PATH = os.environ["WINE_AGENTS"]
PROMPT = 'Is 100%OS% of ~ or * a^b & "c"?'


class Sandbox(real.Sandbox):
    @contextmanager
    def start(self, *command, **options):
        """Starts a command through the batch file that npm wrote for it, as a terminal does."""
        words = [find(command[0], self.env), *map(str, command[1:])]
        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT} | options
        with subprocess.Popen(
            words, cwd=self.project, env=self.env, encoding="utf-8", **options
        ) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.fixture
def sandbox(tmp_path_factory, home):
    """Its folder has a short name, since Wine fails Claude Code's paths past 260 characters."""
    user, path = tmp_path_factory.mktemp("u") / "Zoë S", [KEEPWARM.parent, AGENTS_PATH]
    (project := user / "project").mkdir(parents=True)
    env = {"USERPROFILE": str(user), "KEEPWARM_HOME": str(home), "PATHEXT": os.environ["PATHEXT"]}
    env["PATH"] = os.pathsep.join([*map(str, path), os.environ["PATH"]])
    return Sandbox(user, project, env | BASICS | real.QUIET)


@contextmanager
def talking_to(sandbox, *command):
    with sandbox.start(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process
        process.stdin.close()
        assert process.wait(PATIENCE_S) == 0
    wait_until(lambda: not running_proxies(), "the proxy to end")


@contextmanager
def pi(sandbox):
    with talking_to(sandbox, "pi", "--mode", "rpc", "--model", MOONSHOT) as process:
        yield Pi(process).say


@contextmanager
def claude(sandbox):
    formats = "--input-format", "stream-json", "--output-format", "stream-json"
    with talking_to(sandbox, "claude", "-p", "--verbose", *formats) as process:

        def say(prompt):
            message = {"type": "user", "message": {"role": "user", "content": prompt}}
            print(json.dumps(message), file=process.stdin, flush=True)
            assert any('"type":"result"' in line for line in process.stdout)

        yield say


def sessions():
    return [session for _, status in survey() for session in status["sessions"]]


def conversations():
    return [each for session in sessions() for each in session["conversations"]]


def stay_away(clock, seconds):
    """Time passes in steps that stop at each probe."""

    def step_s():
        held = conversations()
        if not held or any(each["state"] == "probing" for each in held):
            return 0
        return min([30, *(c["next_probe_s"] for c in held if c["next_probe_s"] is not None)])

    def is_planned():
        return any(one["requests"] >= 2 for one in sessions()) and any(
            each["next_probe_s"] for each in conversations()
        )

    wait_until(is_planned, "both requests to be reported")
    end = clock.now() + seconds
    while clock.now() < end:
        clock.skip(wait_until(step_s, "a probe to end"))


AGENTS = {
    "pi": (pi, real_agents.set_up_pi, "kimi"),
    "claude": (claude, real_agents.set_up_claude, "anthropic"),
}


@pytest.mark.parametrize("name", AGENTS)
def test_once_installed_it_is_probed_and_returns_warm_and_the_report_is_true(sandbox, name):
    session, set_up, style = AGENTS[name]
    clock = SkippedTime(sandbox)
    with Simulator(style, clock=clock.now) as provider:
        set_up(sandbox, provider.url)
        sandbox.run("keepwarm", "on")
        sandbox.run("keepwarm", "install", name)
        with session(sandbox) as say:
            say(DOCUMENT)
            say("Go on.")
            stay_away(clock, 1.25 * provider.provider.rules.lifetime)
            say("I am back.")
    calls = [call for call in provider.calls if call.prompt_tokens]
    requests = [call for call in calls if kind_of(call) != "probe"]
    *_, left, back = (at for at, call in enumerate(requests) if kind_of(call) == "main")
    bills = compare_bills(style, provider.provider.bill, requests, {"a pause": (left, back)})
    reported_net = json.loads(sandbox.run("keepwarm", "report", "--json").stdout)["net_usd"]
    print(f"{name}: {bills.summary(reported_net)}")
    bills.assert_that_probes_paid(reported_net)

    studied = json.loads(sandbox.run("keepwarm", "whatif", "--json").stdout)
    assert name in json.dumps(studied), studied


@pytest.mark.parametrize("name", AGENTS)
def test_run_passes_a_prompt_on_as_it_was_typed(sandbox, name):
    _, set_up, style = AGENTS[name]
    with Simulator(style) as provider:
        set_up(sandbox, provider.url)
        model = ["--model", MOONSHOT] * (name == "pi")
        done = sandbox.run("keepwarm", "run", "--", name, *model, "-p", PROMPT)
    assert json.dumps(PROMPT)[1:-1] in json.dumps(provider.calls[-1].json)
    assert "keepwarm: 1 request" in done.stderr
