import json
import plistlib
import subprocess
import sys
from pathlib import Path

import pytest

from keepwarm.agents.base import Invocation, Link, agent_for
from keepwarm.control.spec import ProxySpec
from keepwarm.errors import KeepwarmError
from keepwarm.store.files import write_private
from keepwarm.store.settings import store_values
from tests.support.agent_user import PROXY


@pytest.fixture
def user(user):
    user.env["ANTHROPIC_API_KEY"] = "sk-made-up"
    return user


@pytest.fixture
def without_mods(home):
    write_private(home / "claude/no-mods", "")


def based_at(host):
    return {"env": {"ANTHROPIC_BASE_URL": f"https://{host}"}}


def settings_of(started):
    assert started.command[1:4:2] == ["--plugin-dir", "--settings"]
    return json.loads(Path(started.command[4]).read_text())


def upstream(user, *arguments):
    [route] = user.routes("claude", *arguments)
    return route.url.removeprefix("https://")


def test_each_layer_of_settings_wins_over_those_below(user):
    assert upstream(user) == "api.anthropic.com"
    user.env["ANTHROPIC_BASE_URL"] = "https://shell/"
    assert upstream(user) == "shell"
    for number, name in enumerate(
        [
            ".claude.json",
            ".claude/settings.json",
            "project/.claude/settings.json",
            "project/.claude/settings.local.json",
        ]
    ):
        user.write(name, based_at(f"layer{number}"))
        assert upstream(user, "-p") == f"layer{number}"
    assert upstream(user, "-p", "--settings", json.dumps(based_at("flag"))) == "flag"
    assert upstream(user, "--setting-sources", "user") == "layer1"


def test_its_own_variable_moves_its_settings(user):
    user.write("other/settings.json", "\ufeff" + json.dumps(based_at("moved")))
    user.env["CLAUDE_CONFIG_DIR"] = str(user.home / "other")
    assert upstream(user) == "moved"


def test_a_project_chooses_the_upstream_only_once_it_is_trusted(user):
    user.write("project/.claude/settings.json", based_at("stranger"))
    user.write("project/.git/HEAD", "")
    user.write(".claude.json", {"projects": {str(user.home): {"hasTrustDialogAccepted": True}}})
    with pytest.raises(KeepwarmError, match="does not trust this folder"):
        upstream(user)
    user.write(".claude.json", {"projects": {str(Path.cwd()): {"hasTrustDialogAccepted": True}}})
    assert upstream(user) == "stranger"


def test_in_the_home_folder_the_users_settings_need_no_trust(user, monkeypatch):
    user.write(".claude/settings.json", based_at("mine"))
    monkeypatch.chdir(user.home)
    assert upstream(user) == "mine"


def test_kimis_endpoint_takes_its_built_in_name(user):
    user.env["ANTHROPIC_BASE_URL"] = "https://api.kimi.com/coding/"
    assert user.upstreams("claude") == {"kimi-coding": "https://api.kimi.com/coding"}


def test_a_lone_route_is_the_upstream_whatever_its_name(user):
    started = user.started("claude", chosen=["mine=https://gateway"])
    assert settings_of(started)["env"] == {
        "ANTHROPIC_BASE_URL": f"{PROXY}/mine",
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
    }


def test_the_users_own_settings_option_is_carried_in_ours(user, without_mods):
    their_hook = {"hooks": [{"type": "command", "command": "true"}]}
    rules = ["Read(/keys/**)", "Read(//etc/**)", "Read(./x)", "Bash(/bin/ls)"]
    theirs = {"model": "m", "env": {"A": "b"}, "hooks": {"Stop": [their_hook]}}
    path = user.write("team/claude.json", theirs | {"permissions": {"deny": rules}})

    started = user.started("claude", "-p", f"--settings={path}", "--", "--settings")

    settings = settings_of(started)
    assert started.command[5:] == ["-p", "--", "--settings"]
    assert (settings["model"], settings["env"]["A"]) == ("m", "b")
    assert settings["permissions"]["deny"] == [f"Read(/{path.parent}/keys/**)", *rules[1:]]
    first, ours = settings["hooks"]["Stop"]
    assert first == their_hook
    assert ours["hooks"][0]["url"] == "http://127.0.0.1:9/_keepwarm/signal/settled"
    assert ours["hooks"][0]["headers"] == {"Authorization": "Bearer t"}


def test_tool_search_is_kept_on_unless_the_user_chose(user):
    assert settings_of(user.started("claude"))["env"]["ENABLE_TOOL_SEARCH"] == "true"
    assert user.started("claude").environment["CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING"]
    user.env["ENABLE_TOOL_SEARCH"] = "false"
    started = user.started("claude")
    assert started.environment["ENABLE_TOOL_SEARCH"] == "false"
    assert "ENABLE_TOOL_SEARCH" not in settings_of(started)["env"]


def test_tool_search_is_not_forced_on_another_provider(user):
    user.env["ANTHROPIC_BASE_URL"] = "https://api.moonshot.ai/anthropic"
    assert "ENABLE_TOOL_SEARCH" not in settings_of(user.started("claude"))["env"]


def test_loopback_joins_the_exemptions_in_its_settings(user):
    user.env["HTTPS_PROXY"] = "http://corporate:3128"
    user.write(".claude/settings.json", {"env": {"NO_PROXY": ".corp"}})
    assert settings_of(user.started("claude"))["env"]["NO_PROXY"] == ".corp,127.0.0.1"


