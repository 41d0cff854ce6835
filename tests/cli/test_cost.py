import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.cli import main
from keepwarm.simulator import SimulatedProvider

HIT = {"prompt_tokens": 937, "completion_tokens": 96, "cached_tokens": 937}
RESPONSE = {"id": "a", "model": "kimi-k2.6", "choices": [], "usage": HIT}
CHUNKS = [
    {"id": "a", "model": "kimi-k2.6", "choices": [{"delta": {"content": "x"}}]},
    {"id": "a", "choices": [{"finish_reason": "stop", "usage": HIT}]},
    RESPONSE,
]
LINES = [json.dumps(chunk) for chunk in CHUNKS]
STREAM = "".join(f"data: {line}\n\n" for line in [*LINES, "[DONE]"])
HEAD = "HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: application/json\r\n\r\n"


def cost(data, *flags):
    text = data if isinstance(data, str | bytes) else json.dumps(data)
    return CliRunner().invoke(main, ["cost", *flags], text, catch_exceptions=False)


def priced(data, *flags):
    return json.loads(cost(data, "--json", *flags).stdout)


@pytest.mark.parametrize(
    "data",
    [
        HIT,
        {"usage": HIT},
        RESPONSE,
        CHUNKS,
        "\n".join(LINES),
        STREAM,
        STREAM.replace("\n", "\r\n"),
        STREAM.replace("\n\n", "\n"),
        STREAM.encode("utf-8-sig"),
        json.dumps(RESPONSE, indent=2).encode("utf-16"),
        HEAD + json.dumps(RESPONSE),
        "\n".join(json.dumps({"at_ms": 1, "data": chunk}) for chunk in CHUNKS),
    ],
)
def test_every_way_to_save_a_response_gives_the_same_price(data):
    result = cost(data, "--json", "--model", "kimi-k2.6")
    assert (json.loads(result.stdout)["cost_usd"], result.stderr) == (0.00053392, "")


def test_a_file_is_priced_in_four_parts(tmp_path):
    usage = {"prompt_tokens": 5000, "completion_tokens": 16, "cached_tokens": 4096}
    usage["prompt_tokens_details"] = {"cached_tokens": 4096, "cache_write_tokens": 768}
    (tmp_path / "r.json").write_text(json.dumps({"model": "kimi-k3", "usage": usage}))

    assert cost("", str(tmp_path / "r.json")).stdout.splitlines()[:5] == [
        "Cached input         4,096 tokens   $0.0012288",
        "Uncached input         136 tokens   $0.000408",
        "Cache writes           768 tokens   $0.002304",
        "Output                  16 tokens   $0.00024",
        "Total                5,016 tokens   $0.0041808",
    ]
    assert priced(usage, "--model", "kimi-k3", "--tier", "1h")["written_usd"] == 0.004608


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/chat/completions", "/messages", "/responses"])
def test_each_dialect_is_recognised(path, stream):
    def request(words):
        turns = [{"role": "user", "content": "word " * words}]
        return {"model": "kimi-k3", "messages": turns, "input": turns, "max_tokens": 50}

    provider = SimulatedProvider()
    provider.post(path, request(500), 0)
    reply = provider.post(path, {**request(1000), "stream": stream}, 1)
    bill = priced(reply.body)

    counts = [bill[f"{part}_tokens"] for part in ("cached", "written", "uncached", "completion")]
    assert counts == [512, 512, 230, reply.output_tokens]


def test_anthropics_writes_are_priced_by_tier():
    usage = {"input_tokens": 4, "cache_read_input_tokens": 48000, "output_tokens": 0}
    usage["cache_creation"] = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    assert priced(usage, "--model", "claude-sonnet-5")["written_usd"] == 0.00105


def test_an_absent_cache_field_is_zero_on_kimi_and_unknown_elsewhere():
    cold = {"prompt_tokens": 937, "completion_tokens": 96}
    own = ["--model", "mine", "--set", "price.mine.input=1", "--set", "price.mine.read=0.1"]

    assert priced(cold, "--model", "kimi-k2.6")["cost_usd"] == 0.00127415
    assert priced(cold, "--model", "kimi-k2.6")["cached_tokens"] == 0
    assert priced(cold, *own)["cached_tokens"] is None
    assert "no cache field" in cost(cold, *own).stderr


