"""Logs are priced as live calls are, and get probes only where a proxy would send them."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from tests.whatif.test_whatif import TOKENS, habit, log, talk

LOGS = Path(__file__).parents[1] / "agents/logs"


def rewrite(path, change):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(new) + "\n" for line in lines for new in change(line)))


def test_a_plan_is_promised_nothing(user, figures, whatif):
    log(user, habit(), provider="opencode-go")
    found = figures()
    [cache] = found["caches"]
    assert (cache["provider"], cache["not_probed"]) == ("opencode-go", "plan")
    assert found["recommendation"]["choice"] == "off"
    assert cache["expiry_usd"] > 0
    assert "Kimi Code" not in whatif("--detail").stdout


def test_an_unknown_seller_has_its_own_name_and_no_probes_until_the_user_says(
    user, figures, whatif
):
    log(user, habit(), "glm-5", provider="ollama-cloud")
    [cache] = figures()["caches"]
    assert (cache["provider"], cache["not_probed"]) == ("ollama-cloud", "unknown_host")
    [command] = [line for line in whatif("--detail").stdout.splitlines() if "provider=" in line]
    CliRunner().invoke(main, shlex.split(command)[1:])
    [cache] = figures()["caches"]
    assert (cache["provider"], cache["not_probed"]) == ("ollama-cloud", None)


@pytest.mark.parametrize(
    ("url", "obstacle"),
    [
        ("https://ark.cn-beijing.volces.com/api/coding", "plan"),
        ("https://llm.example", "unknown_host"),
        ("", "unknown_host"),
        ("https://api.moonshot.ai/anthropic", None),
    ],
)
def test_claude_codes_host_is_the_one_in_its_settings(user, figures, url, obstacle):
    log(user, [talk(400)], agent="claude")
    (user / ".claude/settings.json").write_text(json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}))
    assert figures()["caches"][0]["not_probed"] == obstacle


def test_a_known_provider_that_pi_sends_elsewhere_is_an_unknown_host(user, figures):
    log(user, [talk(400)])
    models = {"providers": {"moonshotai": {"baseUrl": "https://llm.example/v1"}}}
    (user / ".pi/agent/models.json").write_text(json.dumps(models))
    assert figures()["caches"][0]["not_probed"] == "unknown_host"


RELAY = '{"provider": {"moonshotai": {"options": {"baseURL": "https://llm.example/v1"}}}}'
DIRECT = RELAY.replace("llm.example", "api.moonshot.ai")
GLOBAL = ".config/opencode/opencode.json"


def log_opencode(user, provider="moonshotai"):
    (folder := user / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database, database:
        database.executescript("PRAGMA synchronous = OFF;")
        database.executescript((LOGS / "opencode.sql").read_text("utf-8"))
        database.execute("DELETE FROM message WHERE rowid > 3")
        database.execute("UPDATE session SET directory = ?", [str(user / "work/shop")])
        database.execute("UPDATE message SET data = replace(data, 'moonshotai', ?)", [provider])


@pytest.mark.parametrize(
    ("provider", "obstacle"),
    [("amazon-bedrock", "unknown_host"), ("opencode-go", "plan"), ("kimi-code-plan-cn", None)],
)
def test_opencode_is_promised_probes_only_where_it_is_routed(user, figures, provider, obstacle):
    log_opencode(user, provider)
    assert figures()["caches"][0]["not_probed"] == obstacle


@pytest.mark.parametrize(
    ("files", "variables", "obstacle"),
    [
        ({}, {}, None),
        ({GLOBAL: RELAY}, {}, "unknown_host"),
        ({f"{GLOBAL}c": f"// Mine.\n{RELAY[:-1]}, /* , */ }}"}, {}, "unknown_host"),
        (
            {GLOBAL: RELAY.replace("provider", "providers").replace("options", "settings")},
            {},
            "unknown_host",
        ),
        ({GLOBAL: RELAY.replace("https://llm.example/v1", "{env:RELAY}")}, {}, "unknown_host"),
        ({"work/opencode.json": RELAY}, {}, "unknown_host"),
        ({"work/shop/.opencode/opencode.json": RELAY}, {}, "unknown_host"),
        ({"elsewhere/opencode.json": RELAY}, {}, None),
        ({GLOBAL: RELAY, "work/shop/opencode.json": DIRECT}, {}, None),
        ({GLOBAL: DIRECT}, {"OPENCODE_CONFIG_CONTENT": RELAY}, "unknown_host"),
        ({"mine.json": RELAY}, {"OPENCODE_CONFIG": "mine.json"}, "unknown_host"),
    ],
)
def test_opencodes_host_is_the_one_in_its_settings(
    user, figures, monkeypatch, files, variables, obstacle
):
    log_opencode(user)
    for name, text in files.items():
        (user / name).parent.mkdir(parents=True, exist_ok=True)
        (user / name).write_text(text, "utf-8")
    monkeypatch.chdir(user)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    found = figures()
    assert ([cache["not_probed"] for cache in found["caches"]], found["unreadable"]) == (
        [obstacle],
        {},
    )


def test_a_model_whose_reasoning_has_no_cap_is_promised_nothing(user, figures):
    log(user, [talk(400)], "grok-4", provider="xai")
    assert figures()["caches"][0]["not_probed"] == "unbounded"


COMPACTION = {"type": "compaction", "input_tokens": 5000, "output_tokens": 0}


@pytest.mark.parametrize(
    ("served", "is_dearer"),
    [
        ({"speed": "standard"}, False),
        ({"speed": "fast"}, True),
        ({"inference_geo": "us"}, True),
        ({"iterations": [COMPACTION]}, True),
    ],
)
def test_claude_codes_log_costs_what_cost_says(user, figures, served, is_dearer):
    log(user, [talk(*[20, 400] * 15)], "claude-opus-5", agent="claude")
    standard, bills = figures(), []

    def serve(line):
        if usage := line["message"].get("usage"):
            usage |= served | {"output_tokens": 0}
            printed = CliRunner().invoke(main, ["cost", "--json"], json.dumps(line["message"]))
            bills.append(json.loads(printed.stdout)["cost_usd"])
        return [line]

    rewrite(next(user.glob(".claude/**/*.jsonl")), serve)
    found = figures()
    assert found["input_bill_usd"] == pytest.approx(sum(bills))
    assert (found["input_bill_usd"] > standard["input_bill_usd"]) == is_dearer


def test_fast_mode_doubles_what_expiry_and_probes_cost(user, figures):
    log(user, [talk(400)], "claude-opus-5", agent="claude")
    standard = figures()

    def hasten(line):
        line["message"].get("usage", {})["speed"] = "fast"
        return [line]

    rewrite(next(user.glob(".claude/**/*.jsonl")), hasten)
    fast = figures()
    assert fast["expiry_usd"] == 2 * standard["expiry_usd"] > 0
    assert fast["modes"]["fixed"]["spent_usd"] == 2 * standard["modes"]["fixed"]["spent_usd"] > 0


def test_codexs_priority_tier_doubles_its_bill(user, figures):
    shutil.copytree(LOGS / "codex", user / ".codex")
    standard = figures()["input_bill_usd"]
    applied = {"type": "thread_settings_applied", "thread_settings": {"service_tier": "priority"}}

    def hasten(line):
        event = {"timestamp": line["timestamp"], "type": "event_msg", "payload": applied}
        return [event, line] if line["type"] == "token_usage_record" else [line]

    for path in user.glob(".codex/**/*.jsonl"):
        rewrite(path, hasten)
    assert figures()["input_bill_usd"] == pytest.approx(2 * standard)
    assert standard > 0


def test_where_a_log_counts_no_writes_expiry_costs_the_price_of_input(user, figures):
    log(user, [talk(4000)], "gpt-5.6-sol", provider="openai")
    assert figures()["expiry_usd"] == pytest.approx(TOKENS * 4.5e-6)
