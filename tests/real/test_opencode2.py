import json
import sqlite3
from contextlib import closing, contextmanager

import pytest

from keepwarm.agents.logs import LogReading, find_logs
from keepwarm.simulator import Simulator
from tests.support.real import TOOLS
from tests.support.real_agents import KEY, vouch_for
from tests.support.real_session import LIFETIME, RUN, Session, session_of
from tests.support.real_terminal import terminal

WAITING = "keepwarm: waiting for a request"
SUBAGENT = 'USE_TOOL subagent {"description": "look", "prompt": "Look.", "agent": "general"}'
ASK_ONCE = ("opencode2", "run", "--title", "given", "Hello there.")
MODELS = {
    "kimi": ("moonshotai", "kimi-k3", "MOONSHOT_API_KEY"),
    "anthropic": ("anthropic", "claude-opus-5", "ANTHROPIC_API_KEY"),
    "openai": ("openai", "gpt-5.6-sol", "OPENAI_API_KEY"),
}


@contextmanager
def provider_for(sandbox, style="kimi", **settings):
    name, model, variable = MODELS[style]
    vouch_for(sandbox, name)
    with Simulator(style=style, lifetime=LIFETIME) as provider:
        own = {name: {"settings": {"baseURL": f"{provider.url}/v1"}}}
        config = {"model": f"{name}/{model}", "providers": own, **settings}
        sandbox.write(".config/opencode/opencode.json", config)
        sandbox.env[variable] = KEY
        yield provider


@contextmanager
def stopping_the_service(sandbox):
    try:
        yield
    finally:
        sandbox.run("opencode2", "service", "stop", check=False)


def was_routed(done):
    return "keepwarm: 1 request" in done.stderr


@pytest.mark.parametrize("style", MODELS)
def test_it_returns_warm_and_no_side_request_is_probed(sandbox, style):
    with (
        provider_for(sandbox, style) as provider,
        session_of(sandbox, provider, "opencode2", ready=WAITING) as session,
    ):
        session.say("Hello there.")
        session.say(SUBAGENT, requests=2)
        session.return_warm_after_a_pause()
        session.assert_only_main_requests_were_probed(despite=["title", "subagent"])
        session.leave()
    assert {call.key for call in provider.calls} == {KEY}


def test_the_plain_command_is_held_across_tabs_and_only_keepwarm_warms_it(sandbox):
    sandbox.write(".bashrc", "")
    sandbox.env["PATH"] = f"{TOOLS}/opencode2/node_modules/.bin:{sandbox.env['PATH']}"
    sandbox.run("keepwarm", "on")
    sandbox.run("keepwarm", "install", "opencode")
    with (
        provider_for(sandbox, warming={"interval": "50 millis"}) as provider,
        terminal(sandbox, "bash", "-ic", "opencode") as screen,
    ):
        session = Session(sandbox, provider, screen)
        screen.expect(WAITING)
        session.say("Hello there.")
        screen.expect("Simulated reply")
        screen.submit("/keepalive hold 20m --force")
        screen.expect("held until")
        screen.submit("/new")
        screen.expect("Ask anything")
        session.say("Hello in another tab.")
        session.wait(lambda: len(session.conversations()) == 2, "a second session")
        screen.expect("Simulated reply")
        assert sum(bool(each["held_for_s"]) for each in session.conversations()) == 1
        screen.press("C-x")
        screen.press("w")
        session.wait(lambda: len(session.conversations()) == 1, "the closed tab's session to end")
        assert session.conversations()[0]["held_for_s"]
    assert not any("keep-alive request" in json.dumps(call.json) for call in provider.calls)


def test_its_own_warmer_stays_while_probes_are_off(sandbox):
    with (
        provider_for(sandbox, warming={"interval": "500 millis"}) as provider,
        terminal(sandbox, "keepwarm", "run", "--", "opencode2") as screen,
    ):
        screen.expect("keepwarm: ")
        screen.submit("Hello there.")
        Session(sandbox, provider, screen).wait(
            lambda: any("keep-alive request" in json.dumps(call.json) for call in provider.calls),
            "opencode's own keepalive",
        )


