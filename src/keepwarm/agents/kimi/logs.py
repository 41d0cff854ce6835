"""Kimi Code's event logs: one JSONL file for each agent of a session."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from msgspec import Struct

from keepwarm.agents.configuration import agent_folder
from keepwarm.agents.logs import Call, Ending, Kind, Milliseconds, Reading, Tokens

ENDINGS: dict[str | None, Ending] = {"tool_use": "tool_use", "end_turn": "end_turn"}


class _Request(Struct, rename="camel"):
    time: Milliseconds
    model: str
    model_alias: str = ""
    system_prompt_hash: str | None = None
    tools_hash: str | None = None
    thinking_effort: str | None = None

    @property
    def opening(self) -> tuple[str | None, ...]:
        return self.system_prompt_hash, self.tools_hash, self.thinking_effort


class _Usage(Struct, rename="camel"):
    input_other: Tokens
    output: Tokens
    input_cache_read: Tokens = 0
    input_cache_creation: Tokens = 0


class _Answer(Struct):
    time: Milliseconds
    usage: _Usage


class _Step(Struct, rename="camel"):
    type: str
    finish_reason: str | None = None


class _LoopEvent(Struct):
    event: _Step


class _Rewrite(Struct):
    pass


SHAPES: dict[str, type[Struct]] = {
    "llm.request": _Request,
    "usage.record": _Answer,
    "context.append_loop_event": _LoopEvent,
    "context.apply_compaction": _Rewrite,
    "context.clear": _Rewrite,
    "context.undo": _Rewrite,
}


def files() -> Iterable[Path]:
    return agent_folder("KIMI_CODE_HOME", ".kimi-code").glob("sessions/*/*/agents/*/wire.jsonl")


def read(path: Path, reading: Reading) -> Iterator[tuple[Kind, list[Call]]]:
    calls: list[Call] = []
    request: _Request | None = None
    opening = None
    step_answered = False
    for record in reading.records(path, SHAPES.get):
        match record:
            case _Request():
                request, step_answered = record, False
            case _Answer() if request:
                calls.append(_call(request, record, new_prefix=request.opening != opening))
                opening, request, step_answered = request.opening, None, True
            case _LoopEvent(event=_Step(type="step.end") as step) if step_answered:
                ending = ENDINGS.get(step.finish_reason, "unknown")
                calls[-1] = replace(calls[-1], ended_with=ending)
            case _Rewrite():
                opening = None
    yield "main" if path.parent.name == "main" else "subagent", calls


def _call(request: _Request, answer: _Answer, *, new_prefix: bool) -> Call:
    usage = answer.usage
    return Call(
        provider=request.model_alias.rpartition("/")[0].partition("/")[0] or None,
        model=request.model,
        start=request.time / 1000,
        duration=(answer.time - request.time) / 1000,
        prompt_tokens=usage.input_other + usage.input_cache_read + usage.input_cache_creation,
        cached_tokens=usage.input_cache_read,
        written_tokens=usage.input_cache_creation,
        output_tokens=usage.output,
        ended_with="unknown",  # The step's end follows, after its tools have run.
        new_prefix=new_prefix,
    )
