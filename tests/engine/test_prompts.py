"""What ends a hold or a `done`, where the agent neither has hooks nor labels its requests."""

import pytest

from keepwarm.engine.protocol import Done, Hold
from tests.support.workday import Sent, Told, Workday, block, in_session, prompt, text

SYSTEM, MINE = text("rules", 20_000), in_session("mine")
HISTORY = [text("task", 60_000), "Which file?", "USE_TOOL `sleep 600`"]
TOOLS = {
    "anthropic": [{"name": "bash", "input_schema": {"type": "object"}}],
    "kimi": [{"type": "function", "function": {"name": "bash", "parameters": {}}}],
}
REMINDER = "<system-reminder>Keep the list up to date.</system-reminder>"
ANY_AGENT = pytest.mark.parametrize("agent", ["claude-cli/2", "unheard-of/1"])


def sent(at, messages, style="anthropic", agent="", marked=-1):
    body = prompt(style, messages, SYSTEM, marked=marked, tools=TOOLS[style])
    return Sent(at, body, headers=MINE | {"user-agent": agent})


def with_result(at, style, *words, is_error=False, calls=1, history=HISTORY):
    step, ids = sent(at, history, style), [f"call{n}" for n in range(calls)]
    if style == "kimi":
        function = {"type": "function", "function": {"name": "bash", "arguments": "{}"}}
        added = [{"role": "assistant", "tool_calls": [{"id": id_, **function} for id_ in ids]}]
        added += [{"role": "tool", "tool_call_id": id_, "content": "ok"} for id_ in ids]
        added += [{"role": "user", "content": each} for each in words]
    else:
        uses = [{"type": "tool_use", "id": id_, "name": "bash", "input": {}} for id_ in ids]
        result = {"type": "tool_result", "content": "ok", "is_error": is_error}
        results = [{"tool_use_id": id_, **result} for id_ in ids]
        added = [{"role": "assistant", "content": uses}]
        added += [{"role": "user", "content": [*results, *map(block, words)]}]
    step.body["messages"] += added
    return step


def shown_after(style, order, first, *later):
    script = [first, Told(10, order), *later]
    return Workday(style, {"enabled": "true"}, {}).play(script, later[-1].at + 5).shown()[0]


def is_held_after(style, first, *later):
    return shown_after(style, Hold("mine", 3000), first, *later)["held_for_s"] is not None


@pytest.mark.parametrize("calls", [1, 6])
@pytest.mark.parametrize("style", TOOLS)
@pytest.mark.parametrize(
    ("words", "is_held"), [((), True), ((REMINDER,), True), ((REMINDER, "No, stop."), False)]
)
def test_a_prompt_that_interrupts_a_tool_ends_a_hold(style, calls, words, is_held):
    result = with_result(100, style, *words, is_error=True, calls=calls)
    assert is_held_after(style, sent(0, HISTORY, style), result) is is_held


def test_what_an_agent_writes_beside_a_result_is_no_prompt():
    result = with_result(100, "anthropic", "Tool loaded.")
    assert is_held_after("anthropic", sent(0, HISTORY), result)


@pytest.mark.parametrize("style", TOOLS)
def test_a_result_is_no_prompt_even_if_the_call_for_it_was_not_seen(style):
    result = with_result(100, style, history=HISTORY[:1])
    assert is_held_after(style, sent(0, HISTORY[:1], style), result)


def test_a_compaction_in_mid_turn_does_not_end_a_hold():
    compaction = with_result(100, "anthropic", "Sum it all up.")
    compaction.body["messages"][-2]["content"][-1]["cache_control"] = {"type": "ephemeral"}
    summary = sent(130, [text("summary", 2000)])
    assert is_held_after("anthropic", sent(0, HISTORY), compaction, summary)


@ANY_AGENT
def test_a_hold_outlasts_a_first_recap_and_ends_at_the_very_next_prompt(agent):
    first = sent(0, HISTORY[:1], agent=agent)
    recap = sent(180, [*HISTORY[:2], "Recap."], agent=agent, marked=-2)
    back = sent(2000, [*HISTORY[:2], "That one."], agent=agent)
    assert is_held_after("anthropic", first, recap)
    assert not is_held_after("anthropic", first, recap, back)


@ANY_AGENT
def test_done_outlasts_a_first_recap_until_a_request_goes_on_from_it(agent):
    first = sent(0, HISTORY[:1], agent=agent)
    recap = sent(180, [*HISTORY[:2], "Recap."], agent=agent, marked=-2)
    more = sent(200, [*HISTORY[:2], "Recap.", "So far.", "Go on."], agent=agent, marked=-2)
    assert shown_after("anthropic", Done("mine"), first, recap)["reason"] == "released"
    assert shown_after("anthropic", Done("mine"), first, recap, more)["state"] == "warm"
