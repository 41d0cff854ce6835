"""Timings and token counts from the logs that agents keep. Nothing here writes, or keeps text.

An agent's folder has a `logs` module that is a `LogReader`. To read everything:

    reading = LogReading()
    for log in find_logs():
        for conversation in reading.conversations(log):
            ...
"""

import importlib
import json
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import Enum
from functools import cache, partial
from operator import attrgetter
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, BinaryIO, Literal, NamedTuple, Protocol, TypeVar, cast

import msgspec

from keepwarm.agents.configuration import read_settings
from keepwarm.errors import KeepwarmError
from keepwarm.wire.usage import Conditions, Usage

MAX_LINE_BYTES = 128 << 20
_BUFFER_BYTES = 1 << 18

# What readers declare their records with. A value out of range marks the line as damaged.
Tokens = Annotated[int, msgspec.Meta(ge=0, le=10**9)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**10)]
Milliseconds = Annotated[float, msgspec.Meta(ge=0, le=10**13)]
Timestamp = Annotated[datetime, msgspec.Meta(tz=True)]

Ending = Literal["tool_use", "end_turn", "unknown"]
Kind = Literal["main", "subagent"]
Payer = Literal["key", "login", "unknown"]
PrefixChange = Literal[
    "start", "compaction", "rewind", "model", "effort", "agent", "tools", "system", "history"
]
Shape = TypeVar("Shape")


class LoggedCall(msgspec.Struct, kw_only=True, gc=False):
    """One request."""

    provider: str | None
    """The agent's own name for the provider, if it logs one."""
    model: str
    start: float
    """Seconds since the epoch."""
    duration: float
    prompt_tokens: int
    """The whole prompt, with its cached and written parts. Zero if no answer came."""
    cached_tokens: int
    written_tokens: int
    output_tokens: int
    """With reasoning."""
    ended_with: Ending = "unknown"
    payer: Payer = "key"
    url: str = ""
    """No log names its host, so this is the base URL that the agent's settings give it now."""
    conditions: Conditions = Conditions()
    """Its speed, service tier and region."""
    passes: tuple[Usage, ...] = ()
    """Where it took several model calls, each of them."""
    written_long_tokens: int = 0
    """The part of `written_tokens` that went to the 1-hour tier."""
    tier: Literal["5m", "1h"] | None = None
    """That of the prompt's end, which expires first."""
    effort: str | None = None
    change: PrefixChange | None = None
    """Why it may not have extended the call before. A miss here says nothing of the lifetime."""
    kept_warm: bool = False
    """The agent's own keepalive ran since the call before, so a hit says nothing of it either."""
    key: str | None = None
    """What names it, where a copy may be given another time. A fork copies its parent's history.

    A reply's id alone will not do, since some relays give every reply the same one.
    """


Thread = tuple[Kind, str | None, list[LoggedCall]]
"""A conversation as its log has it: its kind, its folder and its calls."""


class LoggedConversation(NamedTuple):
    agent: str
    kind: Kind
    calls: list[LoggedCall]
    """At least one, in time order."""
    project: str
    """The last part of the folder that it began in, if the log names one."""


class AgentLog(NamedTuple):
    agent: str
    path: Path


class LogReader(Protocol):
    def files(self) -> Iterable[Path]:
        """The agent's logs, wherever this user's environment puts them."""

    def read(self, path: Path, reading: "LogReading") -> Iterator[Thread]:
        """Each conversation in one log."""


def ending(word: str | None) -> Ending:
    """Returns how an answer ended, from any agent's word for that."""
    if word in ("tool_use", "toolUse", "tool-calls"):
        return "tool_use"
    return "end_turn" if word in ("end_turn", "stop") else "unknown"


def agents_with_logs() -> list[str]:
    return sorted(module.parent.name for module in Path(__file__).parent.glob("*/logs.py"))


def find_logs(agents: Iterable[str] | None = None) -> list[AgentLog]:
    names = agents_with_logs() if agents is None else agents
    return [AgentLog(name, path) for name in names for path in sorted(_reader(name).files())]


def _reader(agent: str) -> LogReader:
    return cast(LogReader, importlib.import_module(f"{__package__}.{agent}.logs"))


class Omission(Enum):
    """What a reading can leave out, in the singular and the plural."""

    DAMAGED = "damaged or unknown line", "damaged or unknown lines"
    UNANSWERED = "failed or cancelled request", "failed or cancelled requests"
    COMPACTION = "request for a compaction", "requests for a compaction"
    EMPTY = "log with no request", "logs with no request"


