"""opencode's messages: rows of JSON in a SQLite database or, before it had one, a file each."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from keepwarm.agents.configuration import agent_folder, text
from keepwarm.agents.logs import (
    Ending,
    Kind,
    LoggedCall,
    LogReading,
    Milliseconds,
    Omission,
    Payer,
    PrefixChange,
    Thread,
    Tokens,
)

_ENDINGS: dict[str | None, Ending] = {"tool-calls": "tool_use", "stop": "end_turn"}
_BRIEF_MS = 30_000  # Tools that end sooner make no idle period, so their files are not opened.

# A message is completed only when its tools are, so its answer ended as the last tool began.
_V1_MESSAGES = """
SELECT message.session_id, session.parent_id IS NOT NULL, directory, CAST(message.data AS BLOB), (
    SELECT CAST(max(json_extract(part.data, '$.state.time.start')) AS REAL)
    FROM part WHERE part.message_id = message.id AND json_valid(part.data)
)
FROM message LEFT JOIN session ON session.id = message.session_id
ORDER BY message.session_id, message.time_created, message.id
"""
# The same facts, moved to where opencode 1 keeps them. A reply that failed has no counts.
_V2_MESSAGES = """
SELECT message.session_id, session.parent_id IS NOT NULL, directory,
CAST(iif(json_valid(data), json_set(
    json_insert(data, '$.tokens', json('{"input":0,"output":0,"cache":{"read":0,"write":0}}')),
    '$.role', 'assistant',
    '$.summary', json(iif(message.type = 'compaction', 'true', 'false')),
    '$.providerID', coalesce(json_extract(data, '$.model.providerID'), ''),
    '$.modelID', coalesce(json_extract(data, '$.model.id'), ''),
    '$.variant', nullif(json_extract(data, '$.model.variant'), 'default')
), data) AS BLOB), (
    SELECT CAST(max(json_extract(part.value, '$.time.created')) AS REAL)
    FROM json_each(iif(json_valid(data), data, '{}'), '$.content') AS part
    WHERE part.type = 'object' AND json_extract(part.value, '$.type') = 'tool'
)
FROM session_message AS message LEFT JOIN session_v2 AS session ON session.id = message.session_id
WHERE message.type = 'assistant' OR message.type = 'compaction'
    AND iif(json_valid(data), json_extract(data, '$.status'), '') = 'completed'
