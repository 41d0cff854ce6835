import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.wire.compression import compress
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.reply import read_reply
from keepwarm.wire.stream import EventReader
from keepwarm.wire.usage import Usage

KIMI = {"prompt_tokens": 5000, "completion_tokens": 16}
FLAT = KIMI | {"cached_tokens": 4096}
NESTED = KIMI | {"prompt_tokens_details": {"cached_tokens": 4096}}
READ = Usage(5000, 4096, 16)


def stream(*messages):
    return (
        b"".join(b"data: %s\n\n" % json.dumps(m).encode() for m in messages) + b"data: [DONE]\n\n"
    )


def reply(dialect, body, status=200, **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return read_reply(DIALECTS[dialect], status, headers, body, now=0)


@given(st.sampled_from([b"\n", b"\r\n", b"\r"]), st.lists(st.integers(0, 70), max_size=30))
def test_events_read_the_same_however_the_stream_is_split(newline, cuts):
    lines = [
        b": ping",
        b"",
        b"event: a",
        b"data:1",
        b"data: 2",
        b"",
        b"data: \xc3\xa9",
        b"",
        b"data: z",
    ]
    data, reader = newline.join(lines), EventReader()
    bounds = [0, *sorted(cuts), len(data)]
    events = [e for a, b in pairwise(bounds) for e in reader.feed(data[a:b])]
    assert events + reader.finish() == [(b"a", b"1\n2"), (b"", "é".encode()), (b"", b"z")]


@pytest.mark.parametrize(
    ("body", "usage"),
    [
        ({"usage": FLAT}, READ),
        ({"usage": NESTED}, READ),
        ({"usage": FLAT | NESTED}, READ),
        ({"usage": KIMI}, Usage(5000, None, 16)),
        (
            {"usage": KIMI | {"prompt_cache_hit_tokens": 4096, "prompt_cache_miss_tokens": 904}},
            READ,
        ),
        (stream({"choices": [{"usage": FLAT}]}), READ),
        (stream({"choices": [{"usage": KIMI}]}, {"choices": [], "usage": NESTED}), READ),
        (stream({"usage": None}, {"choices": [{"usage": FLAT}], "usage": FLAT}), READ),
        (stream({"timings": {"cache_n": 4096, "prompt_n": 904, "predicted_n": 16}}), READ),
        (
            {"usageMetadata": {"promptTokenCount": 5000, "cachedContentTokenCount": 4096}},
            Usage(5000, 4096),
        ),
        (stream({"choices": [{"delta": {"content": "no usage"}}]}), None),
        ({"usage": KIMI | {"cached_tokens": 5001}}, None),
        ({"usage": KIMI | {"cached_tokens": -1}}, None),
        ({"usage": {"prompt_tokens": True}}, None),
        (b"<html>", None),
    ],
)
def test_chat_usage_is_found_wherever_it_stands_and_counted_once(body, usage):
    assert reply("chat", body).usage == usage


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd"])
def test_usage_is_read_from_a_compressed_stream(encoding):
    body = compress(stream({"usage": FLAT}), encoding)
    assert reply("chat", body, content_encoding=encoding).usage == READ


def test_kimis_header_names_the_tier_of_a_write():
    body = {"usage": KIMI | {"prompt_tokens_details": {"cache_write_tokens": 768}}}
    assert reply("chat", body, msh_usage_cache_write_tokens_1h="768").usage.written_long == 768


def test_messages_usage_adds_up_and_its_last_value_wins_even_if_zero():
    start = {"input_tokens": 48_300, "cache_creation": {"ephemeral_1h_input_tokens": 300}}
    delta = {
        "input_tokens": 0,
        "cache_read_input_tokens": 48_000,
        "cache_creation_input_tokens": 300,
    }
    read = reply(
        "messages",
        stream(
            {"type": "message_start", "message": {"usage": start}},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": delta},
            {
                "type": "message_delta",
                "usage": {"output_tokens": 7, "cache_read_input_tokens": None},
            },
        ),
    )
    assert (read.usage, read.wants_tool) == (Usage(48_300, 48_000, 7, 300, 300), True)


@pytest.mark.parametrize("ending", ["completed", "incomplete"])
def test_responses_usage_includes_its_reads_and_writes(ending):
    details = {"cached_tokens": 60, "cache_write_tokens": 30}
    details["cache_write_tokens_details"] = {"ttl_12h_tokens": 30}
    response = {"status": ending, "error": None, "output": [{"type": "custom_tool_call"}]}
    response["usage"] = {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": details}
    for body in (response, stream({"type": f"response.{ending}", "response": response})):
        read = reply("responses", body)
        assert (read.usage, read.wants_tool, read.failure) == (
            Usage(100, 60, 5, 30, 30),
            True,
            None,
        )


@pytest.mark.parametrize(
    ("dialect", "status", "body", "trouble"),
    [
        ("chat", 429, {"error": {"type": "exceeded_current_quota_error"}}, "quota"),
        ("chat", 429, {"error": {"type": "rate_limit_reached_error"}}, "transient"),
        ("chat", 429, {"error": {"message": "The engine is currently overloaded"}}, "transient"),
        ("chat", 429, {"error": {"message": "You've reached your 5-hour usage limit"}}, "quota"),
        ("chat", 429, {"error": {"code": "1113"}}, "quota"),
        (
            "chat",
            429,
            {
                "error": {
                    "message": "Rate limit reached: 1113 tokens used. Add a payment "
                    "method at /account/billing"
                }
            },
            "transient",
        ),
        ("chat", 401, {"error": {"message": "Incorrect API key. Check /account/billing"}}, "login"),
        ("chat", 403, {"error": {"message": "Access terminated"}}, "refused"),
        ("chat", 400, {"error": {"message": "exceeded model token limit"}}, "bad request"),
        ("chat", 504, b"<html>Gateway Time-out</html>", "transient"),
        (
            "chat",
            200,
            {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}},
            "quota",
        ),
        (
            "messages",
            429,
            {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}},
            "quota",
        ),
        ("chat", 429, {"error": {"message": "The load balancer is busy"}}, "transient"),
        ("messages", 400, {"error": {"message": "Your credit balance is too low"}}, "quota"),
        (
            "messages",
            200,
            stream({"type": "error", "error": {"type": "overloaded_error"}}),
            "transient",
        ),
        ("responses", 429, {"error": {"code": "credit_balance_exhausted"}}, "quota"),
        ("responses", 200, stream({"type": "response.failed", "response": {}}), "transient"),
    ],
)
def test_a_failure_is_told_by_its_words_before_its_status(dialect, status, body, trouble):
    assert reply(dialect, body, status).failure.trouble.value == trouble


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("30", 30),
        ("0.5", 0.5),
        ("Thu, 01 Jan 1970 00:01:00 GMT", 60),
        ("soon", None),
        ("inf", None),
    ],
)
def test_retry_after_is_seconds_or_a_date(value, seconds):
    assert reply("chat", b"", 429, retry_after=value).failure.retry_after_s == seconds