class LogReading:
    """One pass over some logs, and what it had to leave out.

    A reader caches under it what holds for all of an agent's logs, such as how its user pays.
    """

    def __init__(self) -> None:
        self.omitted: defaultdict[Omission, Counter[Path]] = defaultdict(Counter)
        """How many of each kind, in each log."""
        self.unreadable: dict[Path, str] = {}
        """Files that could not be read to the end, and why."""
        self.duplicates, self._path = 0, Path()
        self._seen: set[Hashable] = set()

    @property
    def skipped(self) -> int:
        return self.omitted.get(Omission.DAMAGED, Counter()).total()

    def conversations(self, log: AgentLog, since: float = 0.0) -> Iterator[LoggedConversation]:
        self._path, is_empty = log.path, True
        try:
            for kind, folder, calls in _reader(log.agent).read(log.path, self):
                is_empty &= not calls
                if chain := [call for call in self._chain(log.agent, calls) if call.start >= since]:
                    project = PureWindowsPath(folder or "").name  # It takes either separator.
                    yield LoggedConversation(log.agent, kind, chain, project)
        except OSError as error:
            self.unreadable[log.path] = error.strerror or str(error)
        else:
            if is_empty:
                self.omit(Omission.EMPTY)

    def omit(self, what: Omission) -> None:
        self.omitted[what][self._path] += 1

    def settings(self, path: Path) -> dict[str, Any]:
        """One of an agent's own files. If it is damaged, it is named and tells nothing."""
        try:
            return read_settings(path)
        except KeepwarmError:
            self.unreadable[path] = "it is damaged, or not yours to read"
            return {}

    def records(
        self, path: Path, shape: type[Shape], types: Container[str] | None = None
    ) -> Iterator[Shape]:
        """The lines of a JSONL file that fit the shape. Those of other `types` need not fit."""
        decode = _decoder(shape).decode
        with _opened(path) as file:
            for line in iter(partial(file.readline, MAX_LINE_BYTES), b""):
                if len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                    self.omit(Omission.DAMAGED)
                    while (rest := file.readline(_BUFFER_BYTES)) and not rest.endswith(b"\n"):
                        pass
                    continue
                try:
                    # Nearly all of a log is text, which a typed decoder passes over unbuilt.
                    yield decode(line)
                except (ValueError, RecursionError):
                    if not line.isspace() and (record := self.decode(line, shape, types)):
                        yield record

    def decode(self, text: bytes, shape: type[Shape], types: Container[str] | None) -> Shape | None:
        """None for a record that does not fit, which is damage if it is of one of these types."""
        try:
            try:
                return _fitted(text, shape, types)
            except msgspec.ValidationError:
                raise
            except msgspec.DecodeError:
                # msgspec refuses the lone surrogates that JavaScript agents write.
                plain = json.dumps(json.loads(text), ensure_ascii=False)
                return _fitted(plain.encode(errors="replace"), shape, types)
        except (ValueError, RecursionError):
            self.omit(Omission.DAMAGED)
            return None

    def _chain(self, agent: str, calls: list[LoggedCall]) -> list[LoggedCall]:
        """The answered calls that no earlier log held, each marked with what changed before it."""
        chain: list[LoggedCall] = []
        carried = None
        for call in sorted(calls, key=attrgetter("start")):
            identity = agent, call.key or call.start, call.prompt_tokens, call.output_tokens
            if identity in self._seen:
                self.duplicates += 1
                continue
            self._seen.add(identity)
            if not call.prompt_tokens:
                self.omit(Omission.UNANSWERED)
                carried = call.change or carried
                continue
            call.change = _change(chain[-1], call, call.change or carried) if chain else "start"
            call.duration, carried = max(call.duration, 0), None
            chain.append(call)
        return chain


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:
        with zstd.open(path) if path.suffix == ".zst" else path.open("rb", _BUFFER_BYTES) as file:
            yield cast(BinaryIO, file)
    except (zstd.ZstdError, EOFError) as error:
        raise OSError(str(error)) from error


def _change(
    before: LoggedCall, call: LoggedCall, logged: PrefixChange | None
) -> PrefixChange | None:
    if logged in ("compaction", "rewind"):
        return logged
    if call.model != before.model or call.provider != before.provider:
        return "model"
    return "effort" if call.effort != before.effort else logged


class _TypedRecord(msgspec.Struct):
    type: str | None = None
    role: str | None = None


_decoder: Callable[[Any], msgspec.json.Decoder[Any]] = cache(msgspec.json.Decoder)


def _fitted(text: bytes, shape: type[Shape], types: Container[str] | None) -> Shape | None:
    try:
        return cast(Shape, _decoder(shape).decode(text))
    except msgspec.ValidationError:
        record = _decoder(_TypedRecord).decode(text)
        if (tag := record.type or record.role) is None or types is None or tag in types:
            raise
        return None
