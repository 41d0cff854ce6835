import json

import pytest

from keepwarm.agents.base import Invocation
from keepwarm.agents.configuration import ask
from keepwarm.agents.opencode import AGENT
from keepwarm.agents.opencode.config import CATALOG
from keepwarm.simulator import Simulator
from tests.support.real_agents import KEY, set_up_opencode
from tests.support.real_session import LIFETIME, RUN, session_of

SUBAGENT = 'USE_TOOL task {"description": "look", "prompt": "Look.", "subagent_type": "general"}'


@pytest.mark.parametrize(
    ("style", "name", "model"),
    [("kimi", "moonshotai", "kimi-k3"), ("anthropic", "anthropic", "claude-opus-5")],
)
def test_it_returns_warm_and_no_side_request_is_probed(sandbox, style, name, model):
    with Simulator(style=style, lifetime=LIFETIME) as provider:
        set_up_opencode(sandbox, provider.url, name, model)
        with session_of(sandbox, provider, "opencode", ready="Build ·") as session:
            session.say("Hello there.")
            session.say(SUBAGENT, requests=2)
            session.return_warm_after_a_pause()
            session.assert_only_main_requests_were_probed(despite=["title", "subagent"])
            session.leave()
    assert {call.key for call in provider.calls} == {KEY}


def test_the_users_inline_config_holds_and_gives_the_upstream(sandbox):
    with Simulator(style="kimi") as provider:
        set_up_opencode(sandbox, provider.url)
        options = {"baseURL": "{env:GATEWAY}/inline", "headers": {"x-team": "blue"}}
        # Past 64 KB, opencode's answer about its settings no longer fits a pipe.
        inline = {"provider": {"moonshotai": {"options": options}}}
        inline["command"] = {"long": {"template": "x" * 70_000}}
        sandbox.env |= {"GATEWAY": provider.url, "OPENCODE_CONFIG_CONTENT": json.dumps(inline)}
        done = sandbox.run(*RUN, "--", "opencode", "run", "--title", "given", "Hello there.")
    assert "keepwarm: 1 request" in done.stderr
    assert provider.calls[0].path == "/inline/chat/completions"
    assert provider.calls[0].headers["x-team"] == "blue"


def test_each_default_url_and_key_variable_is_opencodes_own(sandbox):
    sandbox.env |= {variable: KEY for _, variable in CATALOG.values()}
    listing, _ = ask(["opencode", "models", "--verbose"], sandbox.env, sandbox.project)
    blocks = listing.split("\n{\n")[1:]
    models = [json.JSONDecoder().raw_decode("{" + block)[0] for block in blocks]

    routes = AGENT.routes(Invocation(["opencode"], sandbox.env), [])
    assert {route.provider for route in routes} == set(CATALOG)
    for route in routes:
        urls = {model["api"]["url"] for model in models if model["providerID"] == route.provider}
        # Where the catalog has none, the vendor's SDK supplies it.
        assert urls == {"" if route.provider in ("anthropic", "openai") else route.url}


def test_a_session_that_is_resumed_from_elsewhere_keeps_its_own_host(sandbox):
    with Simulator(style="kimi") as provider:
        set_up_opencode(sandbox, f"{provider.url}/usual")
        own = {"provider": {"moonshotai": {"options": {"baseURL": f"{provider.url}/v1"}}}}
        other = sandbox.write("other/opencode.json", own).parent
        done = sandbox.run("opencode", "run", "--dir", other, "--format=json", "--title=t", "Hi.")
    session = json.loads(done.stdout.splitlines()[0])["sessionID"]
    refusal = sandbox.run("keepwarm", "run", "--", "opencode", "run", "-s", session, check=False)
    assert "no provider that keepwarm can route" in refusal.stderr
