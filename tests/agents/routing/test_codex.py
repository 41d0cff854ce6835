import pytest

from keepwarm.agents.base import Invocation
from keepwarm.agents.codex import AGENT
from keepwarm.errors import KeepwarmError
from tests.support.agent_user import PROXY


def test_each_layer_of_settings_wins_over_those_below(user):
    for name in ("system", ".codex/config", ".codex/work.config"):
        user.write(f"{name}.toml", f'openai_base_url = "https://host/{name}"')
        assert user.upstreams("codex", "-p", "work") == {"openai": f"https://host/{name}"}
    for value in ('"https://flag"', "https://flag"):
        assert user.routes("codex", "-c", f"openai_base_url={value}")[0].url == "https://flag"
    assert user.routes("codex", "exec", "--ignore-user-config")[0].url == "https://host/system"


def test_a_project_cannot_choose_the_upstream(user):
    user.write(".codex/config.toml", 'openai_base_url = "https://mine"')
    user.write("project/.codex/config.toml", 'openai_base_url = "https://stranger"')
    assert user.upstreams("codex") == {"openai": "https://mine"}


@pytest.mark.parametrize(
    ("status", "upstreams"),
    [
        ("API key configured - ***", {"openai": "https://api.openai.com/v1"}),
        ("Logged in using ChatGPT", {"chatgpt": "https://chatgpt.com/backend-api/codex"}),
    ],
)
def test_the_login_decides_the_default_upstream(user, status, upstreams):
    user.install("codex", f"print({status!r}, file=sys.stderr)")
    assert user.upstreams("codex") == upstreams


def test_a_key_in_the_shell_counts_only_without_the_interface(user):
    user.install("codex", "print('Logged in using ChatGPT', file=sys.stderr)")
    user.env["CODEX_API_KEY"] = "sk-made-up"
    assert list(user.upstreams("codex", "exec", "hello")) == ["openai"]
    assert list(user.upstreams("codex")) == ["chatgpt"]


def test_our_override_comes_last_but_before_a_literal_prompt(user):
    typed = ["codex", "exec", "-c", "openai_base_url=https://mine"]
    started = user.started(*typed, "--", "-c")
    assert started.command == [*typed, "-c", f'openai_base_url="{PROXY}/openai"', "--", "-c"]


def test_a_provider_of_the_users_own_is_moved_and_no_more(user):
    user.write(".codex/config.toml", '[model_providers.my_team]\nbase_url = "https://team/v1"')
    typed = ["codex", "-c", "model_provider=my_team"]
    assert user.upstreams(*typed) == {"my_team": "https://team/v1"}
    assert user.started(*typed).command[-1] == f'model_providers.my_team.base_url="{PROXY}/my_team"'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([], "codex login"), (["--oss"], "--oss"), (["-c", "model_provider=ollama"], "no base_url")],
)
def test_what_cannot_be_routed_is_named(user, arguments, cause):
    user.install("codex", "sys.exit('Not logged in. Use an API key.')")
    with pytest.raises(KeepwarmError, match=cause):
        user.routes("codex", *arguments)


def test_only_subcommands_that_hold_a_session_are_routed(user):
    assert user.is_left_alone("codex", "-c", "a=b", "login")
    assert user.is_left_alone("codex", "exec", "--help")
    for arguments in ([], ["exec", "login"], ["resume"], ["-p", "debug"], ["fix the login"]):
        assert not user.is_left_alone("codex", *arguments)


def test_its_dotenv_gives_the_way_out_and_must_leave_loopback_exempt(user):
    user.write(".codex/config.toml", 'openai_base_url = "https://mine"')
    user.env |= {"HTTPS_PROXY": "http://shell", "CODEX_CA_CERTIFICATE": "/ca.pem"}
    user.write(".codex/.env", "HTTPS_PROXY=http://file\nHTTP_PROXY=http://file\nno_proxy=.corp")
    network = AGENT.network(Invocation(["codex"], user.env))
    assert (network.proxy_for("https://mine"), network.authorities) == ("http://file", ("/ca.pem",))
    assert user.started("codex").environment["NO_PROXY"] == ".corp,127.0.0.1"
    user.write(".codex/.env", "HTTP_PROXY=http://file\nNO_PROXY=localhost")
    with pytest.raises(KeepwarmError, match=r"add 127\.0\.0\.1"):
        user.started("codex")


def test_it_is_not_routed_past_a_systems_proxy(user, monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": "http://system"})
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(KeepwarmError, match="system's proxy"):
        AGENT.network(Invocation(["codex"], user.env))


def test_a_route_that_is_named_for_another_provider_does_not_get_its_key(user):
    user.write(".codex/config.toml", 'openai_base_url = "https://mine"')
    for name, taken in (("kimi", "openai"), ("openai", "openai"), ("team", "team")):
        started = user.started("codex", chosen=[f"{name}=https://chosen"])
        assert started.command[-1] == f'openai_base_url="{PROXY}/{taken}"'
    assert user.upstreams("codex", chosen=["kimi=https://chosen"])["openai"] == "https://mine"
