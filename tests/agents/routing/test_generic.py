import pytest

from keepwarm.agents.base import loopback_exemption
from tests.support.agent_user import PROXY


def test_the_usual_variables_lead_to_the_usual_providers(user):
    started = user.started("python", "agent.py")
    assert started.command == ("python", "agent.py")
    assert started.environment["KEEPWARM_URL"] == PROXY
    for variable, name, upstream in [
        ("OPENAI_BASE_URL", "openai", "https://api.openai.com/v1"),
        ("ANTHROPIC_BASE_URL", "anthropic", "https://api.anthropic.com"),
        ("MOONSHOT_API_BASE", "kimi", "https://api.moonshot.ai/v1"),
    ]:
        assert started.environment[variable] == f"{PROXY}/{name}"
        assert user.upstreams("python")[name] == upstream


def test_the_users_own_url_is_the_upstream_under_either_name(user):
    user.env["OPENAI_API_BASE"] = "https://api.moonshot.ai/v1/"
    assert user.upstreams("aider")["openai"] == "https://api.moonshot.ai/v1"
    assert user.started("aider").environment["OPENAI_API_BASE"] == f"{PROXY}/openai"


def test_a_variable_that_disagrees_with_its_twin_is_left_alone(user):
    user.env |= {"OPENAI_BASE_URL": "https://one", "OPENAI_API_BASE": "https://other"}
    assert user.started("aider").environment["OPENAI_API_BASE"] == "https://other"


def test_a_lone_route_is_what_the_variables_point_to(user):
    environment = user.started("python", chosen=["mine=https://host"]).environment
    assert environment["OPENAI_BASE_URL"] == environment["ANTHROPIC_BASE_URL"] == f"{PROXY}/mine"
    environment = user.started("python", chosen=["mine=https://host/v1"]).environment
    assert "ANTHROPIC_BASE_URL" not in environment


def test_a_route_named_for_one_sdk_gets_no_other_sdks_key(user):
    chosen = ["anthropic=https://host"]
    assert user.started("python", chosen=chosen).environment["OPENAI_BASE_URL"] == f"{PROXY}/openai"
    assert user.upstreams("python", chosen=chosen)["openai"] == "https://api.openai.com/v1"


@pytest.mark.parametrize(
    ("variables", "exempt"),
    [
        ({}, None),
        ({"http_proxy": "http://p"}, "127.0.0.1"),
        ({"HTTPS_PROXY": "http://p", "no_proxy": ".corp"}, ".corp,127.0.0.1"),
        ({"ALL_PROXY": "http://p", "NO_PROXY": "*"}, None),
    ],
)
def test_requests_for_keepwarm_pass_the_users_http_proxy_by(variables, exempt):
    assert loopback_exemption(variables).get("NO_PROXY") == exempt
