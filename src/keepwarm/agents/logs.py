"""Timings and token counts from the logs that agents keep. Nothing here writes, or keeps text.

An agent's folder has a `logs` module that is a `Reader`. To read everything:

    reading = Reading()
    for log in find_logs():
        for conversation in reading.conversations(log):
            ...
"""

import importlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, Protocol, TypeVar, cast

import msgspec

MAX_LINE_BYTES = 128 << 20

# What readers declare their records with. A value out of range marks the line as damaged.
Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=10**13)]
Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]

Ending = Literal["tool_use", "end_turn", "unknown"]
Kind = Literal["main", "subagent"]
Shape = TypeVar("Shape")


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One answered request."""

    provider: str | None
    """The agent's own name for the provider, if it logs one."""
    model: str
    start: float
    """Seconds since the epoch."""
    duration: float
    prompt_tokens: int
    """The whole prompt, with its cached and written parts."""
    cached_tokens: int
    written_tokens: int
    output_tokens: int
    """With reasoning."""
    ended_with: Ending
    tier: Literal["5m", "1h"] | None = None
    new_prefix: bool = False
    """It did not extend the call before: it came first, or after a compaction, a rewind, or a
    change of model or effort. A miss here says nothing about the cache's lifetime."""
    kept_warm: bool = False
    """A keepalive ran since the call before, so a hit here says nothing about it either."""
    on_login: bool = False
    """By the signs in the log, it ran on a Claude or ChatGPT plan and not on an API key."""
    key: str | None = None
    """What names it, where a copy may be given another time."""

    @property
    def identity(self) -> Hashable:
        """The same for each copy of a call. A fork copies its parent's history."""
        return self.key or self.start, self.prompt_tokens, self.output_tokens


@dataclass(frozen=True, slots=True)
class Conversation:
    agent: str
    kind: Kind
    calls: tuple[Call, ...]
    """At least one, in time order."""


@dataclass(frozen=True, slots=True)
class Log:
    agent: str
    path: Path


class Reader(Protocol):
    def files(self) -> Iterable[Path]:
        """The agent's logs, wherever this user's environment puts them."""

    def read(self, path: Path, reading: "Reading") -> Iterator[tuple[Kind, list[Call]]]:
        """The calls of each conversation in one log."""


def agents_with_logs() -> list[str]:
    return sorted(module.parent.name for module in Path(__file__).parent.glob("*/logs.py"))


def find_logs(agents: Iterable[str] | None = None) -> list[Log]:
    names = agents_with_logs() if agents is None else agents
    return [Log(name, path) for name in names for path in sorted(_reader(name).files())]


def _reader(agent: str) -> Reader:
    return cast(Reader, importlib.import_module(f"{__package__}.{agent}.logs"))


class _Tagged(msgspec.Struct):
    type: str | None = None
    role: str | None = None


def _decode(text: bytes, shape_of: Callable[[str], type[Shape] | None]) -> Shape | None:
    """Nearly all of a log is text, which a typed decoder passes over without building it."""
    tagged = msgspec.json.decode(text, type=_Tagged)
    if (tag := tagged.type or tagged.role) is None:
        raise ValueError("the record does not say what it is")
    shape = shape_of(tag)
    return msgspec.json.decode(text, type=shape) if shape else None


@dataclass
class Reading:
    """One pass over some logs, and what it had to leave out."""

    skipped: int = 0
    """Lines or rows that were damaged, or in no shape that their agent is known to write."""
    duplicates: int = 0
    unreadable: dict[Path, str] = field(default_factory=dict)
    """Files that could not be read to the end, and why."""
    _seen: set[Hashable] = field(default_factory=set, repr=False)

    def conversations(self, log: Log) -> Iterator[Conversation]:
        try:
            for kind, calls in _reader(log.agent).read(log.path, self):
                if chain := tuple(self._chain(log.agent, calls)):
                    yield Conversation(log.agent, kind, chain)
        except OSError as error:
            self.unreadable[log.path] = error.strerror or str(error)

    def records(self, path: Path, shape_of: Callable[[str], type[Shape] | None]) -> Iterator[Shape]:
        """The lines of a JSONL file, each in the shape for its `type`. None passes a type over."""
        with path.open("rb") as file:
            for line in self._lines(file):
                if (record := self.decode(line, shape_of)) is not None:
                    yield record

    def decode(self, text: bytes, shape_of: Callable[[str], type[Shape] | None]) -> Shape | None:
        try:
            try:
                return _decode(text, shape_of)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                # msgspec refuses the lone surrogates that JavaScript agents write.
                plain = json.dumps(json.loads(text), ensure_ascii=False)
                return _decode(plain.encode(errors="replace"), shape_of)
        except (ValueError, RecursionError, msgspec.DecodeError):
            self.skipped += 1
            return None

    def _lines(self, file: BinaryIO) -> Iterator[bytes]:
        too_long = False
        while piece := file.readline(MAX_LINE_BYTES):
            cut = len(piece) == MAX_LINE_BYTES and not piece.endswith(b"\n")
            if cut and not too_long:
                self.skipped += 1
            elif not too_long and not piece.isspace():
                yield piece
            too_long = cut

    def _chain(self, agent: str, calls: list[Call]) -> Iterator[Call]:
        previous = None
        for call in sorted(calls, key=lambda call: call.start):
            if not call.prompt_tokens:  # It failed or was cancelled.
                continue
            if (agent, call.identity) in self._seen:
                self.duplicates += 1
                continue
            self._seen.add((agent, call.identity))
            model = call.provider, call.model
            new_prefix = call.new_prefix or model != previous
            yield replace(call, new_prefix=new_prefix, duration=max(call.duration, 0))
            previous = model
