import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from keepwarm.agents.logs import LogReading, Omission, find_logs

TABLES = """
CREATE TABLE session_v2 (id, parent_id, directory);
INSERT INTO session_v2 VALUES ('top', NULL, '/home/me/shop'), ('child', 'top', '/home/me/shop');
CREATE TABLE IF NOT EXISTS session_message (session_id, type, seq, data);
"""


def answer(start_s, **more):
    start = 1_798_000_000_000 + start_s * 1000
    return {
        "time": {"created": start, "completed": start + 90_000},
        "agent": "build",
        "model": {"id": "kimi-k3", "providerID": "moonshotai"},
        "content": [{"type": "tool", "time": {"created": start + 2000}}],
        "finish": "tool-calls",
        "cost": 0.02,
        "tokens": {"input": 100, "output": 7, "reasoning": 3, "cache": {"read": 900, "write": 50}},
    } | more


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    (tmp_path / "opencode").mkdir()

    def read(*messages, older=""):
        rows = [
            (session, kind, number, data if isinstance(data, str) else json.dumps(data))
            for number, (session, kind, data) in enumerate(messages)
        ]
        with closing(sqlite3.connect(tmp_path / "opencode/opencode.db")) as db, db:
            db.executescript(f"PRAGMA synchronous = OFF; {older} {TABLES}")
            db.executemany("INSERT INTO session_message VALUES (?, ?, ?, ?)", rows)
        [log], reading = find_logs(["opencode"]), LogReading()
        return list(reading.conversations(log)), reading

    return read


def test_counts_times_subagents_and_compactions_are_read(read):
    compaction = {"time": {"created": 1_798_000_200_000}, "summary": "We spoke."}
    (child, top), reading = read(
        ("top", "user", {"text": "Hello."}),
        ("top", "assistant", answer(0)),
        ("top", "compaction", compaction | {"status": "failed"}),
        ("top", "assistant", answer(100)),
        ("top", "compaction", compaction | {"status": "completed"}),
        ("top", "assistant", {key: answer(250)[key] for key in ("time", "agent", "model")}),
        ("top", "assistant", '{"cut off'),
        ("top", "assistant", answer(300, content=[], finish="stop")),
        ("child", "assistant", answer(5)),
    )
    first = top.calls[0]
    assert (top.kind, child.kind) == ("main", "subagent")
    assert (first.provider, first.model) == ("moonshotai", "kimi-k3")
    assert (first.prompt_tokens, first.cached_tokens, first.output_tokens) == (1050, 900, 10)
    assert [(call.duration, call.ended_with, call.change) for call in top.calls[1:]] == [
        (2, "tool_use", None),
        (90, "end_turn", "compaction"),
    ]
    assert {what: each.total() for what, each in reading.omitted.items() if each} == dict.fromkeys(
        (Omission.COMPACTION, Omission.UNANSWERED, Omission.DAMAGED), 1
    )


def test_the_sessions_of_opencode_1_in_the_same_file_are_read_too(read):
    older = Path(__file__).with_name("logs").joinpath("opencode.sql").read_text()
    conversations, _ = read(("top", "assistant", answer(0)), older=older)
    assert len(conversations) == 3