@given(st.integers(0, 10**6), st.integers(0, 10**6), st.integers(0, 10**5))
def test_the_price_is_exact(cached, uncached, output):
    usage = {"prompt_tokens": cached + uncached, "cached_tokens": cached}
    total = cost({**usage, "completion_tokens": output}, "--model", "kimi-k2.6").stdout
    due = (cached * Decimal("0.16") + uncached * Decimal("0.95") + output * 4) / 10**6
    assert Decimal(total.splitlines()[4].partition("$")[2]) == due


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "it is empty"),
        ("```json\n{}\n```", "neither JSON nor an event stream; it starts with '```json'"),
        ({"choices": []}, "it has no usage"),
        ({"error": {"message": "No\x1b[2J"}}, "only an error: No\\x1b[2J"),
        (f"data: {LINES[0]}\n\n" * 2, "include_usage"),
        ({**HIT, "cached_tokens": 938}, "more cached tokens (938) than prompt tokens (937)"),
        ({**HIT, "prompt_tokens": -1}, "prompt_tokens is not a whole number"),
        ({"prompt_tokens": 937}, "no completion_tokens"),
        ({"completion_tokens": 9}, "no prompt_tokens"),
        ([HIT, HIT], "holds 2 responses"),
        ([RESPONSE, {**RESPONSE, "id": "b"}], "holds 2 responses"),
        (STREAM * 2, "goes on after [DONE]"),
        ('{"prompt_tokens": 937,', "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_cannot_be_priced_is_an_error_that_says_why(data, message):
    result = cost(data, "--model", "kimi-k2.6")
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_model_is_needed_and_its_price_is_never_guessed():
    assert "give --model" in cost(HIT).stderr
    assert "price.kimi-k9.input" in cost(HIT, "--model", "kimi-k9").stderr
    assert "is from kimi-k2.6" in cost(RESPONSE, "--model", "kimi-k3").stderr


def chat_usage(prompt, completion, total, **others):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": total,
        **others,
    }


@pytest.mark.parametrize(
    ("usage", "prompt", "output"),
    [
        (chat_usage(1000, 2000, 3000, reasoning_tokens=2100), 1000, 2000),
        (chat_usage(1000, 2000, 5100, reasoning_tokens=2100), 1000, 4100),
        (chat_usage(100, 10, 4110, cached_tokens=4000), 4100, 10),
        (chat_usage(1000, 10, 1510, cached_tokens=500, reasoning_tokens=500), 1000, 510),
        (chat_usage(1000, 10, 6010, toolUsePromptTokenCount=5000), 6000, 10),
    ],
    ids=["reasoning inside", "reasoning apart", "reads apart", "either apart", "fetched by a tool"],
)
def test_a_replys_own_total_says_what_each_count_includes(usage, prompt, output):
    bill = priced(usage, "--model", "kimi-k3")
    assert (bill["prompt_tokens"], bill["completion_tokens"]) == (prompt, output)
    assert not bill["estimated"]


def test_a_surplus_in_the_total_is_not_output_unless_the_reply_says_so():
    bill = priced(chat_usage(1000, 10, 6010, cached_tokens=0), "--model", "kimi-k3")
    assert (bill["prompt_tokens"], bill["completion_tokens"]) == (6000, 10)
    assert bill["estimated"]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_null_count_is_named(wrapped):
    usage = {"input_tokens": None, "output_tokens": 5}
    result = cost({"usage": usage} if wrapped else usage, "--model", "claude-opus-5")
    assert result.exit_code == 1
    assert "input_tokens is null" in result.stderr


@pytest.mark.parametrize("model", ["grok-4", "unheard-of"])
@pytest.mark.parametrize(
    "stated",
    [
        {"cost_in_usd_ticks": 160_000_000, "num_sources_used": 3},
        {"cost_in_usd_ticks": 160_000_000, "server_side_tool_usage_details": {"x_search_calls": 3}},
        {"cost": {"total_cost": 0.016}},
    ],
)
def test_a_stated_cost_outranks_the_list_and_needs_none(model, stated):
    bill = priced(chat_usage(1000, 10, 1010, **stated), "--model", model)
    assert (bill["cost_usd"], bill["estimated"]) == (0.016, False)


def test_a_responses_stream_is_one_response_whatever_becomes_of_its_id():
    usage = {"input_tokens": 1000, "output_tokens": 0, "input_tokens_details": {}}

    def events(name):
        done = {"id": f"{name}2", "status": "completed", "usage": usage}
        created = {"type": "response.created", "response": {"id": f"{name}1"}}
        return [created, {"type": "response.completed", "response": done}]

    assert priced(events("a"), "--model", "kimi-k3")["cost_usd"] == 0.003
    assert "2 responses" in cost(events("a") + events("b"), "--model", "kimi-k3").stderr


@pytest.mark.parametrize(("hour", "usd"), [(2, 0.00132), (20, 0.00066)])
@pytest.mark.parametrize("per_second", [1, 1000])
def test_a_price_by_the_clock_takes_the_replys_time_in_either_unit(hour, usd, per_second):
    created = int(datetime(2026, 12, 23, hour, tzinfo=UTC).timestamp()) * per_second
    reply = {"model": "deepseek-v4-pro", "created": created, "usage": chat_usage(1000, 0, 1000)}
    assert priced(reply)["cost_usd"] == usd
