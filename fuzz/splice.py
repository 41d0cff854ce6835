"""A request is read or called unreadable, and its probe differs only where a probe may.

The standard library's JSON reader, which the product does not use here, is the judge.
"""

import json
from contextlib import suppress

from keepwarm.providers.catalog import PROVIDERS, probe_for
from keepwarm.wire.dialect import Recipe
from keepwarm.wire.document import Document, Unreadable
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.request import Request, read_request
from keepwarm.wire.sender import read_sender

LONGEST = 8192
_MAY_CHANGE = {"stream", "stream_options", "store", "background", "prompt_cache_options"}
_RULES = [PROVIDERS[name].rules for name in ("kimi", "anthropic", "openai")]


def seeds() -> list[bytes]:
    marked = [{"type": "text", "text": "é\ud83d", "cache_control": {"ttl": "1h"}}]
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": marked}]
    tools = [{"type": "function", "function": {"name": "bash", "parameters": {"b": 1.0, "a": 2}}}]
    requests = [
        {"stream": True, "messages": history, "tools": tools, "max_tokens": 99, "n": 2},
        {"system": marked, "messages": history, "thinking": {"type": "adaptive"}, "stream": True},
        {"messages": history, "tool_choice": {"type": "any"}, "max_completion_tokens": 9},
        {"input": [{"type": "additional_tools", "tools": tools}, *history], "store": True},
        {"input": "Hi", "prompt_cache_options": {"ttl": "30m"}, "prompt_cache_key": "session_1"},
    ]
    return [
        json.dumps({"model": "m", **request}, indent=indent).encode()
        for request in requests
        for indent in (None, 1)
    ]


def check(body: bytes) -> None:
    try:
        document = Document(body)
    except Unreadable:
        return
    _check_splice(body, document.splice({"max_tokens": 1}, ["stream"]), {"max_tokens", "stream"})
    for dialect in DIALECTS.values():
        try:
            request = read_request(dialect, body)
            read_sender({"user-agent": "claude-cli/1"}, request.document)
        except Unreadable:
            continue
        for rules in _RULES:
            if isinstance(recipe := probe_for(request, rules, 16), Recipe):
                _check_probe(request, recipe)


def _check_probe(request: Request, recipe: Recipe) -> None:
    probe, caps = recipe.apply(request.document), request.dialect.cap_fields
    _check_splice(request.document.body, probe, _MAY_CHANGE | set(caps))
    document = Document(probe)
    assert "stream" not in document
    assert max(document.get(cap) for cap in caps if document.get(cap) is not None) <= 16


def _check_splice(before: bytes, after: bytes, may_change: set[str]) -> None:
    with suppress(RecursionError):  # Too deep for the judge.
        old, new = _members(before), _members(after)
        assert len(dict(old)) == len(old) and len(dict(new)) == len(new), "a field is repeated"
        kept = [[member for member in side if member[0] not in may_change] for side in (old, new)]
        assert kept[0] == kept[1]


def _members(body: bytes) -> list[tuple[str, object]]:
    """In order, and with each number as it was written."""
    text = body.decode(errors="surrogateescape")
    return json.loads(text, object_pairs_hook=list, parse_int=str, parse_float=str)