ORDER BY message.session_id, message.seq
"""


class _OpencodeCache(Struct):
    read: Tokens
    write: Tokens


class _OpencodeTokens(Struct):
    input: Tokens
    output: Tokens
    cache: _OpencodeCache
    reasoning: Tokens = 0


class _OpencodeTimes(Struct):
    created: Milliseconds
    completed: Milliseconds | None = None


class _OpencodeAnswer(Struct):
    time: _OpencodeTimes
    tokens: _OpencodeTokens
    provider: str = field(name="providerID")
    model: str = field(name="modelID")
    cost: float | None = None
    agent: str | None = None
    mode: str | None = None
    """The older name of `agent`."""
    variant: str | None = None
    finish: str | None = None
    summary: bool = False


class _OpencodeToolTimes(Struct):
    start: Milliseconds = 0


class _OpencodeToolState(Struct):
    time: _OpencodeToolTimes | None = None


class _OpencodePart(Struct):
    state: _OpencodeToolState | None = None


def files() -> Iterable[Path]:
    """Each database, and the folder of each session in the two layouts that came before."""
    folder = _folder()
    if chosen := os.environ.get("OPENCODE_DB"):
        yield from filter(Path.is_file, [folder / chosen])
    else:
        yield from folder.glob("opencode*.db")  # Builds from other channels have their own.
    for pattern in ("storage/message/*", "project/*/storage/session/message/*"):
        yield from filter(Path.is_dir, folder.glob(pattern))


def read(path: Path, reading: LogReading) -> Iterator[Thread]:
    if path.is_dir():
        session, stored = _stored_session(path, reading), _stored_answers(path, reading)
        kind: Kind = "subagent" if session.get("parentID") else "main"
        yield kind, text(session, "directory"), list(_calls(stored, reading))
        return
    # Even a read-only connection leaves a write-ahead log behind, if it finds none.
    access = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{access}", uri=True)) as database:
            for (_, is_child, folder), rows in groupby(_messages(database), lambda row: row[:3]):
                answers = ((_answer(data, reading), last_tool) for *_, data, last_tool in rows)
                yield "subagent" if is_child else "main", folder, list(_calls(answers, reading))
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def _messages(database: sqlite3.Connection) -> Iterator[Any]:
    """opencode 2 copies the older sessions, and leaves the older tables for opencode 1 to use."""
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if "session_v2" in tables:
        yield from database.execute(_V2_MESSAGES)
    if "session_v2" not in tables or "message" in tables:
        yield from database.execute(_V1_MESSAGES)


def _folder() -> Path:
    return agent_folder("XDG_DATA_HOME", ".local/share") / "opencode"


def _answer(data: bytes | None, reading: LogReading) -> _OpencodeAnswer | None:
    return reading.decode(data or b"", _OpencodeAnswer, {"assistant"})


def _stored_session(messages: Path, reading: LogReading) -> dict[str, Any]:
    root, name = messages.parent.parent, f"{messages.name}.json"
    sessions = [root / "info" / name, *(project / name for project in root.glob("session/*"))]
    return next(filter(None, map(reading.settings, sessions)), {})


def _stored_answers(
    messages: Path, reading: LogReading
) -> Iterator[tuple[_OpencodeAnswer | None, float | None]]:
    parts = messages.parent.parent / "part"
    for path in sorted(messages.glob("*.json")):  # Their ids rise with time.
        answer, tool_starts = _answer(path.read_bytes(), reading), []
        if answer and (answer.time.completed or 0) - answer.time.created > _BRIEF_MS:
            folders = parts / path.stem, parts / messages.name / path.stem
            for file in (file for folder in folders for file in folder.glob("*.json")):
                part = reading.decode(file.read_bytes(), _OpencodePart, ())
                if part and part.state and part.state.time:
                    tool_starts.append(part.state.time.start)
        yield answer, max(tool_starts, default=None)


def _calls(
    answers: Iterable[tuple[_OpencodeAnswer | None, float | None]], reading: LogReading
) -> Iterator[LoggedCall]:
    last_agent = None
    change: PrefixChange | None = None
    for answer, last_tool_start in answers:
        if answer is None:
            continue
        if answer.summary:  # It has a prompt of its own.
            reading.omit(Omission.COMPACTION)
            change = "compaction"
            continue
        tokens, start, agent = answer.tokens, answer.time.created, answer.agent or answer.mode
        yield LoggedCall(
            provider=answer.provider,
            model=answer.model,
            start=start / 1000,
            duration=((last_tool_start or answer.time.completed or start) - start) / 1000,
            prompt_tokens=tokens.input + tokens.cache.read + tokens.cache.write,
            cached_tokens=tokens.cache.read,
            written_tokens=tokens.cache.write,
            output_tokens=tokens.output + tokens.reasoning,
            ended_with=_ENDINGS.get(answer.finish, "unknown"),
            payer=_payer(answer, reading),
            effort=answer.variant,
            change=change or ("agent" if agent != last_agent else None),
        )
        last_agent, change = agent, None


def _payer(answer: _OpencodeAnswer, reading: LogReading) -> Payer:
    """opencode logs a cost of zero on a plan, and also where it knows no price."""
    if answer.cost:
        return "key"
    credential = reading.once(_credential_types).get(answer.provider)
    if credential == "oauth":
        return "login"
    return "key" if credential and answer.cost is None else "unknown"


def _credential_types(reading: LogReading) -> dict[str, str]:
    stored = reading.settings(_folder() / "auth.json")
    return {provider: text(stored, provider, "type") for provider in stored}
