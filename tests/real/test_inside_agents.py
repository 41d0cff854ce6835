"""What a user sees and types inside each agent, from `install` to `uninstall`."""

import json
import re
from typing import NamedTuple

import pytest

from keepwarm.simulator import Simulator
from tests.support import real_agents
from tests.support.real import KEEPWARM_BIN
from tests.support.real_drivers import DRIVERS
from tests.support.real_session import LIFETIME, Session
from tests.support.real_terminal import terminal


class Agent(NamedTuple):
    style: str
    set_up: object
    ready: str
    steer: str
    new: str


WAITING = "waiting for a request"
AGENTS = {
    "claude": Agent("anthropic", real_agents.set_up_claude, WAITING, "/keepalive {}", "/clear"),
    "codex": Agent(
        "openai", real_agents.set_up_codex, WAITING, f"!{KEEPWARM_BIN}/keepwarm {{}}", "/new"
    ),
    "kimi": Agent("kimi", real_agents.set_up_kimi_key, "Trust this folder", "!keepwarm {}", "/new"),
    "opencode": Agent("kimi", real_agents.set_up_opencode, WAITING, "{}", "/new"),
}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.glob(".*") if path.name.endswith("rc")}


def steer(session, name, words):
    if name == "opencode":
        session.screen.submit("/keepalive")
        session.screen.expect("status, hold 45m")
    if (typed := AGENTS[name].steer.format(words)).startswith("!"):
        session.screen.press("!")
    session.screen.submit(typed.removeprefix("!"))


@pytest.mark.parametrize("name", AGENTS)
def test_install_work_hold_return_start_anew_and_uninstall(sandbox, name):
    agent = AGENTS[name]
    sandbox.write(".bashrc", "alias mine=true\n")
    before = files_in(sandbox.home)
    # Without a hold, `maxidle` allows no probe at all.
    sandbox.run("keepwarm", "set", "enabled=true", "mode=fixed", "interval=1s", "maxidle=0.5s")
    with Simulator(style=agent.style, lifetime=LIFETIME) as provider:
        agent.set_up(sandbox, provider.url)
        sandbox.run("keepwarm", "install", name)
        with terminal(sandbox, "bash", "-ic", f'{name}; echo "exit status $?"; read') as screen:
            session = Session(sandbox, provider, screen)
            screen.expect(agent.ready)
            if name == "kimi":
                screen.press("Enter")
                screen.expect("Send /help")
                screen.expect(WAITING)
            first = session.say("Hello there.")
            screen.expect("stopped (maxidle)")
            assert not session.probes()
            assert "keepalive" not in json.dumps(first.json).lower()
            assert "mcp__keepwarm" not in json.dumps(first.json)

            steer(session, name, "hold 2h --force")
            screen.expect("held until")
            assert len(session.requests()) == 1
            session.return_warm_after_a_pause()

            screen.expect("stopped (maxidle)")
            sandbox.run("keepwarm", "set", "maxidle=30m")
            session.say("Once more.")
            screen.expect("next probe", "probing")
            screen.submit(agent.new)
            session.wait(lambda: not session.conversations(), "the end of the session")
            screen.expect(WAITING)
            session.leave(summarised=name != "claude")
    sandbox.run("keepwarm", "uninstall", name)
    assert files_in(sandbox.home) == before


@pytest.mark.parametrize("name", ["opencode", "opencode2", "pi"])
def test_a_hold_is_picked_from_the_priced_menu(sandbox, name):
    driver = DRIVERS[name]
    (sandbox.project / "AGENTS.md").write_text("The quince is ripe when yellow.\n" * 12_000)
    sandbox.run("keepwarm", "on")
    with Simulator(style=driver.style) as provider:
        driver.set_up(sandbox, provider.url)
        model = ["--model", "moonshotai/kimi-k3"] if name == "pi" else []
        with terminal(sandbox, *driver.launcher, *driver.command, *model) as screen:
            screen.expect(WAITING)
            Session(sandbox, provider, screen).say("Hello there.")
            screen.expect("at stake: /keepalive hold")
            if name == "opencode":
                screen.submit("/keepalive")
                screen.expect("status, hold 45m")
            screen.submit("hold" if name == "opencode" else "/keepalive hold")
            screen.expect("done (let it expire)")
            assert re.search(r"hold \w+ \(\$[\d.]+, until ", screen.visible())
            screen.answer("done (let it expire)")
            screen.expect("keepwarm: held until")
