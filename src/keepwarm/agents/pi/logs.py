"""Pi's sessions: one JSONL file each, whose entries form a tree."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct, field

from keepwarm.agents.configuration import agent_folder
from keepwarm.agents.logs import Call, Ending, Kind, Milliseconds, Reading, Timestamp, Tokens

ENDINGS: dict[str | None, Ending] = {"toolUse": "tool_use", "stop": "end_turn"}
BREAKS_PREFIX = {"compaction", "context_edit", "thinking_level_change"}


class _Usage(Struct, rename="camel"):
    input: Tokens
    output: Tokens
    cache_read: Tokens = 0
    cache_write: Tokens = 0
    cache_write_1h: Tokens = field(default=0, name="cacheWrite1h")


class _Message(Struct, rename="camel"):
    role: str
    timestamp: Milliseconds  # For an answer, the start of its request.
    provider: str | None = None
    model: str = ""
    usage: _Usage | None = None
    stop_reason: str | None = None


class _Entry(Struct, rename="camel"):
    type: str
    id: str
    timestamp: Timestamp
    parent_id: str | None = None
    kind: str | None = None
    message: _Message | None = None


def files() -> Iterable[Path]:
    chosen = os.environ.get("PI_CODING_AGENT_SESSION_DIR")
    usual = agent_folder("PI_CODING_AGENT_DIR", ".pi/agent") / "sessions"
    return (Path(chosen).expanduser() if chosen else usual).rglob("*.jsonl")


def read(path: Path, reading: Reading) -> Iterator[tuple[Kind, list[Call]]]:
    calls = []
    leaf = None
    new_prefix = kept_warm = False
    for entry in reading.records(path, lambda _: _Entry):
        rewound = entry.parent_id != leaf
        leaf = entry.id
        new_prefix |= rewound or entry.type in BREAKS_PREFIX
        kept_warm |= entry.kind == "cache_warm"
        message = entry.message
        if not (message and message.role == "assistant" and (usage := message.usage)):
            continue
        if not (prompt_tokens := usage.input + usage.cache_read + usage.cache_write):
            continue
        start = message.timestamp / 1000
        calls.append(
            Call(
                provider=message.provider,
                model=message.model,
                start=start,
                duration=entry.timestamp.timestamp() - start,
                prompt_tokens=prompt_tokens,
                cached_tokens=usage.cache_read,
                written_tokens=usage.cache_write,
                output_tokens=usage.output,
                ended_with=ENDINGS.get(message.stop_reason, "unknown"),
                tier="1h" if usage.cache_write_1h else None,
                new_prefix=new_prefix,
                kept_warm=kept_warm,
                on_login=message.provider == "openai-codex",
            )
        )
        new_prefix = kept_warm = False
    yield "main", calls