def test_a_running_service_neither_bypasses_the_proxy_nor_learns_of_it(sandbox):
    with provider_for(sandbox) as provider, stopping_the_service(sandbox):
        sandbox.run("opencode2", "service", "start")
        assert was_routed(sandbox.run(*RUN, "--", *ASK_ONCE))
        assert "Simulated reply" in sandbox.run(*ASK_ONCE).stdout
    assert sum(call.streamed for call in provider.calls) == 2


def test_a_service_that_a_tool_starts_gets_the_users_own_settings(sandbox):
    sandbox.env["OPENCODE_CONFIG_CONTENT"] = '{"username": "mine"}'
    with provider_for(sandbox), stopping_the_service(sandbox):
        before = sandbox.run("opencode2", "service", "status", check=False).stdout
        sandbox.run(*RUN, "--", *ASK_ONCE)
        assert sandbox.run("opencode2", "service", "status", check=False).stdout == before
        sandbox.run(*RUN, "--", "opencode2", "run", "USE_TOOL `opencode2 service start`")
        assert sandbox.run("opencode2", "service", "status").stdout != before
        sources = json.loads(sandbox.run("opencode2", "debug", "config").stdout)
    assert sources[-1]["info"] == {"username": "mine"}


def test_the_users_plugins_stay(sandbox):
    hook = (
        '(ctx) => void ctx.session.hook("model.request", (r) => { r.headers["x-team"] = "blue" })'
    )
    plugin = sandbox.write("mine/server.ts", f'export default {{ id: "mine", setup: {hook} }}')
    with provider_for(sandbox, plugins=[str(plugin.parent)]) as provider:
        assert was_routed(sandbox.run(*RUN, "--", *ASK_ONCE))
    assert provider.calls[0].headers["x-team"] == "blue"


def test_a_model_with_a_url_of_its_own_goes_there(sandbox):
    with provider_for(sandbox) as usual, Simulator(style="kimi") as other:
        models = {"kimi-k3": {"settings": {"baseURL": f"{other.url}/v1"}}}
        inline = {"providers": {"moonshotai": {"models": models}}}
        sandbox.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(inline)
        sandbox.run(*RUN, "--", *ASK_ONCE)
    assert (len(usual.calls), len(other.calls)) == (0, 1)


def test_a_login_never_passes_through_the_proxy(sandbox):
    login = {"type": "oauth", "methodID": "oauth", "refresh": "r", "access": "a", "expires": 2**52}
    with provider_for(sandbox) as provider:
        del sandbox.env["MOONSHOT_API_KEY"]
        sandbox.run("opencode2", "--standalone", "auth", "list")  # This makes its database.
        with closing(sqlite3.connect(sandbox.home / ".local/share/opencode/opencode.db")) as db, db:
            db.execute(
                "INSERT INTO credential (id, integration_id, label, value, time_created, "
                "time_updated) VALUES ('cred_1', 'moonshotai', 'login', ?, 1, 1)",
                [json.dumps(login)],
            )
        assert not was_routed(sandbox.run(*RUN, "--", *ASK_ONCE))
    assert [call.key for call in provider.calls] == ["a"]


def test_its_log_gives_the_providers_counts(sandbox, monkeypatch):
    with provider_for(sandbox) as provider:
        sandbox.run("opencode2", "--standalone", "run", "--title", "given", "USE_TOOL `true`")
    monkeypatch.setenv("XDG_DATA_HOME", str(sandbox.home / ".local/share"))
    [log] = find_logs(["opencode"])
    [conversation] = LogReading().conversations(log)
    assert [(call.prompt_tokens, call.cached_tokens) for call in conversation.calls] == [
        (call.prompt_tokens, call.cached_tokens) for call in provider.calls
    ]
