"""Any reply is read without an exception, and its counts are possible or unknown.

An input is a dialect's name, a status, an encoding and `Retry-After` on one line, then the body.
"""

import json
from contextlib import suppress

from keepwarm.errors import KeepwarmError
from keepwarm.simulator import SimulatedProvider
from keepwarm.wire.compression import compress
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.reply import read_reply
from keepwarm.wire.saved import read_saved_usage
from keepwarm.wire.usage import Usage

LONGEST = 8192
_OTHER_SHAPES = (
    {"timings": {"cache_n": 9, "prompt_n": 1, "predicted_n": 2}},
    {"usageMetadata": {"promptTokenCount": 9, "cachedContentTokenCount": 1}},
    {"base_resp": {"status_code": 1008, "status_msg": "insufficient balance"}},
    {"error": {"message": "quota exceeded", "type": "t", "code": "1113", "details": [1]}},
    {"type": "response.failed", "response": {"status": "failed", "error": {"code": 1}}},
)


def seeds() -> list[bytes]:
    inputs = []
    for name, dialect in DIALECTS.items():
        history = [{"role": "user", "content": "word" * 2000}]
        request = {"model": "kimi-k3", dialect.history_field: history, dialect.cap_fields[0]: 16}
        provider = SimulatedProvider()
        for fields in ({}, {"stream": True, "stream_options": {"include_usage": True}}):
            body = provider.post(dialect.endpoint, request | fields, now=0).body
            inputs.append(f"{name} 200 identity 30\n".encode() + body)
        for shape in _OTHER_SHAPES:
            head = f"{name} 429 identity Fri, 25 Dec 2026 18:00:00 +0100\n"
            inputs.append((head + json.dumps(shape)).encode())
    for encoding in ("gzip", "deflate", "br", "zstd"):
        body = compress(b'{"usage":{"prompt_tokens":9}}', encoding)
        inputs.append(f"chat 200 {encoding} 1.5\n".encode() + body)
    return inputs


def check(data: bytes) -> None:
    head, _, body = data.partition(b"\n")
    try:
        name, status, encoding, wait = head.decode(errors="surrogateescape").split(" ", 3)
        dialect, code = DIALECTS[name], int(status[:3])
    except (KeyError, ValueError):
        return
    headers = {"content-encoding": encoding, "retry-after": wait}
    reply = read_reply(dialect, code, headers | {"msh-usage-cache-write-tokens-1h": wait}, body, 0)
    if reply.usage:
        _check_counts(reply.usage)
    assert reply.failure or 200 <= code < 300
    if reply.failure:
        assert reply.failure.message.isprintable()
        assert 0 <= (reply.failure.retry_after_s or 0) < float("inf")
    with suppress(KeepwarmError):
        _check_counts(read_saved_usage(body).usage)


def _check_counts(usage: Usage) -> None:
    parts = (usage.uncached, usage.cached or 0, usage.written - usage.written_long, usage.output)
    assert all(type(part) is int and 0 <= part < 2**32 for part in (*parts, usage.written_long))
