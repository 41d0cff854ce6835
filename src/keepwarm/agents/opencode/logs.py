"""opencode's database: SQLite, with one row of JSON for each message."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from pathlib import Path

from msgspec import Struct, field

from keepwarm.agents.configuration import agent_folder
from keepwarm.agents.logs import Call, Ending, Kind, Milliseconds, Reading, Tokens

ENDINGS: dict[str | None, Ending] = {"tool-calls": "tool_use", "stop": "end_turn"}

# A message is completed only when its tools are, so its answer ended as the last tool began.
MESSAGES = """
SELECT message.session_id, session.parent_id IS NOT NULL, CAST(message.data AS BLOB), (
    SELECT CAST(max(json_extract(part.data, '$.state.time.start')) AS REAL)
    FROM part WHERE part.message_id = message.id AND json_valid(part.data)
)
FROM message LEFT JOIN session ON session.id = message.session_id
ORDER BY message.session_id, message.time_created, message.id
"""


class _Cache(Struct):
    read: Tokens
    write: Tokens


class _Tokens(Struct):
    input: Tokens
    output: Tokens
    cache: _Cache
    reasoning: Tokens = 0


class _Times(Struct):
    created: Milliseconds
    completed: Milliseconds | None = None


class _Answer(Struct):
    time: _Times
    tokens: _Tokens
    provider: str = field(name="providerID")
    model: str = field(name="modelID")
    agent: str | None = None
    variant: str | None = None
    finish: str | None = None
    summary: bool = False


def files() -> Iterable[Path]:
    folder = agent_folder("XDG_DATA_HOME", ".local/share") / "opencode"
    if chosen := os.environ.get("OPENCODE_DB"):
        return filter(Path.is_file, [folder / chosen])
    return folder.glob("opencode*.db")  # Builds from other channels have their own.


def read(path: Path, reading: Reading) -> Iterator[tuple[Kind, list[Call]]]:
    # Even a read-only connection leaves a write-ahead log behind, if it finds none.
    access = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?{access}", uri=True)) as database:
            for (_, is_child), rows in groupby(database.execute(MESSAGES), lambda row: row[:2]):
                calls = list(_calls((row[2:] for row in rows), reading))
                yield "subagent" if is_child else "main", calls
    except sqlite3.Error as error:
        raise OSError(str(error)) from error


def _calls(rows: Iterable[tuple[bytes, float | None]], reading: Reading) -> Iterator[Call]:
    opening = None
    for text, last_tool_start in rows:
        if not (answer := reading.decode(text, {"assistant": _Answer}.get)):
            continue
        if answer.summary:  # A compaction, which has a prompt of its own.
            opening = None
            continue
        tokens, start = answer.tokens, answer.time.created
        if not (prompt_tokens := tokens.input + tokens.cache.read + tokens.cache.write):
            continue
        yield Call(
            provider=answer.provider,
            model=answer.model,
            start=start / 1000,
            duration=((last_tool_start or answer.time.completed or start) - start) / 1000,
            prompt_tokens=prompt_tokens,
            cached_tokens=tokens.cache.read,
            written_tokens=tokens.cache.write,
            output_tokens=tokens.output + tokens.reasoning,
            ended_with=ENDINGS.get(answer.finish, "unknown"),
            new_prefix=(answer.agent, answer.variant) != opening,
        )
        opening = answer.agent, answer.variant
