"""Large bodies are read as small ones are, up to the limits."""

import json

import pytest

from keepwarm.wire.document import LARGEST_DOCUMENT, Unreadable
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.request import read_request

MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
ROWS = [{"id": 1, "tags": ["a", "b"]}] * 10_000


def outline_of(*contents, **fields):
    messages = [{"role": "user", "content": content} for content in contents]
    body = json.dumps({"model": "m", "messages": messages, **fields}).encode()
    return read_request(DIALECTS["messages"], body).outline


def tool_use(marker, rows=ROWS):
    return [{"type": "tool_use", "id": "1", "input": {"rows": rows}, **marker}]


def tool_result(marker, text="a," * 60_000):
    return [{"type": "tool_result", "content": [{"type": "text", "text": text, **marker}]}]


def text(marker, text="word" * 1_100_000):
    return [{"type": "text", "text": text, **marker}] if marker else text


@pytest.mark.parametrize(
    ("content", "edited"),
    [(tool_use, [*ROWS, 1]), (tool_result, "b," * 60_000), (text, "w" * 2**23)],
    ids=["input", "result", "text"],
)
def test_a_bulky_message_keeps_its_marker_its_size_and_its_identity(content, edited):
    first, later = outline_of(content(MARKER)), outline_of(content({}), "Go on.")
    assert first.prefixes.markers == {len(first.prefixes.keys): "1h"}
    assert first.prefixes.size == pytest.approx(
        len(json.dumps(content({}), separators=",:")), rel=0.01
    )
    assert later.change_from(first) is None
    assert outline_of(content({}, edited)).change_from(first).where == "message 1 changed"


def test_a_session_with_more_images_than_anthropic_accepts_is_read_and_they_count_as_images():
    source = {"type": "base64", "media_type": "image/png", "data": "A" * 5_000_000}
    outline = outline_of(*[[{"type": "image", "source": source}]] * 8)
    assert outline.messages == 8 and outline.prefixes.estimated_tokens < 8 * 2000


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"messages": [{}] * 300_000}, "more than 100,000 messages"),
        ({"messages": [{"role": "user", "content": [0] * 20_000}] * 11}, "200,000 content blocks"),
        ({"tools": [{}] * 20_001}, "more than 20,000 tools"),
        ({"metadata": [0] * 2_000_001}, "more than 2,000,000 values"),
        ({"metadata": "x" * LARGEST_DOCUMENT}, "more than 64 MB"),
    ],
    ids=["messages", "blocks", "tools", "values", "size"],
)
def test_past_a_limit_a_request_is_not_read(fields, why):
    with pytest.raises(Unreadable, match=why):
        outline_of("Hello.", **fields)