@pytest.mark.parametrize("cut", range(4))
def test_a_byte_order_mark_does_not_hide_the_first_event(cut):
    data, reader = "\ufeffdata: 1\n\n".encode(), EventReader()
    assert reader.feed(data[:cut]) + reader.feed(data[cut:]) == [(b"", b"1")]


def vertex_quota(name):
    return {"message": f"Quota exceeded for aiplatform.googleapis.com/{name} with base model: x."}


@pytest.mark.parametrize(
    ("status", "error", "wait", "trouble"),
    [
        (402, {"metadata": {"reason": "in_flight_budget_exhausted"}}, "", "transient"),
        (402, {"message": "Retry after in-flight requests settle"}, "600", "transient"),
        (402, {"message": "Not enough credits just now"}, "120", "transient"),
        (402, {"message": "Insufficient credits"}, "", "quota"),
        (429, vertex_quota("global_online_prediction_requests_per_base_model"), "", "transient"),
        (429, vertex_quota("online_prediction_concurrent_requests"), "", "transient"),
        (429, vertex_quota("requests_per_day_per_base_model"), "", "quota"),
        (424, {"message": "The model failed to process the request"}, "", "transient"),
        (529, {"type": "overloaded_error"}, "5", "transient"),
    ],
)
def test_a_limit_that_passes_is_not_taken_for_an_empty_balance(status, error, wait, trouble):
    failure = reply("chat", {"error": error}, status, retry_after=wait).failure
    assert failure.trouble.value == trouble