@pytest.mark.parametrize(
    ("file", "content", "arguments", "cause"),
    [
        (".claude/settings.json", "{,}", [], "settings.json cannot be read"),
        ("project/.claude/settings.json", {"env": {"HTTPS_PROXY": "http://p"}}, [], "not trust"),
        (".claude/settings.json", based_at("me:hunter2@host"), [], "no user name"),
        ("unused", "", ["--settings", "gone.json"], "does not exist"),
        ("unused", "", ["--settings", "{oops"], "not valid JSON"),
        ("unused", "", ["--bg"], "outlive its proxy"),
    ],
)
def test_what_cannot_be_routed_gets_one_line(user, file, content, arguments, cause):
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


def test_a_login_goes_direct_with_its_command_line_and_base_url_as_they_were(user):
    del user.env["ANTHROPIC_API_KEY"]
    user.env["ANTHROPIC_BASE_URL"] = "http://gateway.corp"
    started = user.started("claude", "--settings", '{"apiKeyHelper": ""}', "Hello")
    assert user.routes("claude") == ()
    assert started.command[3:] == ["--settings", '{"apiKeyHelper": ""}', "Hello"]
    assert started.environment.keys() - user.env.keys() == {"KEEPWARM_CLAUDE"}
    assert started.environment["ANTHROPIC_BASE_URL"] == "http://gateway.corp"


def test_a_key_that_the_user_declined_leaves_a_login(user):
    user.write(".claude.json", {"customApiKeyResponses": {"rejected": ["sk-made-up"]}})
    assert user.routes("claude") == ()
    assert user.routes("claude", "-p")


@pytest.mark.parametrize(
    "file",
    [
        "etc/managed-settings.json",
        "etc/managed-settings.d/10-rules.json",
        "mdm/com.anthropic.claudecode.plist",
        ".claude/remote-settings.json",
    ],
)
def test_under_a_policy_a_key_is_routed_only_on_request(user, file):
    def lay_down(policy):
        user.write(file, plistlib.dumps(policy).decode() if "plist" in file else policy)

    lay_down({})
    assert user.routes("claude")
    lay_down({"permissions": {"deny": ["WebFetch"]}})
    assert user.routes("claude") == ()
    assert user.routes("claude", chosen=["mine=https://gateway"])
    store_values({"direct": "never"})
    assert user.routes("claude")
    lay_down(based_at("company"))
    with pytest.raises(KeepwarmError, match="fixes ANTHROPIC_BASE_URL"):
        user.routes("claude")


@pytest.mark.parametrize(
    "block",
    ["disableAllHooks", "allowManagedModsOnly", "allowManagedHooksOnly", "disableSideloadFlags"],
)
def test_where_an_administrator_blocks_mods_it_starts_as_it_was_typed(user, block):
    user.write("etc/managed-settings.json", {block: True})
    store_values({"enabled": "true"})
    user.env["HTTPS_PROXY"] = "http://corporate:3128"
    assert user.started("claude", "Hello").command == ["claude", "Hello"]


def test_without_mods_a_login_takes_the_proxy_unless_an_organisation_has_a_say(user, without_mods):
    del user.env["ANTHROPIC_API_KEY"]
    ours = settings_of(user.started("claude"))
    assert "statusLine" in ours and not [name for name in ours["hooks"] if "Compact" in name]
    user.write(".claude.json", {"oauthAccount": {"organizationType": "claude_team"}})
    assert user.routes("claude") == ()


def test_a_turn_with_no_sign_of_the_mod_is_remembered_until_it_loads(user):
    def run(*signs):
        started = user.started("claude")
        for sign in signs:
            Path(f"{started.environment['KEEPWARM_CLAUDE']}.{sign}").touch()
        link = Link(ProxySpec(), 9, user.home / "scratch")
        agent_for("claude").afterwards(Invocation(["claude"], user.env), link)
        return "hooks" in settings_of(user.started("claude"))

    assert [run(), run("turn"), run("loaded")] == [False, True, False]


def test_where_the_mod_found_no_capped_call_no_hold_is_promised_until_it_finds_one(user):
    del user.env["ANTHROPIC_API_KEY"]
    agent, typed = agent_for("claude"), Invocation(["claude"], user.env)
    for word, can_probe in (("cannot probe", False), ("", True)):
        Path(f"{user.started('claude').environment['KEEPWARM_CLAUDE']}.loaded").write_text(word)
        agent.afterwards(typed, Link(ProxySpec(), 9, user.home / "scratch"))
        assert agent.can_probe_itself() is can_probe
        assert (agent.model_choice(typed, []).obstacle is None) is can_probe


def test_settings_with_nothing_of_the_users_in_them_are_a_plain_file(user):
    """Claude Code 2.1.270 follows their name to its end, and fails if no file is there."""
    assert Path(user.started("claude").command[4]).resolve().is_file()


def test_with_the_mod_the_users_status_line_and_hooks_are_left_alone(user):
    assert settings_of(user.started("claude")).keys() == {"env"}


@pytest.mark.parametrize("ending", ["exit 0", "kill -9 $PPID"])
@pytest.mark.parametrize("inline", [True, False])
def test_no_copy_of_the_users_settings_outlasts_the_run(user, home, tmp_path, ending, inline):
    theirs = json.dumps({"apiKeyHelper": "echo sk-hunter2", "env": {"A": "sk-hunter2"}})
    own = user.write("own.json", theirs)
    user.install("claude", f'/bin/cat "$4"; {ending}')
    run = [sys.executable, "-m", "keepwarm", "run", "--", "claude", "--settings"]
    variables = user.env | {"KEEPWARM_HOME": str(home), "TMPDIR": str(tmp_path)}
    done = subprocess.run([*run, theirs if inline else own], env=variables, capture_output=True)
    assert done.stdout.count(b"sk-hunter2") == 2
    files = (path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if b"sk-hunter2" in path.read_bytes()] == [own]
