"""The official SDKs are the independent judges of the simulator's responses."""

import json

import anthropic
import openai
import pytest

from keepwarm.simulator import Simulator

LONG = "All work and no play. " * 400
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}


@pytest.fixture(scope="module")
def kimi():
    with Simulator() as simulator:
        yield openai.OpenAI(base_url=f"{simulator.url}/any/v1", api_key="k", max_retries=0)


@pytest.fixture(scope="module")
def gpt():
    with Simulator("openai") as simulator:
        yield openai.OpenAI(base_url=f"{simulator.url}/v1", api_key="k", max_retries=0)


@pytest.fixture(scope="module", params=["anthropic", "kimi"])
def claude(request):
    with Simulator(request.param) as simulator:
        yield anthropic.Anthropic(base_url=simulator.url, api_key="k", max_retries=0)


def test_chat_misses_then_hits_streamed_or_not(kimi):
    messages = [{"role": "user", "content": LONG + "Reply with exactly: PONG-1"}]
    cold = kimi.chat.completions.create(model="kimi-k3", messages=messages)
    with kimi.chat.completions.stream(
        model="kimi-k3", messages=messages, stream_options={"include_usage": True}
    ) as stream:
        warm = stream.get_final_completion()

    assert cold.choices[0].message.content == warm.choices[0].message.content == "PONG-1"
    assert cold.usage.prompt_tokens_details.cached_tokens is None
    assert warm.usage.prompt_tokens_details.cached_tokens == 2048


def test_chat_streams_a_tool_call(kimi):
    tools = [{"type": "function", "function": {"name": "Bash", "parameters": SCHEMA}}]
    messages = [{"role": "user", "content": "USE_TOOL"}]
    with kimi.chat.completions.stream(model="k3", messages=messages, tools=tools) as stream:
        choice = stream.get_final_completion().choices[0]

    assert choice.finish_reason == "tool_calls"
    assert json.loads(choice.message.tool_calls[0].function.arguments) == {"command": "echo hi"}


def test_models_are_listed(kimi):
    assert "kimi-k3" in [model.id for model in kimi.models.list()]


def test_messages_miss_then_hit_and_count_alike(claude):
    request = {
        "model": "m",
        "system": [{"type": "text", "text": LONG, "cache_control": {"type": "ephemeral"}}],
        "messages": [{"role": "user", "content": "USE_TOOL"}],
        "tools": [{"name": "bash", "input_schema": SCHEMA}],
        "thinking": {"type": "adaptive"},
    }
    cold = claude.messages.create(**request, max_tokens=100)
    with claude.messages.stream(**request, max_tokens=100) as stream:
        warm = stream.get_final_message()

    assert [block.type for block in warm.content] == ["thinking", "tool_use"]
    assert warm.content[1].input == cold.content[1].input == {"command": "echo hi"}
    assert warm.usage.cache_read_input_tokens == cold.usage.cache_creation_input_tokens > 2000
    total = warm.usage.input_tokens + warm.usage.cache_read_input_tokens
    assert claude.messages.count_tokens(**request).input_tokens == total


def test_responses_miss_then_hit(gpt):
    request = {"model": "gpt-6.2-sol", "input": LONG + "Reply with exactly: PONG-2"}
    cold = gpt.responses.create(**request)
    with gpt.responses.stream(**request) as stream:
        warm = stream.get_final_response()

    assert cold.output_text == warm.output_text == "PONG-2"
    assert cold.usage.input_tokens_details.cached_tokens == 0
    assert warm.usage.input_tokens_details.cached_tokens == warm.usage.input_tokens


def test_responses_stream_a_function_call(gpt):
    tools = [{"type": "function", "name": "shell", "parameters": SCHEMA, "strict": False}]
    with gpt.responses.stream(model="m", input="USE_TOOL `sleep 1`", tools=tools) as stream:
        call = stream.get_final_response().output[-1]

    assert (call.name, json.loads(call.arguments)) == ("shell", {"command": "sleep 1"})


def test_refusals_become_the_sdks_own_errors(gpt):
    with pytest.raises(openai.BadRequestError, match="Expected a value >= 16"):
        gpt.responses.create(model="m", input="hi", max_output_tokens=15)
