"""Each agent's known culprits, in the layout that the real agent gives its requests."""

import copy

import pytest

from keepwarm.simulator import Simulator
from tests.why.test_misses import proxy_before

FILLER = "Follow the house style.\n" * 600
MARKER = {"cache_control": {"type": "ephemeral"}}
IMAGE = {
    "type": "image",
    "source": {"type": "base64", "media_type": "image/png", "data": "A" * 400},
}
CLAUDE_CODE = """<system-reminder>
Contents of /home/ann/shop/CLAUDE.md (project instructions, checked into the codebase):

Use tabs.
</system-reminder>
<system-reminder>
# gitStatus
Status:
(clean)
</system-reminder>
SessionStart:startup hook success: Quince

# Environment
 - Shell: bash

The following skills are available for use with the Skill tool:

- jam: Makes jam.

Today's date is 2026-12-30."""
OPENCODE_2 = """<available_skills>
    <description>Makes jam.</description>
</available_skills>

Instructions from: /home/ann/shop/AGENTS.md
Use tabs.

Today's date: Wed Dec 30 2026"""
PI = (
    '<project_instructions path="/shop/AGENTS.md">\nUse tabs.\n</project_instructions>\nShell: bash'
)
KIMI_CODE = "```````\n<!-- From: /shop/AGENTS.md -->\nUse tabs.\n```````\nShell: bash"


def turn(*texts, system=FILLER, tools=("bash",)):
    """The user and the model speak in turns."""
    roles = ("user", "assistant")
    return {
        "model": "claude-sonnet-4-6",
        "max_tokens": 9,
        "tools": [{"name": name, "input_schema": {"type": "object"}} for name in tools],
        "system": [{"type": "text", "text": system, **MARKER}],
        "messages": [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)],
        **MARKER,
    }


async def summaries(agent, *steps, spec=None):
    """A step is a request, a pause in seconds, or a signal. Returns each miss's findings."""
    headers = {"user-agent": f"{agent}/1.0.0", "x-keepwarm-session": "s"}
    async with Simulator("anthropic") as simulator, proxy_before(simulator, spec=spec) as proxy:
        for step in steps:
            if isinstance(step, int):
                await proxy.idle(step, simulator)
            else:
                body, own = step if isinstance(step, tuple) else (step, {})
                status, reply = await proxy.post(body, "/v1/messages", headers=headers | own)
                assert status == 200, reply
        misses = await proxy.misses()
    return [[finding["summary"] for finding in miss["findings"]] for miss in misses]


@pytest.mark.parametrize(
    ("old", "new", "summary"),
    [
        ("Use tabs", "Use spaces", "CLAUDE.md changed"),
        ("(clean)", "?? new.txt", "the git status changed"),
        ("Quince", "Medlar", "the output of SessionStart:startup hook changed"),
        ("Makes jam", "Makes tea", "the list of skills changed"),
        ("12-30", "12-31", "the date changed"),
        ("Shell: bash", "Shell: zsh", "an earlier message changed"),
    ],
)
async def test_each_passage_of_claude_codes_first_message(old, new, summary):
    first = turn(CLAUDE_CODE, "ok", FILLER)
    second = turn(CLAUDE_CODE.replace(old, new), "ok", FILLER, "ok", "Go on.")
    assert await summaries("claude-cli", first, second) == [[summary]]


@pytest.mark.parametrize(
    ("agent", "system", "old", "summary"),
    [
        ("opencode", OPENCODE_2, "jam", "the list of skills changed"),
        ("opencode", OPENCODE_2, "tabs", "AGENTS.md changed"),
        ("opencode", OPENCODE_2, "30", "the date changed"),
        ("pi", PI, "tabs", "AGENTS.md changed"),
        ("pi", PI, "bash", "the system prompt changed"),
        ("kimi-code", KIMI_CODE, "tabs", "AGENTS.md changed"),
        ("kimi-code", KIMI_CODE, "bash", "the system prompt changed"),
    ],
    ids=lambda value: value[:20],
)
async def test_each_passage_of_a_system_prompt(agent, system, old, summary):
    first = turn(FILLER, system=system)
    second = turn(FILLER, "ok", "Go on.", system=system.replace(old, "31"))
    assert await summaries(agent, first, second) == [[summary]]


@pytest.mark.parametrize(
    ("tool", "summary"),
    [("team_docs_search", "the tools of team_docs changed"), ("ast_grep", "the tools changed")],
)
async def test_in_opencode_only_its_settings_tell_an_mcp_servers_tool(tool, summary):
    steps = turn("Hello"), turn("Hello", "ok", "Go on.", tools=["bash", tool])
    spec = {"mcp_servers": ("team", "team_docs")}
    assert await summaries("opencode", *steps, spec=spec) == [[summary]]


async def test_a_dropped_image():
    first = turn([IMAGE, {"type": "text", "text": "What is this?"}], "A quince.", FILLER)
    second = copy.deepcopy(first)
    second["messages"][0]["content"][0] = {"type": "text", "text": "[image]"}
    second["messages"] += turn("Go on.", "ok", "Go on.")["messages"][1:]
    assert await summaries("claude-cli", first, second) == [["an earlier image was dropped"]]


async def test_an_image_that_is_dropped_with_its_message_and_leaves_a_note_in_the_one_before():
    """As Pi does it."""
    first = turn("Read a.png", "Read it.", [IMAGE], "A quince.", FILLER)
    second = turn(
        "Read a.png", "Read it. Images are off.", [IMAGE], "A quince.", FILLER, "ok", "So?"
    )
    del second["messages"][2]
    assert await summaries("pi", first, second) == [["an earlier image was dropped"]]


async def test_a_rewind_is_a_miss_once_the_earlier_turns_entry_has_expired():
    texts = [FILLER, "ok", "Two?", "ok", "Three?", "ok", "Four?", "ok", "Five?"]
    steps = [step for end in (1, 3, 5, 7, 9) for step in (100, turn(*texts[:end]))]
    found = await summaries("claude-cli", *steps, turn(FILLER, "ok", "Two again?"))
    assert found == [["the conversation went back to an earlier turn"]]


async def test_a_rewind_to_the_start_is_no_miss():
    steps = turn("Hello"), turn("Hello", "ok", FILLER), turn(f"Begin again. {FILLER}")
    assert await summaries("claude-cli", *steps) == []


async def test_another_prompt_before_the_same_closing_notice_is_no_miss():
    """As after opencode's /undo."""
    steps = [turn("Hello"), turn("Hello", "ok", "One?"), turn("Hello", "ok", "Two?")]
    for step in steps[1:]:
        step["messages"].append({"role": "user", "content": "New skills are available."})
    assert await summaries("opencode", *steps) == []


async def test_what_an_agent_brings_up_to_date_at_a_compaction_is_the_compactions_doing():
    first = turn("Hello", "ok", FILLER, system=OPENCODE_2 + FILLER)
    second = turn("A summary.", system=OPENCODE_2.replace("jam", "tea") + FILLER)
    compaction = first, {"x-keepwarm-purpose": "compaction"}
    found = await summaries("opencode", first, compaction, second)
    assert found == [["the history was compacted"]]
