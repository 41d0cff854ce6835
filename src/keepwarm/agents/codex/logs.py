"""Codex's rollouts: one JSONL file for each thread."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from keepwarm.agents.configuration import agent_folder
from keepwarm.agents.logs import Call, Ending, Kind, Reading, Timestamp, Tokens


class _Usage(Struct):
    input_tokens: Tokens  # With the cached and written ones.
    output_tokens: Tokens
    cached_input_tokens: Tokens = 0
    cache_write_input_tokens: Tokens = 0

    def __post_init__(self) -> None:
        if self.cached_input_tokens + self.cache_write_input_tokens > self.input_tokens:
            raise ValueError("more is cached than was sent")


class _Totals(Struct):
    total_token_usage: _Usage
    last_token_usage: _Usage


class _Limits(Struct):
    primary: Any = None  # Only a ChatGPT plan has a usage window.


class _Payload(Struct):
    type: str = ""
    role: str | None = None
    source: Any = None
    model_provider: str | None = None
    model: str | None = None
    effort: str | None = None
    response_id: str | None = None
    usage: _Usage | None = None
    info: _Totals | None = None
    rate_limits: _Limits | None = None


class _Line(Struct):
    type: str
    timestamp: Timestamp
    payload: _Payload


TYPES = "session_meta turn_context response_item event_msg token_usage_record compacted"
SHAPES = dict.fromkeys(TYPES.split(), _Line)


@dataclass
class _Answer:
    start: float
    end: float
    ended_with: Ending = "unknown"


@dataclass
class _Thread:
    """Requests are not logged, so a call runs from the last input to its last output."""

    calls: list[Call] = field(default_factory=list)
    origin: _Payload | None = None
    turn: _Payload = field(default_factory=_Payload)
    last_input: float | None = None
    answer: _Answer | None = None
    new_prefix: bool = False
    has_usage_records: bool = False
    totals: str | None = None
    on_login: bool = False

    def add(self, line: _Line) -> None:
        payload, time = line.payload, line.timestamp.timestamp()
        self.on_login |= bool(payload.rate_limits and payload.rate_limits.primary)
        match line.type, payload.type:
            case "session_meta", _:
                self.origin = self.origin or payload  # A fork also copies its parent's.
            case "turn_context", _:
                self.new_prefix |= payload.effort != self.turn.effort
                self.turn = payload
            case ("compacted", _) | ("event_msg", "thread_rolled_back"):
                self.new_prefix = True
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

    def _add_item(self, item: _Payload, time: float) -> None:
        asks_for_tool = item.type.endswith("_call") and item.type != "web_search_call"
        if not (asks_for_tool or item.type == "reasoning" or item.role == "assistant"):
            self.last_input = time
            return
        self.answer = self.answer or _Answer(self.last_input or time, time)
        self.answer.end = time
        if asks_for_tool:
            self.answer.ended_with = "tool_use"
        elif item.role == "assistant" and self.answer.ended_with == "unknown":
            self.answer.ended_with = "end_turn"

    def _add_call(self, usage: _Usage, model: str | None, key: str | None, time: float) -> None:
        answer = self.answer or _Answer(self.last_input or time, time)
        self.calls.append(
            Call(
                provider=self.origin.model_provider if self.origin else None,
                model=model or self.turn.model or "",
                start=answer.start,
                duration=answer.end - answer.start,
                prompt_tokens=usage.input_tokens,
                cached_tokens=usage.cached_input_tokens,
                written_tokens=usage.cache_write_input_tokens,
                output_tokens=usage.output_tokens,
                ended_with=answer.ended_with,
                new_prefix=self.new_prefix,
                key=key,
            )
        )
        self.answer, self.new_prefix = None, False


def files() -> Iterable[Path]:
    home = agent_folder("CODEX_HOME", ".codex")
    for folder in ("sessions", "archived_sessions"):
        yield from (home / folder).rglob("rollout-*.jsonl")


def read(path: Path, reading: Reading) -> Iterator[tuple[Kind, list[Call]]]:
    thread = _Thread()
    for line in reading.records(path, SHAPES.get):
        thread.add(line)
    source = thread.origin and thread.origin.source
    calls = [replace(call, on_login=True) if thread.on_login else call for call in thread.calls]
    yield "subagent" if isinstance(source, dict) and "subagent" in source else "main", calls
