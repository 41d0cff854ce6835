import json
import os
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.control.registry import Address, register
from keepwarm.control.spec import listen
from keepwarm.demo.selftest import system_facts
from keepwarm.store.ledger import Ledger
from keepwarm.store.settings import store_values
from tests.support.agent_user import User
from tests.support.systems import IS_WINDOWS


@pytest.fixture
def user(tmp_path, monkeypatch, home):
    user = User.create(tmp_path, monkeypatch)
    user.env["KEEPWARM_HOME"] = str(home)
    monkeypatch.setattr("os.environ", user.env)
    monkeypatch.setattr("keepwarm.cli.doctor.self_test", system_facts)  # It has tests of its own.
    return user


def doctor(*options):
    return CliRunner().invoke(main, ["doctor", *options], catch_exceptions=False)


def found(name, status=0):
    result = doctor("--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (status, status == 0)
    return [check for check in report["checks"] if check["name"] == name][-1]


def test_a_new_user_is_healthy_and_no_file_is_made(user, home):
    assert found("ledger")["result"] == "ok"
    assert "keepwarm on" in found("settings")["finding"]
    assert found("claude")["result"] == "absent"
    assert not home.exists()


def test_each_agent_shows_its_routes_or_how_to_mend_it(user):
    user.install("kimi")
    user.install("codex", "sys.exit(1)")
    output = doctor().stdout
    assert "kimi-coding -> https://api.kimi.com/coding/v1 (login)" in output
    assert "Run `codex login` first." in output
    assert (found("kimi")["result"], found("codex")["result"]) == ("ok", "warning")


def test_an_outdated_pi_extension_and_a_second_keepalive_draw_warnings(user, monkeypatch):
    user.install("pi")
    with monkeypatch.context() as earlier:
        earlier.setattr("sys.executable", "/gone/python")
        CliRunner().invoke(main, ["install", "pi"])
    assert found("pi")["remedy"] == "Run `keepwarm install pi` again."
    CliRunner().invoke(main, ["install", "pi"])
    assert found("pi")["result"] == "ok"
    user.write(".pi/agent/settings.json", {"packages": ["npm:pi-kimi-keepalive"]})
    assert "pi remove npm:pi-kimi-keepalive" in found("pi")["remedy"]


def test_a_wrong_setting_is_a_fault_and_the_rest_is_still_checked(user, home):
    user.install("kimi")
    home.mkdir()
    (home / "settings.toml").write_text('mode = "fast"')
    assert "fast" in found("settings", status=1)["finding"]
    assert found("ledger", status=1)["result"] == "ok"


def test_settings_that_cannot_work_together_draw_a_warning(user):
    store_values({"interval": "2m"})
    assert "mode=fixed" in found("settings")["finding"]


@pytest.mark.parametrize("damaged_from", [0, 4096 + 8])
def test_a_damaged_ledger_is_a_fault_and_is_left_as_it_is(user, home, damaged_from):
    with Ledger():
        path = home / "ledger.db"
    whole = path.read_bytes()
    path.write_bytes(damaged := whole[:damaged_from].ljust(len(whole), b"\xff"))
    assert "move it" in found("ledger", status=1)["remedy"]
    assert path.read_bytes() == damaged


def test_a_locked_ledger_is_not_to_be_moved(user, home, monkeypatch):
    monkeypatch.setattr("keepwarm.store.database.LOCK_WAIT_S", 0.01)
    with Ledger(), closing(sqlite3.connect(home / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "Close the program" in found("ledger", status=1)["remedy"]


def test_a_home_that_is_a_file_is_a_fault(user, home):
    home.write_text("")
    assert str(home) in found("folders", status=1)["finding"]


def test_a_proxy_that_does_not_answer_is_named(user):
    with listen() as closed:
        port = closed.getsockname()[1]
    register("gone", Address(os.getpid(), "127.0.0.1", port, "token"))
    assert f"port {port}, does not answer" in found("proxy")["finding"]


@pytest.mark.parametrize(
    ("name", "value"), [("ALL_PROXY", "socks5://me:hunter2@host"), ("SSL_CERT_FILE", "/gone")]
)
def test_a_network_setting_that_keepwarm_cannot_follow_is_named(user, name, value):
    user.env[name] = value
    assert name in found("network")["finding"]
    assert "hunter2" not in doctor().stdout


def test_it_says_whether_an_agent_will_be_kept_warm_and_what_mends_it(user):
    user.install("claude")
    user.env["ANTHROPIC_API_KEY"] = "sk-made-up"
    off = found("claude cache")
    assert (off["kept_warm"], off["remedy"]) == (False, "Run `keepwarm on`.")
    CliRunner().invoke(main, ["on"])
    assert "yes; claude-opus-5-6 on anthropic, with a key" in found("claude cache")["finding"]
    user.env["ANTHROPIC_MODEL"] = "house-model"
    assert "price.house-model.write=" in found("claude cache")["remedy"]
    del user.env["ANTHROPIC_API_KEY"]
    del user.env["ANTHROPIC_MODEL"]
    assert "until `keepwarm install claude`" in found("claude")["finding"]
    assert "kept warm: during a hold" in found("claude cache")["finding"]
    store_values({"direct": "never"})
    assert "it lacks Remote Control" in found("claude")["finding"]
    assert "subscription is only observed" in found("claude cache")["finding"]
    store_values({"direct": "auto"})
    user.install("claude", "print('hooks modules are turned off here (a policy)')")
    blocked = found("claude cache")
    assert "no, Claude Code says that hooks modules are turned off" in blocked["finding"]
    assert "direct=never" in blocked["remedy"] and "costs Remote Control" in blocked["remedy"]


def test_it_gives_the_command_that_allows_probes_to_an_unknown_host(user):
    user.install("claude")
    user.env |= {"ANTHROPIC_API_KEY": "sk-made-up", "ANTHROPIC_BASE_URL": "https://llm.example"}
    store_values({"enabled": "true"})
    unknown = found("claude cache")
    assert "no, llm.example is not known to bill by the token" in unknown["finding"]
    CliRunner().invoke(main, unknown["remedy"].split("`")[1].split()[1:])
    assert found("claude cache")["kept_warm"]
    user.env["ANTHROPIC_BASE_URL"] = "https://ark.cn-beijing.volces.com/api/coding"
    assert "no, this is a plan" in found("claude cache")["finding"]


@pytest.mark.parametrize(
    ("agent", "printed", "finding"),
    [
        ("claude", "2.1.1000 (Claude Code)", "2.1.1000 is newer than 2.1.358"),
        ("claude", "2.1.358 (Claude Code)", None),
        ("claude", "2.1.99 (Claude Code)", None),
        ("codex", "codex-cli 1.0.0-alpha.1", "1.0.0 is newer than 0.177.3"),
        ("codex", "a build of my own", None),
        ("opencode", "0.9.0", None),
        ("opencode", "1.20.0", "1.20.0 is newer than 1.19.5"),
        ("opencode", "opencode v2.0.0", None),
        ("opencode", "opencode v3.0.0", "3.0.0 is newer than 2.2.5"),
    ],
)
def test_an_agent_that_is_newer_than_the_tested_one_is_named(
    user, monkeypatch, agent, printed, finding
):
    tested = {"claude": ["2.1.358"], "codex": ["0.177.3"], "opencode": ["1.19.5", "2.2.5"]}
    monkeypatch.setattr("keepwarm.agents.versions.TESTED", tested)
    user.install(agent, f"print({printed!r})")
    checks = json.loads(doctor("--json").stdout)["checks"]
    said = [check["finding"] for check in checks if check["name"] == f"{agent} version"]
    assert said == ([f"{finding}, with which keepwarm was tested"] if finding else [])


def test_an_agents_second_command_is_checked_unless_it_is_the_same_program(user):
    program = user.install("opencode2", """print('{"provider": {"moonshotai": {}}}')""")
    assert f"{program}, routed" in found("opencode")["finding"]
    if not IS_WINDOWS:  # Where a link takes a privilege.
        (user.home / "bin/opencode").symlink_to("opencode2")
    assert doctor().stdout.count("routed by") == 1


def test_a_semicolon_in_a_cause_does_not_begin_its_remedy(user):
    user.install("codex")
    user.env["CODEX_HOME"] = str(user.write("a; b/config.toml", "[").parent)
    assert f"a; b{os.sep}config.toml cannot be read" in found("codex")["finding"]
    assert found("codex")["remedy"] == "Mend it first."


@pytest.mark.parametrize(
    ("config", "kept_warm"),
    [
        ('model = "gpt-5.6-sol"', True),
        ('model = "gpt-5.5"', False),
        ('model = "gpt-5.5"\nweb_search = "disabled"', True),
    ],
)
def test_codexs_hosted_search_is_named_where_it_rules_out_probes(user, config, kept_warm):
    models = [{"slug": "gpt-5.6-sol", "use_responses_lite": True}, {"slug": "gpt-5.5"}]
    user.install("codex", f"print({json.dumps({'models': models})!r})")
    user.write(".codex/config.toml", f'openai_base_url = "https://api.openai.com/v1"\n{config}')
    store_values({"enabled": "true"})
    check = found("codex cache")
    assert (check["kept_warm"], "web_search" in (check["remedy"] or "")) == (
        kept_warm,
        not kept_warm,
    )
