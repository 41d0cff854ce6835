import tomllib
from contextlib import contextmanager

import pytest

from keepwarm.agents.base import Invocation, Link
from keepwarm.agents.kimi import AGENT
from keepwarm.control.spec import ProxySpec
from keepwarm.simulator import Simulator
from tests.support.real import free_port
from tests.support.real_agents import KEY, kimi_token, set_up_kimi_key, set_up_kimi_login
from tests.support.real_session import LIFETIME, RUN, session_of

SUBAGENT = 'USE_TOOL Agent {"description": "look", "prompt": "USE_TOOL `sh ~/wait.sh`"}'


@pytest.fixture
def provider():
    with Simulator(style="kimi-coding", lifetime=LIFETIME) as simulator:
        yield simulator


@contextmanager
def kimi(sandbox, provider):
    with session_of(sandbox, provider, "kimi", "--auto", ready="Trust this folder") as session:
        session.screen.press("Enter")
        session.screen.expect("context: ")
        yield session


def test_a_subagent_is_not_probed(sandbox, provider):
    set_up_kimi_key(sandbox, provider.url)
    with kimi(sandbox, provider) as session:
        sandbox.write("wait.sh", "until [ -e ~/go ]; do sleep 0.1; done")
        session.say(SUBAGENT)
        session.wait(lambda: len(session.conversations()) == 2, "the subagent")
        assert {each["role"] for each in session.conversations()} == {"main", "subagent"}
        sandbox.write("go", "")
        session.return_warm_after_a_pause()
        session.assert_only_main_requests_were_probed(despite=["subagent"])
        session.leave()


def test_a_login_returns_warm_and_its_token_file_and_estimate_are_read(sandbox, provider):
    token_file = set_up_kimi_login(sandbox, provider.url)
    with kimi(sandbox, provider) as session:
        session.return_warm_after_a_tool_call_and_a_pause()
        assert session.next_probe().key == "first-token"

        sandbox.write(token_file, written := kimi_token("second-token"))
        session.wait(lambda: session.probes()[-1].key == "second-token", "the new token")
        assert token_file.read_text() == written

        sandbox.write(token_file, kimi_token("second-token", seconds_left=-1))
        held = session.wait_for_conversation("the expiry", lambda c: "token" in c["explanation"])
        assert held["next_probe_s"] is None

        cache = sandbox.home / ".kimi-code/cache/client-configs"
        session.wait(lambda: list(cache.glob("*cache_duration.json")), "the estimate")
    assert not [call for call in provider.calls if "oauth" in call.path]
    assert AGENT.routes(Invocation(["kimi"], sandbox.env), [])[0].estimates["k3"] == LIFETIME


def test_the_login_settings_and_history_survive(sandbox, provider):
    token_file = set_up_kimi_login(sandbox, provider.url)
    config = sandbox.home / ".kimi-code/config.toml"
    login, settings = token_file.read_text(), tomllib.loads(config.read_text())
    with kimi(sandbox, provider) as session:
        session.say("Remember the word quince.")
        session.screen.submit("/theme light")
        tui = config.with_name("tui.toml")
        session.wait(lambda: tui.exists() and '"light"' in tui.read_text(), "the saved theme")
        session.leave()

    sandbox.run("kimi", "--continue", "-p", "Which word?")
    assert b"quince" in provider.calls[-1].body
    assert token_file.read_text() == login
    saved = tomllib.loads(config.read_text())
    assert saved["providers"] == settings["providers"]
    assert set(saved["models"]) > set(settings["models"])  # It saved the provider's list as it ran.
    assert not [model for model in saved["models"].values() if "base_url" in model]
    assert '"light"' in tui.read_text() and "status --line" not in tui.read_text()


def test_the_users_own_status_line_stays_and_gets_its_input(sandbox, provider):
    set_up_kimi_key(sandbox, provider.url)
    own = "grep -o kimi-k3 | sed 's/^/mine is /'; echo a second line"
    sandbox.write(".kimi-code/tui.toml", f'status_line.command = "{own}"')
    with kimi(sandbox, provider) as session:
        session.screen.expect("mine is kimi-k3 · keepwarm: waiting for a request")


def test_a_model_from_variables_is_routed_and_tools_see_the_users_own_environment(
    sandbox, provider
):
    set_up_kimi_key(sandbox, provider.url)
    sandbox.env |= {"KIMI_MODEL_NAME": "kimi-k3", "KIMI_MODEL_API_KEY": KEY}
    sandbox.env |= {"KIMI_MODEL_BASE_URL": f"{provider.url}/mine", "NODE_OPTIONS": "--no-warnings"}
    done = sandbox.run(*RUN, "--", "kimi", "-p", "USE_TOOL `env > seen`")
    assert "keepwarm: 2 requests" in done.stderr
    assert provider.calls[-1].path == "/mine/chat/completions"
    seen = (sandbox.project / "seen").read_text().splitlines()
    assert "NODE_OPTIONS=--no-warnings" in seen
    assert not [line for line in seen if line.startswith("KEEPWARM_KIMI")]


def test_requests_go_direct_when_keepwarm_is_gone(sandbox, provider):
    set_up_kimi_key(sandbox, provider.url)
    typed = Invocation(["kimi", "-p", "Hello there."], sandbox.env)
    nowhere = Link(ProxySpec(tuple(AGENT.routes(typed, []))), free_port(), sandbox.home)
    sandbox.env = dict(AGENT.behind(typed, nowhere).environment)
    assert "Simulated reply" in sandbox.run(*typed.command).stdout
