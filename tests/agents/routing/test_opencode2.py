import json
from pathlib import Path

import pytest

from keepwarm.agents.base import Invocation
from keepwarm.agents.opencode import AGENT
from keepwarm.errors import KeepwarmError
from keepwarm.store.settings import store_values
from tests.support.agent_user import PROXY

# Any other question would start the background service.
STAND_IN = """
os.chdir(os.path.dirname(__file__) + "/..")
match " ".join(sys.argv[1:]):
    case "debug config --pure": sys.exit("Unrecognized flag: --pure")
    case "--standalone api get /api/provider": print(open("providers").read())
    case "--standalone api get /api/model/default": print(open("model").read())
    case "--standalone auth list --format json": print(open("accounts").read())
    case _: open("service", "w").close()
"""


def provider(id_, package, url):
    return {"id": id_, "package": f"@opencode/ai/providers/{package}", "settings": {"baseURL": url}}


KIMI = provider("moonshotai", "moonshot/chat", "https://api.moonshot.ai/v1")


@pytest.fixture
def user(user):
    for command in ("opencode", "opencode2"):
        user.install(command, STAND_IN)
    user.write("providers", {"data": [KIMI]})
    yield user
    assert not (user.home / "service").exists()


def config_of(started):
    return json.loads(started.environment["OPENCODE_CONFIG_CONTENT"])


@pytest.mark.parametrize("command", ["opencode", "opencode2"])
def test_only_providers_of_a_known_dialect_and_url_are_routed(user, command):
    listed = [
        KIMI,
        provider("team", "openai-compatible", "https://team/v1"),
        provider("signed", "amazon-bedrock/mantle/responses", "https://signed"),
        provider("unfilled", "anthropic", "https://host/${ACCOUNT}"),
        provider("exposed", "openai/responses", "http://192.0.2.1/v1"),
        {"id": "openai"},
        "nonsense",
    ]
    user.write("providers", {"data": listed})
    assert user.upstreams(command) == {
        "kimi": KIMI["settings"]["baseURL"],
        "team": "https://team/v1",
    }


@pytest.mark.parametrize(
    ("typed", "started"),
    [
        ("", "--standalone"),
        ("run -- --standalone", "--standalone run -- --standalone"),
        ("mini --standalone", "mini --standalone"),
        ("serve --port 1", "serve --port 1"),
        ("--log-level info acp", "--log-level info acp"),
    ],
)
def test_it_never_uses_the_background_service(user, typed, started):
    assert list(user.started("opencode", *typed.split()).command) == ["opencode", *started.split()]


@pytest.mark.parametrize("typed", ["service start", "serve --service", "api get /", "acp --login"])
def test_what_manages_the_service_gets_none_of_our_settings(user, typed):
    assert user.is_left_alone("opencode", *typed.split())


def test_our_url_is_only_in_a_file_that_ends_with_the_run(user):
    user.env["OPENCODE_CONFIG_CONTENT"] = json.dumps({"plugins": ["mine"], "model": "a/b"})
    started = user.started("opencode", chosen=["kimi=https://chosen/v1"])
    theirs, ours = config_of(started)["plugins"]
    detours = Path(ours["options"]["detours"])

    assert (theirs, config_of(started)["model"]) == ("mine", "a/b")
    assert PROXY not in str(started)
    assert detours.parent == user.home / "scratch"
    assert json.loads(detours.read_text()) == {
        "moonshotai": {"from": "https://api.moonshot.ai/v1", "to": f"{PROXY}/kimi"}
    }


def test_its_own_warmer_gives_way_only_to_probes(user):
    user.env["OPENCODE_CONFIG_CONTENT"] = '{"warming": true}'
    assert config_of(user.started("opencode"))["warming"] is True
    store_values({"enabled": "true"})
    assert config_of(user.started("opencode"))["warming"] is False


@pytest.mark.parametrize(("method", "is_routed"), [("key", True), ("oauth", False)])
def test_doctor_learns_that_a_login_goes_direct(user, method, is_routed):
    user.write("model", {"data": {"providerID": "moonshotai", "modelID": "kimi-k3"}})
    user.write("accounts", [{"id": "moonshotai", "connections": [{"method": method}]}])
    choice = AGENT.model_choice(Invocation(["opencode"], user.env), user.routes("opencode"))
    assert (choice.model, choice.route.name, not choice.obstacle) == ("kimi-k3", "kimi", is_routed)


def test_what_cannot_be_routed_is_named(user):
    with pytest.raises(KeepwarmError, match="with --server"):
        user.routes("opencode", "--server", "http://127.0.0.1:9")
    user.write("providers", "Error")
    with pytest.raises(KeepwarmError, match="did not list its providers"):
        user.routes("opencode")
