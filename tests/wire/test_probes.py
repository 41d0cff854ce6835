import json

import pytest

from keepwarm.providers.catalog import identify, probe_for
from keepwarm.wire.dialect import NoProbe
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.request import read_request

HELLO = [{"role": "user", "content": "Hello"}]
MARKED = {"cache_control": {"type": "ephemeral"}}
SEARCH = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
FORCED = {"tool_choice": {"type": "any"}}
EXPLICIT = {"prompt_cache_options": {"mode": "explicit"}}
PLAIN = {"max_output_tokens": 16, "store": False}
GONE = None


def broken_at(ttl, field="messages"):
    """A history whose first message has one of OpenAI's breakpoints."""
    marker = {"mode": "explicit", "ttl": ttl} if ttl else {"mode": "explicit"}
    block = {"type": "text", "text": "Rules", "prompt_cache_breakpoint": marker}
    return {field: [{"role": "user", "content": [block]}, *HELLO]}


def changes(dialect, model, seller="", **fields):
    """How the probe differs from the request, or why there is none."""
    body = {"model": model, DIALECTS[dialect].history_field: HELLO, **fields}
    request = read_request(DIALECTS[dialect], json.dumps(body).encode())
    recipe = probe_for(request, identify(provider_id=seller, model=model).rules_for(model), 16)
    if isinstance(recipe, NoProbe):
        return recipe.why
    probe = json.loads(recipe.apply(request.document))
    return {name: probe.get(name) for name in body | probe if probe.get(name) != body.get(name)}


@pytest.mark.parametrize(
    ("dialect", "model", "fields", "expected"),
    [
        (
            "chat",
            "k3",
            {
                "max_tokens": 9999,
                "stream": True,
                "stream_options": {},
                "store": True,
                "thinking": {"type": "enabled"},
                "prompt_cache_retention": "24h",
            },
            {"max_tokens": 16, "stream": GONE, "stream_options": GONE, "store": GONE},
        ),
        ("chat", "k3", {"max_completion_tokens": 9999}, {"max_completion_tokens": 16}),
        ("chat", "k3", {}, {"max_completion_tokens": 16}),
        ("chat", "k3", {"max_tokens": 4}, {}),
        ("chat", "local", {}, {"max_tokens": 16}),
        ("chat", "gpt-5.5", {}, {"max_completion_tokens": 16, "store": False}),
        (
            "chat",
            "qwen3.8-max",
            {"max_tokens": 99},
            {"max_tokens": 16, "max_completion_tokens": 16},
        ),
        ("chat", "qwen3.8-max", {"enable_thinking": False}, {"max_tokens": 16}),
        ("chat", "qwen4-max", {}, {"max_tokens": 16}),
        ("chat", "grok-4.20-non-reasoning", {}, {"max_tokens": 16}),
        ("chat", "grok-4", {"reasoning_effort": "none"}, {"max_tokens": 16}),
        ("chat", "local", {"service_tier": "priority"}, {"max_tokens": 16}),
        ("messages", "kimi-k3", {"max_tokens": 9999}, {"max_tokens": 1}),
        ("messages", "k3", {"max_tokens": 9999}, {"max_tokens": 16}),
        (
            "messages",
            "claude-opus-5",
            MARKED | {"thinking": {"type": "adaptive"}},
            {"max_tokens": 0},
        ),
        ("messages", "claude-opus-5", MARKED | SEARCH, {"max_tokens": 0}),
        ("messages", "claude-opus-5", MARKED | FORCED, {"max_tokens": 1}),
        ("messages", "claude-opus-5", MARKED | {"seller": "vertex"}, {"max_tokens": 1}),
        ("messages", "claude-opus-5", MARKED | SEARCH | {"seller": "vertex"}, {"max_tokens": 0}),
        (
            "messages",
            "anthropic/claude-opus-5",
            MARKED | {"seller": "openrouter"},
            {"max_tokens": 16},
        ),
        ("chat", "openai/gpt-6.2-sol", {"seller": "openrouter"}, {"max_tokens": 16}),
        (
            "chat",
            "~anthropic/claude-opus-latest",
            {"seller": "openrouter", **broken_at("")},
            {"max_tokens": 16},
        ),
        ("responses", "gpt-6.2-sol", {}, PLAIN),
        ("responses", "openai.gpt-6.2-sol", {"seller": "bedrock"}, PLAIN),
        ("responses", "gpt-6.2-sol", broken_at("12h", "input"), PLAIN),
        (
            "responses",
            "gpt-5.5",
            {"background": True, "max_output_tokens": 9999},
            {"max_output_tokens": 16, "store": False, "background": GONE},
        ),
        (
            "responses",
            "gpt-6.2-sol",
            {"prompt_cache_options": {"ttl": "30m"}, "tools": [{"type": "web_search"}]},
            {
                "max_output_tokens": 16,
                "store": False,
                "prompt_cache_options": {"ttl": "30m", "prewarm": True},
            },
        ),
    ],
)
def test_a_probe_changes_only_the_cap_and_the_transport(dialect, model, fields, expected):
    assert changes(dialect, model, **fields) == expected


@pytest.mark.parametrize(
    ("dialect", "model", "fields", "why"),
    [
        ("messages", "claude-opus-5", {}, "no cache_control"),
        ("messages", "claude-opus-5", MARKED | {"thread": {"type": "continue"}}, "thread"),
        ("messages", "claude-opus-5", MARKED | FORCED | SEARCH, "server tool"),
        ("messages", "k3", {"thinking": {"type": "enabled", "budget_tokens": 2048}}, "budget"),
        ("responses", "gpt-6.2-sol", {"service_tier": "ultrafast"}, "price is unknown"),
        ("messages", "claude-opus-5", MARKED | {"speed": "warp"}, "price is unknown"),
        ("chat", "grok-4", {"max_completion_tokens": 99}, "reasoning"),
        ("responses", "grok-4", {}, "reasoning"),
        ("messages", "qwen3.8-max", {"max_tokens": 99}, "reasoning"),
        ("chat", "gpt-5.5", {"web_search_options": {}}, "server tool"),
        ("responses", "gpt-5.5", {"tools": [{"type": "web_search"}]}, "server tool"),
        ("responses", "gpt-6.2-sol", EXPLICIT | broken_at("12h", "input"), "does not renew"),
        ("messages", "claude-opus-5", {"cache_control": {"evict_on_complete": True}}, "dropped"),
        ("responses", "gpt-6.2-sol", {"conversation": "conv_1"}, "stores"),
        ("responses", "gpt-6.2-sol", {"prompt_cache_options": {"ttl": "12h"}}, "does not renew"),
        ("responses", "gpt-6.2-sol", {"prompt_cache_options": {"mode": "explicit"}}, "breakpoint"),
    ],
)
def test_where_no_probe_is_safe_there_is_none(dialect, model, fields, why):
    assert why in changes(dialect, model, **fields)


@pytest.mark.parametrize("option", [b'"max_tokens":1e999', b'"n":"\xff"'])
def test_an_option_that_cannot_be_decoded_means_no_probe(option):
    request = read_request(DIALECTS["chat"], b'{"messages":[{}],%s}' % option)
    assert "options" in probe_for(request, identify().rules, maxoutput=16).why
