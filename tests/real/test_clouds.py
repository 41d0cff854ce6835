"""The real Claude Code on each cloud, with made-up credentials. Bedrock's key has a whole day."""

import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows
from tests.support.real_agents import set_up_claude
from tests.support.real_session import LIFETIME, session_of

SIGNED = {"AWS_ACCESS_KEY_ID": "AKIAMADEUP", "AWS_SECRET_ACCESS_KEY": "made-up"}
BEDROCK_MODEL = {"ANTHROPIC_MODEL": "global.anthropic.claude-opus-5"}
CLOUDS = {
    "foundry": ("FOUNDRY", "FOUNDRY", {"ANTHROPIC_FOUNDRY_API_KEY": "made-up"}),
    "platform": ("ANTHROPIC_AWS", "AWS", SIGNED | {"ANTHROPIC_AWS_WORKSPACE_ID": "wrkspc_1"}),
    "mantle": ("MANTLE", "BEDROCK_MANTLE", SIGNED | {"ANTHROPIC_MODEL": "anthropic.claude-opus-5"}),
    "bedrock-signed": ("BEDROCK", "BEDROCK", BEDROCK_MODEL | SIGNED),
    "vertex": (
        "VERTEX",
        "VERTEX",
        {"CLAUDE_CODE_SKIP_VERTEX_AUTH": "1", "ANTHROPIC_VERTEX_PROJECT_ID": "made-up"},
    ),
}


@pytest.mark.parametrize(
    ("cloud", "direct"), [*((cloud, "auto") for cloud in CLOUDS), ("bedrock-signed", "never")]
)
def test_claude_code_returns_warm(sandbox, cloud, direct):
    flag, base, variables = CLOUDS[cloud]
    secrets = {"AKIAMADEUP": "made-up"} if "AWS_ACCESS_KEY_ID" in variables else None
    with Simulator(style="anthropic", lifetime=LIFETIME, aws_secrets=secrets) as provider:
        set_up_claude(sandbox, provider.url)
        sandbox.write(".claude/settings.json", {})
        sandbox.run("keepwarm", "set", f"direct={direct}")
        del sandbox.env["ANTHROPIC_API_KEY"]
        sandbox.env |= {"AWS_REGION": "us-east-1", "CLOUD_ML_REGION": "global", **variables}
        sandbox.env |= {f"CLAUDE_CODE_USE_{flag}": "1", f"ANTHROPIC_{base}_BASE_URL": provider.url}
        with session_of(sandbox, provider, "claude", ready="mode on") as session:
            session.say("Hello there.")
            session.return_warm_after_a_pause()
            session.leave()
    assert not [call for call in provider.calls if call.method == "POST" and call.status == 403]
    probes = ledger_rows("role = 'probe' AND duration_s IS NOT NULL")
    assert probes and all(row["outcome"] == "hit" and row["cost"] for row in probes)
