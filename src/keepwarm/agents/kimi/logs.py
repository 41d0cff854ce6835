"""The event logs of Kimi Code, and of kimi-cli before it. Both are named `wire.jsonl`."""

from collections import defaultdict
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
    Milliseconds,
    Omission,
    PrefixChange,
    Seconds,
    Thread,
    Tokens,
    ending,
)


def files() -> Iterable[Path]:
    yield from agent_folder("KIMI_CODE_HOME", ".kimi-code").glob("sessions/*/*/agents/*/wire.jsonl")
    yield from _cli_folder().glob("sessions/*/*/wire.jsonl")
    yield from _cli_folder().glob("sessions/*/*/subagents/*/wire.jsonl")


def read(path: Path, reading: LogReading) -> Iterator[Thread]:
    if path.parent.parent.name == "agents":
        folder = path.parents[3].name.removeprefix("wd_").rpartition("_")[0]  # wd_NAME_HASH
        calls = _kimi_code_calls(path, reading)
        yield "main" if path.parent.name == "main" else "subagent", folder, calls
    else:
        yield from _cli_conversations(path, reading)


# Kimi Code: one file for each agent of a session.

_REWRITES: dict[str, PrefixChange] = {
    "context.apply_compaction": "compaction",
    "context.clear": "rewind",
    "context.undo": "rewind",
}
_TYPES = {"llm.request", "usage.record", "context.append_loop_event", *_REWRITES}


class _KimiUsage(Struct, rename="camel"):
    input_other: Tokens
    output: Tokens
    input_cache_read: Tokens = 0
    input_cache_creation: Tokens = 0


class _KimiStep(Struct, rename="camel"):
    type: str
    finish_reason: str | None = None


class _KimiRecord(Struct, rename="camel"):
    type: str
    time: Milliseconds = 0
    model: str = ""
    model_alias: str = ""
    system_prompt_hash: str | None = None
    tools_hash: str | None = None
    thinking_effort: str | None = None
    usage: _KimiUsage | None = None
    event: _KimiStep | None = None


def _kimi_code_calls(path: Path, reading: LogReading) -> list[LoggedCall]:
    calls: list[LoggedCall] = []
    # Older versions log no request, and then the beginning of its step stands for it.
    request = answered = change = None
    step_answered = False
    for record in reading.records(path, _KimiRecord, _TYPES):
        step = record.event.type if record.event else ""
        if record.type == "llm.request" or step == "step.begin":
            request, step_answered = record, False
        elif record.type == "usage.record" and record.usage and record.time:
            request = request if request and request.time else record
            calls.append(_kimi_code_call(request, record, record.usage))
            calls[-1].url = _base_url(_config(reading), request.model_alias or record.model)
            calls[-1].change = change or _opening_change(answered, request)
            answered, request, change, step_answered = request, None, None, True
        elif record.type == "usage.record":
            reading.omit(Omission.DAMAGED)
        elif record.event and step == "step.end" and step_answered:
            calls[-1].ended_with = ending(record.event.finish_reason)
        else:
            change = _REWRITES.get(record.type, change)
    return calls


def _kimi_code_call(request: _KimiRecord, answer: _KimiRecord, usage: _KimiUsage) -> LoggedCall:
    provider, slash, model = (request.model_alias or answer.model).partition("/")
    return LoggedCall(
        provider=provider if slash else None,
        model=request.model if request.model_alias and request.model else model or provider,
        start=request.time / 1000,
        duration=(answer.time - request.time) / 1000,
        prompt_tokens=usage.input_other + usage.input_cache_read + usage.input_cache_creation,
        cached_tokens=usage.input_cache_read,
        written_tokens=usage.input_cache_creation,
        output_tokens=usage.output,
        effort=request.thinking_effort,
    )


@cache
def _config(reading: LogReading) -> dict[str, Any]:
    return reading.settings(agent_folder("KIMI_CODE_HOME", ".kimi-code") / "config.toml")


def _base_url(config: dict[str, Any], alias: str) -> str:
    model = table(config, "models", alias)
    return text(model, "base_url") or text(config, "providers", text(model, "provider"), "base_url")


def _opening_change(before: _KimiRecord | None, request: _KimiRecord) -> PrefixChange | None:
    if before and before.tools_hash != request.tools_hash:
        return "tools"
    return "system" if before and before.system_prompt_hash != request.system_prompt_hash else None


# kimi-cli: one file for a session, which repeats its subagents' events in envelopes.


class _KimiCliUsage(Struct):
    input_other: Tokens
    output: Tokens
    input_cache_read: Tokens = 0
    input_cache_creation: Tokens = 0


class _KimiCliPayload(Struct):
    token_usage: _KimiCliUsage | None = None
    message_id: str | None = None
    event: "_KimiCliEvent | None" = None
    agent_id: str | None = None
    task_tool_call_id: str | None = None


class _KimiCliEvent(Struct):
    type: str
    payload: _KimiCliPayload


class _KimiCliRecord(Struct):
    timestamp: Seconds
    message: _KimiCliEvent


@dataclass
class _KimiCliThread:
    provider: str
    model: str
    calls: list[LoggedCall] = field(default_factory=list)
    began: float | None = None
    ended_with: Ending = "end_turn"
    change: PrefixChange | None = None

    def add(self, event: _KimiCliEvent, time: float, subagent: str) -> None:
        """A subagent's calls stand in two files, with different times."""
        match event.type:
            case "StepBegin":
                self.began, self.ended_with = time, "end_turn"
            case "ToolCall":
                self.ended_with = "tool_use"
            case "CompactionEnd":
                self.began, self.change = time, "compaction"
            case "StatusUpdate" if usage := event.payload.token_usage:
                cached, written = usage.input_cache_read, usage.input_cache_creation
                reply = event.payload.message_id
                call = LoggedCall(
                    provider=self.provider,
                    model=self.model,
                    start=self.began or time,
                    duration=time - (self.began or time),
                    prompt_tokens=usage.input_other + cached + written,
                    cached_tokens=cached,
                    written_tokens=written,
                    output_tokens=usage.output,
                    ended_with=self.ended_with,
                    payer="unknown",  # Even the model is only a guess.
                    change=self.change,
                    key=f"{subagent} {reply}" if subagent and reply else None,
                )
                self.calls.append(call)
                self.began = self.change = None


def _cli_conversations(path: Path, reading: LogReading) -> Iterator[Thread]:
    provider, model = _cli_model(reading)
    threads: defaultdict[str, _KimiCliThread] = defaultdict(lambda: _KimiCliThread(provider, model))
    own = path.parent.name if path.parent.parent.name == "subagents" else ""
    for record in reading.records(path, _KimiCliRecord, types=()):
        event, subagent = record.message, own
        while event.type == "SubagentEvent" and (inner := event.payload.event):
            subagent = event.payload.agent_id or event.payload.task_tool_call_id or "unnamed"
            event = inner
        threads[subagent].add(event, record.timestamp, subagent)
    for subagent, thread in threads.items():
        yield "subagent" if subagent else "main", None, thread.calls


def _cli_folder() -> Path:
    return agent_folder("KIMI_SHARE_DIR", ".kimi")


@cache
def _cli_model(reading: LogReading) -> tuple[str, str]:
    """Its logs name no model, so they are taken to be of its default one."""
    config = reading.settings(_cli_folder() / "config.toml")
    chosen = table(config, "models", text(config, "default_model"))
    if model := text(chosen, "model"):
        return text(chosen, "provider").removeprefix("managed:"), model
    return "kimi-code", "kimi-for-coding"
