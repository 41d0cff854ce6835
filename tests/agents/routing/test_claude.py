import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from keepwarm.agents.base import Invocation, agent_for
from keepwarm.agents.claude import plugin
from keepwarm.agents.claude.sessions import OpenSessions
from keepwarm.errors import KeepwarmError
from keepwarm.store.settings import store_values
from tests.support.agent_user import PROXY

RESTORED = {"ENABLE_TOOL_SEARCH": "true", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING": "1"}


@pytest.fixture
def routed():
    store_values({"direct": "never"})


def based_at(host):
    return {"env": {"ANTHROPIC_BASE_URL": f"https://{host}"}}


def test_doctor_finds_the_upstream_in_the_strongest_layer_of_settings(user):
    def upstream(*arguments):
        typed = Invocation(["claude", *arguments], user.env)
        return agent_for("claude").model_choice(typed, []).route.url.removeprefix("https://")

    assert upstream() == "api.anthropic.com"
    user.env["ANTHROPIC_BASE_URL"] = "https://shell/"
    assert upstream() == "shell"
    files = ".claude.json", ".claude/settings.json", "project/.claude/settings.json"
    for number, name in enumerate((*files, "project/.claude/settings.local.json")):
        user.write(name, "\ufeff" + json.dumps(based_at(f"layer{number}")))
        assert upstream() == f"layer{number}"
    assert upstream("--settings", json.dumps(based_at("flag"))) == "flag"
    assert upstream("--setting-sources", "user") == "layer1"


@pytest.mark.parametrize("given", [{"ANTHROPIC_API_KEY": "k"}, {"CLAUDE_CODE_USE_BEDROCK": "1"}])
def test_it_goes_direct_with_nothing_changed_but_the_plugin(user, given):
    user.env |= {"HTTPS_PROXY": "http://corporate:3128", **given}
    started = user.started("claude", "--settings", "{}", "Hello")
    assert user.routes("claude") == ()
    assert started.command[2:] == ["--settings", "{}", "Hello"]
    assert started.environment == user.env
    assert Path(started.command[1].removeprefix("--plugin-dir="), "hooks/keepwarm.js").exists()
    assert user.started(*started.command).command == started.command


@pytest.mark.parametrize(
    ("route", "moved"),
    [
        ("mine=https://gateway", {}),
        (
            "anthropic",
            RESTORED,
        ),
    ],
)
def test_a_route_moves_it_by_variables_alone(user, route, moved):
    started = user.started("claude", "Hello", chosen=[route])
    assert started.command == ("claude", "Hello")
    assert started.environment == user.env | moved | {
        "ANTHROPIC_BASE_URL": f"{PROXY}/{route.partition('=')[0]}",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
    }


def test_kimis_endpoint_takes_its_built_in_name(user, routed):
    user.env["ANTHROPIC_BASE_URL"] = "https://api.kimi.com/coding/"
    assert user.upstreams("claude") == {"kimi-coding": "https://api.kimi.com/coding"}


def test_the_users_own_choice_of_tool_search_stands(user, routed):
    user.env["ENABLE_TOOL_SEARCH"] = "false"
    assert user.started("claude").environment["ENABLE_TOOL_SEARCH"] == "false"


@pytest.mark.parametrize(
    ("file", "content", "arguments", "cause"),
    [
        (".claude/settings.json", "{,}", [], "settings.json cannot be read"),
        ("project/.claude/settings.json", {"env": {"HTTPS_PROXY": "http://p"}}, [], "HTTPS_PROXY"),
        (".claude/settings.json", based_at("me:hunter2@host"), [], "move that to your shell"),
        (".claude/settings.json", {"awsCredentialExport": "x"}, [], "cannot sign"),
        ("unused", "", ["--settings", "{oops"], "not valid JSON"),
        ("unused", "", ["--bg"], "keepwarm install claude"),
    ],
)
def test_what_cannot_be_routed_gets_one_line(user, routed, file, content, arguments, cause):
    user.write(file, content)
    with pytest.raises(KeepwarmError, match=cause) as refusal:
        user.routes("claude", *arguments)
    assert "\n" not in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_subcommands_are_left_alone_but_prompts_are_not(user):
    assert user.is_left_alone("claude", "mcp", "list")
    assert user.is_left_alone("/opt/bin/claude", "--version")
    assert not user.is_left_alone("claude", "-p", "update")
    assert not user.is_left_alone("claude", "update the docs")


def test_an_install_that_fails_leaves_nothing_behind(user, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user.home))
    with pytest.raises(KeepwarmError, match="plugin marketplace` failed"):
        plugin.install(str(user.home / "missing"))
    assert not plugin.installed_folder().exists()


@pytest.mark.parametrize("is_our_own", [True, False])
def test_only_the_copy_of_keepwarm_that_installed_the_plugin_renews_it(is_our_own):
    folder = shutil.copytree(plugin.laid_out_for_a_run(), plugin.installed_folder())
    mod = folder / "hooks/keepwarm.js"
    mod.write_bytes(b"// Of another release.")
    if not is_our_own:
        (folder / "hooks/place.js").write_bytes(b'export const PYTHON = "/another/python";')
    plugin.renew()
    assert (b"another release" in mod.read_bytes()) is not is_our_own


def test_a_session_is_closed_once_its_process_has_ended_or_has_moved_on(user, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(user.home))
    sessions = OpenSessions()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as claude:
        for name, closed in (("first", set()), ("second", {"first"})):
            user.write(f"sessions/{claude.pid}.json", {"pid": claude.pid, "sessionId": name})
            assert sessions.newly_closed() == closed
        claude.communicate(b"\n")
    assert claude.returncode == 0
    assert sessions.newly_closed() == {"second"}
