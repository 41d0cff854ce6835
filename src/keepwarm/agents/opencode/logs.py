"""opencode's messages: rows of JSON in a SQLite database or, before it had one, a file each."""

import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from keepwarm.agents.configuration import agent_folder, table, text
from keepwarm.agents.logs import (
    LoggedCall,
    LogReading,
    Milliseconds,
    Omission,
    Payer,
    PrefixChange,
    Thread,
    Tokens,
    ending,
)
from keepwarm.agents.opencode.config import CATALOG, INLINE_CONFIG
from keepwarm.agents.opencode.v1 import URL_VARIABLES

_CONFIGS = "opencode.json", "opencode.jsonc"
_NOT_JSON = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/|,(?=\s*[]}])', re.DOTALL)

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
        session = _stored_session(path, reading)
        # Their ids rise with time. Tools have files of their own, and count with their request.
        stored = ((file.read_bytes(), None) for file in sorted(path.glob("*.json")))
        yield _thread(session.get("parentID"), text(session, "directory"), stored, reading)
        return
    # Even a read-only connection leaves a write-ahead log behind, if it finds none.
    access = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{access}", uri=True)) as database:
            for (_, is_child, folder), rows in groupby(_messages(database), lambda row: row[:3]):
                yield _thread(is_child, folder, (row[3:] for row in rows), reading)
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


def _stored_session(messages: Path, reading: LogReading) -> dict[str, Any]:
    root, name = messages.parent.parent, f"{messages.name}.json"
    sessions = [root / "info" / name, *(project / name for project in root.glob("session/*"))]
    return next(filter(None, map(reading.settings, sessions)), {})


def _thread(
    is_child: object, folder: str | None, rows: Iterable[tuple[Any, Any]], reading: LogReading
) -> Thread:
    """Each row is a message, and the time at which its last tool began."""
    calls, last_agent, urls = [], None, _base_urls(reading, folder or "")
    change: PrefixChange | None = None
    for data, last_tool_start in rows:
        if not (answer := reading.decode(data or b"", _OpencodeAnswer, {"assistant"})):
            continue
        if answer.summary:  # It has a prompt of its own.
            reading.omit(Omission.COMPACTION)
            change = "compaction"
            continue
        tokens, start, agent = answer.tokens, answer.time.created, answer.agent or answer.mode
        call = LoggedCall(
            provider=answer.provider,
            model=answer.model,
            start=start / 1000,
            duration=((last_tool_start or answer.time.completed or start) - start) / 1000,
            prompt_tokens=tokens.input + tokens.cache.read + tokens.cache.write,
            cached_tokens=tokens.cache.read,
            written_tokens=tokens.cache.write,
            output_tokens=tokens.output + tokens.reasoning,
            ended_with=ending(answer.finish),
            payer=_payer(answer, reading),
            # Of any other provider, keepwarm cannot tell that it would carry the requests.
            url=urls.get(answer.provider) or CATALOG.get(answer.provider, ("unknown",))[0],
            effort=answer.variant,
            change=change or ("agent" if agent != last_agent else None),
        )
        calls.append(call)
        last_agent, change = agent, None
    return "subagent" if is_child else "main", folder, calls


@cache
def _base_urls(reading: LogReading, folder: str) -> dict[str, str]:
    """Returns those that the user has set for a project, by provider.

    `run` asks opencode instead, but opencode is slow to start, and writes files when it does.
    """
    own = agent_folder("XDG_CONFIG_HOME", ".config") / "opencode"
    above = [*reversed(Path(folder).parents), Path(folder)] if folder else []
    nearer = [*above, *(each / ".opencode" for each in above)]
    nearer += [agent_folder("OPENCODE_CONFIG_DIR", ".opencode")]
    sources: list[Path | str] = [
        *(own / name for name in ("config.json", *_CONFIGS)),
        *(Path(path) for path in [os.environ.get("OPENCODE_CONFIG")] if path),
        *(place / name for place in nearer for name in _CONFIGS),
        os.environ.get(INLINE_CONFIG, ""),
    ]
    urls = {name: os.environ.get(variable, "") for name, variable in URL_VARIABLES.items()}
    for config in (_config(source, reading) for source in sources):
        for name, one in (table(config, "provider") | table(config, "providers")).items():
            url = text(one, "options", "baseURL") or text(one, "settings", "baseURL")
            urls[name] = url or urls.get(name) or text(one, "api")
    return urls


def _config(source: Path | str, reading: LogReading) -> object:
    """Reads JSON that may have comments and trailing commas."""
    try:
        written = source if isinstance(source, str) else source.read_text("utf-8-sig")
        return json.loads(_NOT_JSON.sub(r"\1", _NOT_JSON.sub(r"\1", written)).strip() or "{}")
    except (OSError, ValueError, RecursionError):
        return reading.settings(source) if isinstance(source, Path) else {}  # It names the damage.


def _payer(answer: _OpencodeAnswer, reading: LogReading) -> Payer:
    """opencode logs a cost of zero on a plan, and also where it knows no price."""
    if answer.cost:
        return "key"
    credential = text(_logins(reading), answer.provider, "type")
    if credential == "oauth":
        return "login"
    return "key" if credential and answer.cost is None else "unknown"


@cache
def _logins(reading: LogReading) -> dict[str, Any]:
    return reading.settings(_folder() / "auth.json")
