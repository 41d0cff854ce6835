import pytest

from keepwarm.agents.base import Invocation, loopback_exemption
from keepwarm.agents.generic import AGENT, SDKS
from keepwarm.errors import KeepwarmError
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.system.programs import exporting
from tests.support.agent_user import PROXY

KIMI = "https://api.moonshot.ai/v1"


def moved(user, *chosen):
    """Each variable that now leads to the proxy, and the URL that it stands for."""
    upstreams = user.upstreams("python", chosen=chosen)
    return {
        variable: upstreams[value.removeprefix(f"{PROXY}/")]
        for variable, value in user.started("python", chosen=chosen).environment.items()
        if value.startswith(f"{PROXY}/")
    }


def refusal(user, *chosen):
    with pytest.raises(KeepwarmError) as raised:
        user.routes("python", "my agent.py", chosen=chosen)
    return str(raised.value)


def test_each_variable_stands_for_its_own_value_and_no_other_is_set(user):
    user.env["OPENAI_API_BASE"] = "https://one/"
    assert moved(user) == {"OPENAI_API_BASE": "https://one"}
    user.env["OPENAI_BASE_URL"] = "https://other"
    assert moved(user) == {"OPENAI_API_BASE": "https://one", "OPENAI_BASE_URL": "https://other"}


def test_one_word_names_a_built_in_route_and_yields_to_a_variable_that_is_set(user):
    assert moved(user, "kimi") == {"MOONSHOT_BASE_URL": KIMI, "MOONSHOT_API_BASE": KIMI}
    assert moved(user, "kimi-cn")["MOONSHOT_BASE_URL"] == "https://api.moonshot.cn/v1"
    user.env["OPENAI_BASE_URL"] = "https://gateway"
    assert moved(user, "openai") == {"OPENAI_BASE_URL": "https://gateway"}
    assert set(moved(user, "openai=https://chosen").values()) == {"https://chosen"}
    assert "no built-in route" in refusal(user, "opneai")


def test_every_built_in_route_can_be_named():
    assert SDKS.keys() == BUILT_IN_ROUTES.keys()
    assert all(url.startswith(BUILT_IN_ROUTES[name]) for name, (_, url) in SDKS.items())


def test_with_nothing_named_it_stops_and_gives_the_command_that_the_keys_suggest(user):
    assert refusal(user).endswith("keepwarm run --route openai -- python 'my agent.py'")
    user.env |= {"MOONSHOT_API_KEY": "k", "AWS_BEARER_TOKEN_BEDROCK": "k"}
    assert "keepwarm run --route kimi --route bedrock " in refusal(user)


@pytest.mark.parametrize("chosen", [(), ("openai",)])
def test_a_gateway_in_a_dotenv_file_is_never_overruled_by_a_default(user, chosen):
    user.write(".env", '\ufeffexport OPENAI_BASE_URL="https://gateway/v1" # ours\r\n')
    assert "keepwarm run --route openai=https://gateway/v1 -- " in refusal(user, *chosen)


@pytest.mark.parametrize(
    ("file", "command"),
    [
        (".env", "python agent.py"),
        ("project/.env.local", "bun agent.ts"),
        ("project/app/.env", "uv run app/main.py"),
        ("project/app/.env", "python -m app.main"),
        ("project/app/.env", "pytest app"),
        ("project/work.env", "node --env-file=work.env agent.js"),
    ],
)
def test_a_gateway_is_found_in_any_dotenv_file_that_may_be_loaded(user, file, command):
    user.write("project/.env", "DEBUG=1")
    path = user.write(file, "OPENAI_BASE_URL=https://gateway")
    with pytest.raises(KeepwarmError) as raised:
        user.routes(*command.split(), chosen=["openai"])
    assert str(raised.value).startswith(f"{path} has another base URL")


def test_a_proxy_in_a_dotenv_file_must_be_exported_or_disowned(user):
    user.write(".env", "HTTPS_PROXY=http://file")
    with pytest.raises(KeepwarmError, match="sets HTTPS_PROXY"):
        AGENT.network(Invocation(["python"], user.env))
    for proxy in ("http://file", ""):
        typed = Invocation(["python"], user.env | {"HTTPS_PROXY": proxy})
        assert AGENT.network(typed).https_proxy == proxy


def test_one_variable_never_takes_the_value_of_its_twin(user):
    user.env["OPENAI_API_BASE"] = "https://twin"
    assert "another base URL for openai, in OPENAI_API_BASE" in refusal(user, "openai")
    expected = {"OPENAI_BASE_URL": "https://chosen", "OPENAI_API_BASE": "https://twin"}
    assert moved(user, "openai=https://chosen") == expected
    user.write(".env", f"OPENAI_API_BASE={user.env.pop('OPENAI_API_BASE')}")
    assert moved(user, "openai=https://chosen") == {"OPENAI_BASE_URL": "https://chosen"}


def test_a_lone_route_moves_no_other_providers_variable(user):
    user.env["OPENAI_BASE_URL"] = "https://gateway"
    said = refusal(user, f"kimi={KIMI}")
    assert f"keepwarm run --route openai={KIMI} -- python 'my agent.py'" in said
    assert f"{exporting('MOONSHOT_BASE_URL', KIMI)}; keepwarm run -- python" in said


@pytest.mark.parametrize("sign", [{"MOONSHOT_API_KEY": "k"}, {"OPENAI_API_BASE": KIMI}])
def test_a_kimi_key_is_not_left_to_openais_default(user, sign):
    user.env |= {"ANTHROPIC_BASE_URL": "https://gateway", **sign}
    assert "could go to OpenAI" in refusal(user)


def test_a_clouds_region_is_guessed_only_once_it_is_named(user):
    user.env |= {"OPENAI_BASE_URL": KIMI, "AWS_BEARER_TOKEN_BEDROCK": "k"}
    assert "ANTHROPIC_BEDROCK_BASE_URL" not in moved(user)
    assert "us-east-1" in moved(user, "bedrock")["ANTHROPIC_BEDROCK_BASE_URL"]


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
