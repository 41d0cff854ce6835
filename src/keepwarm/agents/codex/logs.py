"""Codex's rollouts: one JSONL file for each thread."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from keepwarm.agents.configuration import agent_folder, table, text
from keepwarm.agents.logs import (
    Ending,
    LoggedCall,
    LogReading,
    Payer,
    PrefixChange,
    Thread,
    Timestamp,
    Tokens,
)
from keepwarm.wire.usage import Conditions


class _CodexUsage(Struct):
    input_tokens: Tokens  # With the cached and written ones.
    output_tokens: Tokens
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0

    def __post_init__(self) -> None:
        if self.cached_input_tokens + self.cache_write_input_tokens > self.input_tokens:
            raise ValueError("more is cached than was sent")


class _CodexTotals(Struct):
    total_token_usage: _CodexUsage
    last_token_usage: _CodexUsage


class _CodexPayload(Struct):
    type: str = ""
    id: Any = None
    forked_from_id: Any = None
    cwd: str | None = None
    role: str | None = None
    source: Any = None
    model_provider: str | None = None
    model: str | None = None
    effort: str | None = None
    response_id: str | None = None
    usage: _CodexUsage | None = None
    info: _CodexTotals | None = None
    rate_limits: Any = None  # Only a ChatGPT plan has a usage window.
    thread_settings: Any = None


class _CodexLine(Struct):
    type: str
    timestamp: Timestamp
    payload: _CodexPayload


_TYPES = {
    *("session_meta", "turn_context", "response_item"),
    *("event_msg", "token_usage_record", "compacted"),
}


@dataclass
class _CodexAnswer:
    start: float
    end: float
    ended_with: Ending = "unknown"


@dataclass
class _CodexThread:
    """Requests are not logged, so a call runs from the last input to its last output."""

    calls: list[LoggedCall] = field(default_factory=list)
    origin: _CodexPayload | None = None
    ancestor: str = ""
    """The thread that its history began in. Only threads that share one hold copies of a call."""
    turn: _CodexPayload = field(default_factory=_CodexPayload)
    last_input: float | None = None
    answer: _CodexAnswer | None = None
    change: PrefixChange | None = None
    has_usage_records: bool = False
    totals: str | None = None
    on_login: bool = False
    conditions: Conditions = field(default_factory=Conditions)

    def add(self, line: _CodexLine) -> None:
        payload, time = line.payload, line.timestamp.timestamp()
        self.on_login |= bool(table(payload.rate_limits).get("primary"))
        match line.type, payload.type:
            case "session_meta", _:
                self.origin = self.origin or payload  # A fork also copies its parent's.
                self.ancestor = str(payload.forked_from_id or payload.id)
            case "turn_context", _:
                self.turn = payload
            case ("compacted", _) | ("event_msg", "thread_rolled_back"):
                self.change = "compaction" if line.type == "compacted" else "rewind"
            case "event_msg", "thread_settings_applied":
                tier = text(payload.thread_settings, "service_tier")
                self.conditions = Conditions.named("", tier)
            case "event_msg", "task_started":
                self.last_input, self.answer = time, None
            case "response_item", _:
                self._add_item(payload, time)
            case "token_usage_record", _ if payload.usage:
                self.has_usage_records = True
                self._add_call(payload.usage, payload.model, payload.response_id, time)
            case "event_msg", "token_count" if payload.info and not self.has_usage_records:
                # Older versions log only these running totals, and repeat them.
                totals = str(payload.info.total_token_usage)
                if totals != self.totals:
                    self._add_call(payload.info.last_token_usage, None, totals, time)
                self.totals = totals

    def _add_item(self, item: _CodexPayload, time: float) -> None:
        asks_for_tool = item.type.endswith("_call") and item.type != "web_search_call"
        if not (asks_for_tool or item.type == "reasoning" or item.role == "assistant"):
            self.last_input = time
            return
        self.answer = self.answer or _CodexAnswer(self.last_input or time, time)
        self.answer.end = time
        if asks_for_tool:
            self.answer.ended_with = "tool_use"
        elif item.role == "assistant" and self.answer.ended_with == "unknown":
            self.answer.ended_with = "end_turn"

    def _add_call(
        self, usage: _CodexUsage, model: str | None, key: str | None, time: float
    ) -> None:
        answer = self.answer or _CodexAnswer(self.last_input or time, time)
        self.calls.append(
            LoggedCall(
                provider=(self.origin and self.origin.model_provider) or "openai",
                model=model or self.turn.model or "",
                start=answer.start,
                duration=answer.end - answer.start,
                prompt_tokens=usage.input_tokens,
                cached_tokens=usage.cached_input_tokens,
                written_tokens=usage.cache_write_input_tokens,
                output_tokens=usage.output_tokens,
                ended_with=answer.ended_with,
                conditions=self.conditions,
                effort=self.turn.effort,
                change=self.change,
                key=key and f"{self.ancestor} {key}",
            )
        )
        self.answer = self.change = None


def files() -> Iterable[Path]:
    for folder in ("sessions", "archived_sessions"):
        for pattern in ("rollout-*.jsonl", "rollout-*.jsonl.zst"):
            yield from (_folder() / folder).rglob(pattern)


def read(path: Path, reading: LogReading) -> Iterator[Thread]:
    thread = _CodexThread()
    for line in reading.records(path, _CodexLine, _TYPES):
        thread.add(line)
    config = _config(reading)
    for call in thread.calls:
        own_url = text(config, "model_providers", call.provider or "", "base_url")
        call.url = text(config, "openai_base_url") if call.provider == "openai" else own_url
        if thread.on_login:
            call.payer = "login"
        elif call.provider == "openai":
            call.payer = _payer(reading)
    source = thread.origin and thread.origin.source
    is_subagent = isinstance(source, dict) and "subagent" in source
    yield "subagent" if is_subagent else "main", thread.turn.cwd, thread.calls


def _folder() -> Path:
    return agent_folder("CODEX_HOME", ".codex")


@cache
def _config(reading: LogReading) -> dict[str, Any]:
    return reading.settings(_folder() / "config.toml")


@cache
def _payer(reading: LogReading) -> Payer:
    """For a rollout that shows no usage window: how Codex is set up now."""
    stored = reading.settings(_folder() / "auth.json")
    if mode := text(stored, "auth_mode").lower():
        return "key" if mode == "apikey" else "login"
    if stored.get("tokens"):
        return "login"
    return "key" if stored.get("OPENAI_API_KEY") or os.environ.get("CODEX_API_KEY") else "unknown"
