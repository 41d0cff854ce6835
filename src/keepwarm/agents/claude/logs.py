"""Claude Code's transcripts: JSONL, with one line for each block of an answer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from keepwarm.agents.configuration import agent_folder
from keepwarm.agents.logs import Call, Ending, Kind, Reading, Timestamp, Tokens

ENDINGS: dict[str | None, Ending] = {"tool_use": "tool_use", "end_turn": "end_turn"}


class _Writes(Struct):
    ephemeral_5m_input_tokens: Tokens = 0
    ephemeral_1h_input_tokens: Tokens = 0


class _Usage(Struct):
    input_tokens: Tokens
    output_tokens: Tokens
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _Writes | None = None


class _Message(Struct):
    id: str
    model: str
    usage: _Usage
    stop_reason: str | None = None


class _Line(Struct, rename="camel", kw_only=True):
    timestamp: Timestamp
    is_sidechain: bool = False
    agent_id: str | None = None


class _Input(_Line):
    pass


class _Request(_Line):
    id: str


class _Notice(_Line):
    subtype: str = ""


class _Block(_Line):
    message: _Message
    request_ref: str | None = None
    prompt_cache_requested: str | None = None


SHAPES: dict[str, type[_Line]] = {
    "user": _Input,
    "api-request": _Request,
    "system": _Notice,
    "assistant": _Block,
}


@dataclass
class _Thread:
    """The lines of the main agent, or of one subagent."""

    calls: dict[str, Call] = field(default_factory=dict)
    last_input: float | None = None
    compacted: bool = False

    def add(self, block: _Block, requested: float | None) -> None:
        message, usage, end = block.message, block.message.usage, block.timestamp.timestamp()
        cached = usage.cache_read_input_tokens or 0
        written = usage.cache_creation_input_tokens or 0
        if not (prompt_tokens := usage.input_tokens + cached + written):
            return
        if earlier := self.calls.get(message.id):
            start, new_prefix = earlier.start, earlier.new_prefix
        else:
            # Not every version logs its requests. One follows its input at once.
            start, new_prefix = requested or self.last_input or end, self.compacted
            self.last_input, self.compacted = None, False
        tier = _tier(block)
        self.calls[message.id] = Call(
            provider=None,
            model=message.model,
            start=start,
            duration=end - start,
            prompt_tokens=prompt_tokens,
            cached_tokens=cached,
            written_tokens=written,
            output_tokens=usage.output_tokens,
            ended_with=ENDINGS.get(message.stop_reason, "unknown"),
            tier=tier,
            new_prefix=new_prefix,
            # A plan's main conversations get the long tier; those of a key only if the user asks.
            on_login=tier == "1h" and message.model.startswith("claude"),
            key=message.id,
        )


def files() -> Iterable[Path]:
    return agent_folder("CLAUDE_CONFIG_DIR", ".claude").glob("projects/**/*.jsonl")


def read(path: Path, reading: Reading) -> Iterator[tuple[Kind, list[Call]]]:
    threads: defaultdict[tuple[bool, str | None], _Thread] = defaultdict(_Thread)
    requested: dict[str | None, float] = {}
    for line in reading.records(path, SHAPES.get):
        thread = threads[line.is_sidechain, line.agent_id]
        match line:
            case _Input():
                thread.last_input = line.timestamp.timestamp()
            case _Request():
                requested[line.id] = line.timestamp.timestamp()
            case _Notice(subtype="compact_boundary" | "microcompact_boundary"):
                thread.compacted = True
            case _Block():
                thread.add(line, requested.get(line.request_ref))
    for (is_sidechain, _), thread in threads.items():
        yield "subagent" if is_sidechain else "main", list(thread.calls.values())


def _tier(block: _Block) -> Literal["5m", "1h"] | None:
    writes = block.message.usage.cache_creation or _Writes()
    if writes.ephemeral_1h_input_tokens or block.prompt_cache_requested == "1h":
        return "1h"
    if writes.ephemeral_5m_input_tokens or block.prompt_cache_requested == "5m":
        return "5m"
    return None
