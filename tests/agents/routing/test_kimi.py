import json
from pathlib import Path

import pytest

from keepwarm.agents.kimi import PRELOAD
from keepwarm.errors import KeepwarmError
from tests.support.agent_user import PROXY

LOGIN = """
[providers."managed:kimi-code"]
type = "kimi"
base_url = "{url}"
oauth = {{ storage = "file", key = "oauth/any", oauth_host = "{host}" }}
"""
CODING = "https://api.kimi.com/coding/v1"


def handed_over(started):
    return json.loads(started.environment["KEEPWARM_KIMI"])


def test_whatever_a_first_login_can_choose_is_already_routed(user):
    routes = user.routes("kimi")
    assert {route.name: bool(route.token_file) for route in routes} == {
        "kimi-coding": True,
        "kimi-coding-global": True,
        "kimi": False,
        "kimi-cn": False,
    }
    assert routes[0].token_file == str(user.home / ".kimi-code/credentials/kimi-code.json")


def test_a_login_elsewhere_has_the_token_file_that_kimi_code_gives_it(user):
    host = "http://127.0.0.1:18080"
    user.write("moved/config.toml", LOGIN.format(url=f"{host}/coding/v1/", host=host))
    user.env["KIMI_CODE_HOME"] = str(user.home / "moved")
    token_file = Path(user.routes("kimi")[0].token_file)
    assert token_file == user.home / "moved/credentials/kimi-code-env-4325441f32ba093b.json"


def test_a_key_on_the_logins_upstream_has_a_route_without_its_token(user):
    config = LOGIN.format(url=CODING, host="https://auth.kimi.com")
    user.write(".kimi-code/config.toml", f'{config}[providers.key]\nbase_url = "{CODING}"')
    login, key = [route for route in user.routes("kimi") if route.url == CODING]
    assert (login.name, key.name) == ("kimi-coding", "kimi-coding-2")
    assert login.token_file
    assert not key.token_file


def test_base_urls_are_found_wherever_the_user_put_them(user):
    config = """
        providers.plain = { type = "anthropic" }
        providers.team = { type = "openai", env = { OPENAI_BASE_URL = "https://team/v1" } }
        providers.lan = { base_url = "http://192.0.2.1/v1" }
        providers.odd = 3
        models.own = { provider = "team", base_url = "https://team/v1/own" }
    """
    user.write(".kimi-code/config.toml", config)
    user.env |= {"KIMI_MODEL_NAME": "k3", "KIMI_MODEL_BASE_URL": "https://shell"}
    assert list(user.upstreams("kimi").items())[:4] == [
        ("kimi", "https://shell"),
        ("anthropic", "https://api.anthropic.com"),
        ("team", "https://team/v1"),
        ("team-2", "https://team/v1/own"),
    ]
    matched = [route["upstream"] for route in handed_over(user.started("kimi"))["routes"]]
    assert matched.index("https://team/v1/own") < matched.index("https://team/v1")
    assert "http://192.0.2.1/v1" not in matched


def test_a_replaced_route_is_still_matched_on_kimi_codes_own_url(user):
    started = user.started("kimi", chosen=["kimi-coding=https://gateway"])
    expected = {"upstream": CODING, "url": f"{PROXY}/kimi-coding", "login": True}
    assert expected in handed_over(started)["routes"]


def test_the_users_node_options_stay(user):
    user.env["NODE_OPTIONS"] = "--no-warnings"
    started = user.started("kimi", "-c")
    assert started.command == ("kimi", "-c")
    assert (
        started.environment["NODE_OPTIONS"] == f"--no-warnings --require {json.dumps(str(PRELOAD))}"
    )
    assert handed_over(started)["nodeOptions"] == "--no-warnings"


def test_its_cached_lifetime_estimates_go_to_the_coding_routes(user):
    rules = {"k3": {"cache_duration": 600}, "odd": {"cache_duration": "long"}}
    folder = ".kimi-code/cache/client-configs"
    user.write(f"{folder}/cn%3Aestimated_cache_duration.json", {"config": {"config": rules}})
    user.write(f"{folder}/global%3Aestimated_cache_duration.json", "{damaged")
    estimates = {route.name: route.estimates for route in user.routes("kimi")}
    assert (estimates["kimi-coding"], estimates["kimi"]) == ({"k3": 600}, {})


def test_a_broken_config_is_named(user):
    user.write(".kimi-code/config.toml", "default_model = k3")
    with pytest.raises(KeepwarmError, match=r"config\.toml cannot be read"):
        user.routes("kimi")


def test_only_subcommands_that_hold_a_session_are_routed(user):
    assert user.is_left_alone("kimi", "login")
    for arguments in ([], ["acp"], ["web"], ["-p", "login"]):
        assert not user.is_left_alone("kimi", *arguments)
