"""Pi's sessions: one JSONL file each. Their entries form a tree, or in version 1 a plain list."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from keepwarm.agents.configuration import agent_folder, text
from keepwarm.agents.logs import (
    LoggedCall,
    LogReading,
    Milliseconds,
    Omission,
    Payer,
    PrefixChange,
    Thread,
    Timestamp,
    Tokens,
    ending,
)

_CHANGES: dict[str, PrefixChange] = {"compaction": "compaction", "context_edit": "history"}
_LOGIN_ONLY = {"openai-codex", "github-copilot"}
_LOGIN_OR_KEY = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}


class _PiUsage(Struct, rename="camel"):
    input: Tokens
    output: Tokens
    cache_read: Tokens = 0
    cache_write: Tokens = 0
    cache_write_1h: Tokens = field(default=0, name="cacheWrite1h")


class _PiMessage(Struct, rename="camel"):
    role: str
    timestamp: Milliseconds | None = None  # For an answer, the start of its request.
    provider: str | None = None
    model: str = ""
    usage: _PiUsage | None = None
    stop_reason: str | None = None


class _PiEntry(Struct, rename="camel"):
    type: str
    timestamp: Timestamp
    cwd: str | None = None
    id: str | None = None
    parent_id: str | None = None
    kind: str | None = None
    thinking_level: str | None = None
    message: _PiMessage | None = None


def files() -> Iterable[Path]:
    chosen = os.environ.get("PI_CODING_AGENT_SESSION_DIR")
    return (Path(chosen).expanduser() if chosen else _folder() / "sessions").rglob("*.jsonl")


def read(path: Path, reading: LogReading) -> Iterator[Thread]:
    calls = []
    before = change = effort = folder = None
    kept_warm = False
    for entry in reading.records(path, _PiEntry):
        if before and entry.parent_id != before.id:
            change = "rewind"
        if entry.type == "compaction":
            reading.omit(Omission.COMPACTION)
        change = _CHANGES.get(entry.type, change)
        effort, folder = entry.thinking_level or effort, folder or entry.cwd
        kept_warm |= entry.kind == "cache_warm"
        message = entry.message
        if message and message.role == "assistant" and message.usage:
            call = _call(message, message.usage, before or entry, entry, reading)
            call.change, call.effort, call.kept_warm = change, effort, kept_warm
            calls.append(call)
            change, kept_warm = None, kept_warm and not call.prompt_tokens
        before = entry
    yield "main", folder, calls


def _folder() -> Path:
    return agent_folder("PI_CODING_AGENT_DIR", ".pi/agent")


def _call(
    message: _PiMessage, usage: _PiUsage, before: _PiEntry, entry: _PiEntry, reading: LogReading
) -> LoggedCall:
    start = message.timestamp / 1000 if message.timestamp else before.timestamp.timestamp()
    written, written_long = usage.cache_write, min(usage.cache_write_1h, usage.cache_write)
    return LoggedCall(
        provider=message.provider,
        model=message.model,
        start=start,
        duration=entry.timestamp.timestamp() - start,
        prompt_tokens=usage.input + usage.cache_read + written,
        cached_tokens=usage.cache_read,
        written_tokens=written,
        written_long_tokens=written_long,
        output_tokens=usage.output,
        ended_with=ending(message.stop_reason),
        payer=_payers(reading).get(message.provider or "", "key"),
        url=text(_models(reading), "providers", message.provider or "", "baseUrl"),
        tier="5m" if written > written_long else "1h" if written else None,
    )


@cache
def _models(reading: LogReading) -> dict[str, Any]:
    return reading.settings(_folder() / "models.json")


@cache
def _payers(reading: LogReading) -> dict[str, Payer]:
    """By provider, as Pi is set up now. Those that are not named take only a key."""
    payers: dict[str, Payer] = dict.fromkeys(_LOGIN_ONLY, "login")
    for provider, variable in _LOGIN_OR_KEY.items():
        payers[provider] = "key" if os.environ.get(variable) else "unknown"
    stored = reading.settings(_folder() / "auth.json")
    for provider in stored:
        payers[provider] = "login" if text(stored, provider, "type") == "oauth" else "key"
    return payers
