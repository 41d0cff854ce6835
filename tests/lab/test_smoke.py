import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.lab.plan import Choices
from keepwarm.lab.protocol import SmokeDesign
from keepwarm.providers.catalog import PROVIDERS
from keepwarm.simulator import STYLES
from tests.support.lab import run_simulated

CHECKS = ("probe_accepted", "probe_hits", "billed_as_priced", "next_request_hits")
CLAUDE = {"style": "anthropic", "minimum": 512, "where": {"model": "claude-opus-5-5"}}
GPT = {"style": "openai", "where": {"model": "gpt-6.2-sol"}}
ON_VERTEX = {**CLAUDE, "where": {"model": "claude-opus-5-5", "provider_id": "vertex"}}
MODELS = [
    *(("", model) for provider in PROVIDERS.values() for model in provider.prices),
    *(("", model) for style in ("anthropic", "openai") for model in STYLES[style].models),
    *(
        ("", model)
        for model in ("deepseek-v4-pro", "glm-5.3", "MiniMax-M3", "grok-4-1-fast-non-reasoning")
    ),
    *(("bedrock", model) for model in ("us.anthropic.claude-opus-5", "openai.gpt-6.2-sol")),
    *(("openrouter", model) for model in ("anthropic/claude-opus-5.5", "openai/gpt-6.2-sol")),
]


@pytest.fixture(autouse=True)
def _in_a_folder_for_bundles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def keepwarm(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ({}, (True, True, True, True)),
        ({"faults": ["ok", 400]}, (False, None, None, True)),
        ({**CLAUDE, "smallest_cap": 1}, (True, True, True, True)),
        ({"lifetime": 1}, (True, False, False, False)),
    ],
)
async def test_each_assumption_is_judged_apart(how, expected):
    result, _ = await run_simulated(SmokeDesign(), Choices(), **how)
    assert tuple(result.analysis.figures[name] for name in CHECKS) == expected


@pytest.mark.parametrize(
    ("how", "failing"),
    [
        ({**CLAUDE, "joins_tool_runs": False}, "looks_back_as_expected"),
        ({**ON_VERTEX, "joins_tool_runs": True}, "looks_back_as_expected"),
        ({**ON_VERTEX, "joins_tool_runs": False, "smallest_cap": 1}, "silent_probe_hits"),
        ({**GPT, "lookback": 80}, "looks_back_as_expected"),
        ({**GPT, "prewarm": "ignored"}, "silent_probe_hits"),
    ],
)
async def test_what_no_document_settles_is_checked(how, failing):
    result, _ = await run_simulated(SmokeDesign(), Choices(), **how)
    assert [name for name, held in result.analysis.figures.items() if not held] == [failing]


@pytest.mark.parametrize(("provider", "model"), MODELS)
def test_every_assumption_holds_on_the_simulator(provider, model):
    flags = ["--model", model, *["--provider", provider] * bool(provider)]
    result = keepwarm("lab", "smoke", "--simulate", *flags)
    assert result.exit_code == 0
    assert re.search(r"(\d) of the \1 assumptions hold", result.stdout)


def test_where_keepwarm_sends_no_probe_it_says_so_and_checks_the_cache(tmp_path):
    route = ("--simulate", "--provider", "openrouter", "--model", "google/gemini-2.5-pro")
    result = keepwarm("lab", "smoke", *route, "--out", "smoke.zip")
    assert result.exit_code == 0 and "sends no probe here (a read does not renew" in result.stdout
    assert re.search(r"The next request hits\s+yes", result.stdout)
    assert keepwarm("lab", "verify", "smoke.zip").exit_code == 0
    refused = keepwarm("lab", "renewal", *route, "--lifetime", "5m")
    assert refused.exit_code == 2 and "sends no probe" in refused.stderr


def test_an_assumption_that_fails_is_named_and_fails_the_command(monkeypatch):
    monkeypatch.setitem(STYLES, "openai", replace(STYLES["openai"], prewarm="refused"))
    result = keepwarm("lab", "smoke", "--simulate", "--model", "gpt-6.2-sol")
    assert result.exit_code == 1
    assert "generate nothing (HTTP 400" in result.stderr


def test_the_manuals_examples_work_with_simulate_added():
    manual = (Path(__file__).parents[2] / "docs/lab.md").read_text()
    examples = re.findall(r"(?m)^keepwarm (lab .*)", manual)
    assert len(examples) >= 3
    for words in map(shlex.split, examples):
        assert keepwarm(*words, *["--simulate"] * ("verify" not in words)).exit_code == 0


@pytest.mark.parametrize("model", ["kimi-k3", "claude-opus-5-5", "gpt-6.2-sol"])
def test_it_writes_a_bundle_that_verifies(tmp_path, model):
    assert keepwarm("lab", "smoke", "--simulate", "--model", model).exit_code == 0
    (bundle,) = tmp_path.glob("*.zip")
    verified = keepwarm("lab", "verify", str(bundle), "--json")
    assert (verified.exit_code, json.loads(verified.stdout)["problems"]) == (0, [])
