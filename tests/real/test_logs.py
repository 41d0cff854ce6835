"""What the readers find in a real agent's logs is what the provider saw, and `whatif` prices it."""

import json

import pytest
from click.testing import CliRunner

from keepwarm.agents.logs import LogReading, find_logs
from keepwarm.cli import main
from keepwarm.money import to_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.simulator import Simulator
from keepwarm.wire.usage import Usage
from tests.support import real_agents

# How each is set up, whom it calls, and its command lines for a first and a further prompt.
AGENTS = {
    "pi": (real_agents.set_up_pi, "kimi", "--model moonshotai/kimi-k3 -p", "-c -p"),
    "kimi": (real_agents.set_up_kimi_key, "kimi", "-p", "-c -p"),
    "claude": (real_agents.set_up_claude, "anthropic", "-p", "-c -p"),
    "codex": (
        real_agents.set_up_codex,
        "openai",
        "exec --skip-git-repo-check",
        "exec --skip-git-repo-check resume --last",
    ),
    "opencode": (real_agents.set_up_opencode, "kimi", "run --title given", "run -c"),
}


def input_cost_usd(call):
    model = call.json["model"]
    usage = Usage(call.prompt_tokens, call.cached_tokens, written=call.written_tokens)
    return to_usd(list_price(identify(model=model), model).bill(usage).total)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_log_gives_the_providers_own_counts_and_times(agent, sandbox, monkeypatch):
    set_up, style, first, further = AGENTS[agent]
    with Simulator(style=style, lifetime=300) as provider:
        set_up(sandbox, provider.url)
        sandbox.run(agent, *first.split(), "USE_TOOL")
        sandbox.run(agent, *further.split(), "Thank you.")
    answered = [call for call in provider.calls if call.prompt_tokens]

    monkeypatch.setattr("os.environ", sandbox.env)
    reading = LogReading()
    [conversation] = [each for log in find_logs() for each in reading.conversations(log)]

    assert reading.skipped == 0
    assert (conversation.agent, conversation.kind) == (agent, "main")
    assert conversation.project == sandbox.project.name
    assert [call.ended_with for call in conversation.calls] == ["tool_use", "end_turn", "end_turn"]
    assert [call.change for call in conversation.calls] == ["start", None, None]
    for logged, seen in zip(conversation.calls, answered, strict=True):
        assert logged.model == seen.json["model"]
        for count in ("prompt_tokens", "cached_tokens", "output_tokens"):
            assert getattr(logged, count) == getattr(seen, count)
        assert logged.start - 0.5 < seen.time < logged.start + logged.duration + 0.5

    found = json.loads(CliRunner().invoke(main, ["whatif", "--json"]).stdout)
    [cache] = found["caches"]
    seller = "platform" if agent == "kimi" else style  # Its set-up has a provider of its own.
    assert (cache["agents"], cache["provider"], cache["requests"]) == ([agent], seller, 3)
    assert (cache["not_probed"], cache["expiries"]) == (None, 0)
    assert found["input_bill_usd"] == pytest.approx(sum(map(input_cost_usd, answered)))
    assert found["modes"]["fixed"]["probes"] > 0
    assert found["recommendation"]["choice"] == "off"
