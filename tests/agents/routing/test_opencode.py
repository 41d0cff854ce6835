import json

import pytest

from keepwarm.agents.base import Invocation
from keepwarm.agents.opencode import AGENT
from keepwarm.agents.opencode.v1 import SERVER_PLUGIN
from keepwarm.errors import KeepwarmError
from keepwarm.store.settings import store_values
from tests.support.agent_user import PROXY


def resolves_to(user, **providers):
    user.install("opencode", f"print({json.dumps({'provider': providers})!r})")


def gateway(url):
    return {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": url}}


def test_only_providers_that_the_user_has_set_up_are_routed(user):
    resolves_to(user, team=gateway("https://team/v1"))
    logins = {"kimi-code-plan-cn": {"type": "api"}, "openai": {"type": "oauth"}}
    user.write(".local/share/opencode/auth.json", logins)
    user.env |= {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": "https://mine/v1"}
    assert user.upstreams("opencode") == {
        "team": "https://team/v1",
        "kimi-coding": "https://api.kimi.com/coding/v1",
        "anthropic": "https://mine/v1",
    }


@pytest.mark.parametrize(
    "provider",
    [
        gateway("***"),
        gateway("https://host/${ACCOUNT}/v1"),
        gateway("http://192.0.2.1/v1"),
        {"npm": "@ai-sdk/amazon-bedrock", "options": {"baseURL": "https://signed"}},
        {"npm": "@ai-sdk/openai", "api": "https://a", "models": {"m": {"provider": {"api": "b"}}}},
        "nonsense",
    ],
)
def test_a_provider_that_cannot_be_moved_safely_goes_direct(user, provider):
    resolves_to(user, odd=provider, moonshotai={})
    assert user.upstreams("opencode") == {"kimi": "https://api.moonshot.ai/v1"}


def test_plain_http_is_routed_once_it_is_allowed(user):
    resolves_to(user, lan=gateway("http://192.0.2.1/v1"))
    store_values({"route.lan.allow_http": "true"})
    assert list(user.upstreams("opencode")) == ["lan"]


def test_a_plugin_is_added_only_where_opencode_would_not_wait_for_npm(user):
    user.env["MOONSHOT_API_KEY"] = "k"
    user.install("opencode", "print({})")

    def plugins():
        return json.loads(user.started("opencode").environment["OPENCODE_CONFIG_CONTENT"]).get(
            "plugin"
        )

    assert plugins() is None
    user.write(".config/opencode/node_modules/@opencode-ai/plugin/package.json", {})
    assert plugins() == [SERVER_PLUGIN.as_uri()]
    user.write("project/.opencode/opencode.json", {})
    assert plugins() is None


def test_the_users_inline_config_is_added_to(user):
    resolves_to(user, moonshotai={}, twin=gateway("https://api.moonshot.ai/v1"))
    theirs = {"model": "a/b", "provider": {"moonshotai": {"options": {"apiKey": "{env:KEY}"}}}}
    user.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(theirs)
    started = user.started("opencode", "run", "hello", chosen=["extra=https://extra"])
    assert started.command == ("opencode", "run", "hello")
    assert json.loads(started.environment["OPENCODE_CONFIG_CONTENT"]) == {
        "model": "a/b",
        "provider": {
            "moonshotai": {"options": {"apiKey": "{env:KEY}", "baseURL": f"{PROXY}/kimi"}},
            "twin": {"options": {"baseURL": f"{PROXY}/kimi-2"}},
        },
    }


@pytest.mark.parametrize("arguments", [["-m", "a/b", "../other"], ["run", "--dir", "../other"]])
def test_it_is_asked_in_the_project_that_it_will_open(user, arguments):
    user.install("opencode", "print(open('answer').read())")
    user.write("other/answer", {"provider": {"there": gateway("https://there")}})
    assert list(user.upstreams("opencode", *arguments)) == ["there"]


@pytest.mark.parametrize(
    ("script", "inline", "cause"),
    [
        ("print({})", "", "no provider"),
        ("sys.exit(1)", "", "opencode debug config"),
        ("print({})", "// mine\n{}", "plain JSON"),
    ],
)
def test_what_cannot_be_routed_is_named(user, script, inline, cause):
    user.install("opencode", script)
    user.env["OPENCODE_CONFIG_CONTENT"] = inline
    with pytest.raises(KeepwarmError, match=cause):
        user.routes("opencode")


def test_an_agent_that_never_answers_is_given_up_on(user, monkeypatch):
    user.install("opencode", "import time; time.sleep(2)")
    monkeypatch.setattr("keepwarm.agents.configuration.PATIENCE_S", 0.05)
    with pytest.raises(KeepwarmError, match="gave no answer"):
        user.routes("opencode")


def test_only_subcommands_that_hold_a_session_are_routed(user):
    assert user.is_left_alone("opencode", "--log-level", "DEBUG", "auth", "login")
    for arguments in ([], ["run", "stats"], ["serve"], ["--prompt", "upgrade"]):
        assert not user.is_left_alone("opencode", *arguments)


def test_its_mcp_servers_are_spelled_as_in_their_tools_names(user):
    settings = {"mcp": {"docs": {}, "my.wiki": {}}}
    user.install("opencode", f"print({json.dumps(settings)!r})")
    assert AGENT.mcp_servers(Invocation(["opencode"], user.env)) == ("docs", "my_wiki")


@pytest.mark.parametrize("server", ["acp", "serve", "web"])
def test_a_server_is_not_given_one_projects_base_urls_for_all_projects(user, server):
    resolves_to(user, moonshotai={})
    with pytest.raises(KeepwarmError, match="opens other projects too"):
        user.routes("opencode", server)


def test_a_session_from_another_project_keeps_that_projects_base_url(user):
    rows = json.dumps([{"directory": str(user.home / "other")}])
    user.install("opencode", f"print({rows!r} if 'db' in sys.argv else open('answer').read())")
    for project in ("project", "other"):
        providers = {"team": gateway(f"https://{project}"), "shared": gateway("https://shared")}
        user.write(f"{project}/answer", {"provider": providers})
    assert list(user.upstreams("opencode")) == ["team", "shared"]
    assert list(user.upstreams("opencode", "-s", "ses_1")) == ["shared"]
