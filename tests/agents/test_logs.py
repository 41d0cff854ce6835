"""The files in logs/ were written by the real agents against a mock, and then trimmed."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepwarm.agents import logs
from keepwarm.agents.logs import AgentLog, LogReading, find_logs
from tests.support.systems import HOME

SAMPLES = Path(__file__).parent / "logs"
HOMES = {
    "claude": ("CLAUDE_CONFIG_DIR", ".claude"),
    "codex": ("CODEX_HOME", ".codex"),
    "kimi": ("KIMI_CODE_HOME", ".kimi-code"),
    "pi": ("PI_CODING_AGENT_DIR", ".pi/agent"),
    "opencode": ("XDG_DATA_HOME", ".local/share"),
}
JSONL_AGENTS = ["claude", "codex", "kimi", "pi"]
TOOL, END = "tool_use", "end_turn"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """A home folder in which each agent has left its logs."""
    user = tmp_path / "a user #1%"
    monkeypatch.setenv(HOME, str(user))
    for variable in ["OPENCODE_DB", "PI_CODING_AGENT_SESSION_DIR", *dict(HOMES.values())]:
        monkeypatch.delenv(variable, raising=False)
    for agent in JSONL_AGENTS:
        shutil.copytree(SAMPLES / agent, user / HOMES[agent][1])
    (folder := user / ".local/share/opencode").mkdir(parents=True)
    with closing(sqlite3.connect(folder / "opencode.db")) as database:
        database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL;")
        database.executescript((SAMPLES / "opencode.sql").read_text())
    return user


def read(agent, reading=None):
    reading = reading or LogReading()
    found = [each for log in find_logs([agent]) for each in reading.conversations(log)]
    return sorted(found, key=lambda conversation: conversation.calls[0].start)


def main_log(agent):
    return next(
        log.path for log in find_logs([agent]) if read(agent)[0] in LogReading().conversations(log)
    )


def rewrite(agent, change):
    path = main_log(agent)
    records = change([json.loads(line) for line in path.read_text().splitlines()])
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def outline(conversation):
    return [(call.prompt_tokens, call.ended_with, bool(call.change)) for call in conversation.calls]


def test_every_agent_is_found():
    assert {log.agent for log in find_logs()} == set(HOMES)


@pytest.mark.parametrize(
    ("agent", "provider", "model", "start", "duration", "written", "tier"),
    [
        ("pi", "moonshotai", "kimi-k3", 1798219942.696, 0.214, 0, None),
        ("kimi", "kimi-code", "k3", 1798219638.765, 0.430, 0, None),
        ("claude", None, "claude-opus-5-6", 1798219835.350, 0.205, 2295, "5m"),
        ("codex", "openai", "gpt-6.3-astra", 1798219873.373, 0.242, 0, None),
        ("opencode", "moonshotai", "kimi-k3", 1798219962.746, 0.263, 0, None),
    ],
)
def test_a_call_is_read_in_full(agent, provider, model, start, duration, written, tier):
    reading = LogReading()
    call = read(agent, reading)[0].calls[1]
    assert (call.provider, call.model, call.tier) == (provider, model, tier)
    assert (call.start, call.duration) == pytest.approx((start, duration), abs=1e-4)
    assert (call.cached_tokens, call.written_tokens, call.output_tokens) == (10_000, written, 7)
    assert (reading.skipped, reading.unreadable) == (0, {})


def test_pi_counts_a_forked_history_once_and_marks_a_compaction():
    reading = LogReading()
    original, fork = read("pi", reading)
    assert outline(original) == [
        (12100, TOOL, True),
        (12200, END, False),
        (12300, END, False),
        (12600, END, True),
        (12700, END, False),
    ]
    assert outline(fork) == [(12800, END, True)]
    assert reading.duplicates == 5


def test_pi_marks_a_rewind():
    def rewind(entries):
        entries[-2]["parentId"] = entries[4]["id"]
        return entries

    rewrite("pi", rewind)
    assert read("pi")[0].calls[-1].change


def test_pi_marks_a_change_of_model():
    def switch(entries):
        entries[-1]["message"]["model"] = "kimi-k2.6"
        return entries

    rewrite("pi", switch)
    assert read("pi")[0].calls[-1].change


def test_a_keepalive_is_no_call_but_marks_the_next_one():
    def warm(entries):
        question = entries[-2]
        usage = {"input": 0, "output": 1, "cacheRead": 12600, "cacheWrite": 0}
        probe = {"type": "usage", "kind": "cache_warm", "id": "warm", "usage": usage}
        probe |= {"parentId": question["parentId"], "timestamp": question["timestamp"]}
        return [*entries[:-2], probe, question | {"parentId": "warm"}, entries[-1]]

    before = outline(read("pi")[0])
    rewrite("pi", warm)
    conversation = read("pi")[0]
    assert outline(conversation) == before
    assert [call.kept_warm for call in conversation.calls] == [False] * 4 + [True]


def test_kimi_counts_each_step_once_and_its_subagent_apart():
    main, subagent = read("kimi")
    assert outline(main) == [
        (12100, TOOL, True),
        (12200, END, False),
        (12300, TOOL, False),
        (12600, END, False),
        (12700, "unknown", False),  # The compaction, which reads the old prefix.
        (12800, TOOL, True),
        (13100, END, False),
    ]
    assert (main.kind, subagent.kind) == ("main", "subagent")
    assert outline(subagent) == [(12400, TOOL, True), (12500, END, False)]


def test_claude_joins_the_blocks_of_an_answer_and_keeps_its_subagent_apart():
    main, subagent = read("claude")
    assert outline(main) == [
        (12200, TOOL, True),
        (12300, END, False),
        (12500, TOOL, False),
        (12600, END, False),
        (13000, END, False),
        (13300, END, True),
    ]
    assert (main.kind, subagent.kind) == ("main", "subagent")
    assert outline(subagent) == [(12700, TOOL, True), (12900, END, False)]


def test_claude_starts_a_call_at_its_input_when_requests_are_not_logged():
    rewrite("claude", lambda lines: [line for line in lines if line["type"] != "api-request"])
    assert read("claude")[0].calls[1].start == pytest.approx(1798219835.323, abs=1e-4)


def test_claude_reads_the_long_tier():
    path = main_log("claude")
    swapped = path.read_text().replace("_1h_", "_X_").replace("_5m_", "_1h_").replace("_X_", "_5m_")
    path.write_text(swapped.replace('Requested":"5m"', 'Requested":"1h"'))
    assert {call.tier for call in read("claude")[0].calls} == {"1h"}


def test_codex_keeps_a_subagent_apart_from_the_history_that_it_inherits():
    main, subagent = read("codex")
    assert outline(main) == [
        (12300, END, True),
        (12500, TOOL, False),
        (12600, END, False),
        (12800, "unknown", False),  # A compaction that failed.
        (12900, END, False),
    ]
    assert (main.kind, subagent.kind) == ("main", "subagent")
    assert outline(subagent) == [(12700, END, True)]


def test_codex_is_read_from_its_repeated_totals_when_it_logs_nothing_else():
    def only_totals(lines):
        for line in lines:
            if line["type"] != "token_usage_record":
                yield from [line] * (2 if line["payload"].get("type") == "token_count" else 1)

    answered = [call for call in read("codex")[0].calls if call.ended_with != "unknown"]
    rewrite("codex", only_totals)
    assert [(call.start, call.duration, call.prompt_tokens) for call in read("codex")[0].calls] == [
        (call.start, call.duration, call.prompt_tokens) for call in answered
    ]


def test_opencode_leaves_out_a_compaction_and_keeps_its_subagent_apart():
    main, subagent = read("opencode")
    assert outline(main) == [
        (12200, TOOL, True),
        (12300, END, False),
        (12400, TOOL, False),
        (12700, END, False),
        (12800, END, False),
        (13000, END, True),
    ]
    assert (main.kind, subagent.kind) == ("main", "subagent")


def test_a_tool_run_is_no_part_of_an_opencode_call():
    main, subagent = read("opencode")
    assert main.calls[2].start + main.calls[2].duration < subagent.calls[0].start


def test_opencode_is_read_while_it_runs_and_a_damaged_row_is_counted():
    with closing(sqlite3.connect(main_log("opencode"), isolation_level=None)) as running:
        running.execute("UPDATE message SET data = x'ff7b' WHERE data LIKE '%\"total\":12307%'")
        running.execute("UPDATE part SET data = '{'")
        reading = LogReading()
        assert len(read("opencode", reading)[0].calls) == 5
    assert reading.skipped == 1


@pytest.mark.parametrize("agent", HOMES)
def test_an_agents_own_variable_moves_its_logs(agent, user, monkeypatch):
    expected = read(agent)
    variable, usual = HOMES[agent]
    (user / usual).rename(user / "elsewhere")
    assert read(agent) == []
    monkeypatch.setenv(variable, "~/elsewhere")
    assert read(agent) == expected


def test_reading_changes_no_file(user):
    def snapshot():
        return {path: path.stat().st_mtime_ns for path in user.rglob("*")}

    before = snapshot()
    assert all(read(agent) for agent in HOMES)
    assert snapshot() == before


@pytest.mark.parametrize("agent", JSONL_AGENTS)
def test_damaged_and_unknown_lines_are_counted_and_skipped(agent):
    expected, path = read(agent), main_log(agent)
    bad = [b'{"type":"mess', b"\xff\xfe\x00", b"[1]", b'{"a":1}', b'{"type":[]}', b"[" * 100_000]
    lines = path.read_bytes().splitlines()
    path.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join([*lines[:5], *bad, b"", *lines[5:]]))
    reading = LogReading()
    assert read(agent, reading) == expected
    assert reading.skipped == len(bad)


@pytest.mark.parametrize("agent", JSONL_AGENTS)
def test_half_an_emoji_is_no_damage(agent):
    expected = read(agent)
    rewrite(agent, lambda records: [record | {"note": "\ud83d"} for record in records])
    assert read(agent) == expected


def test_an_overlong_line_is_skipped_as_one(monkeypatch):
    expected, path = read("kimi"), main_log("kimi")
    monkeypatch.setattr(logs, "MAX_LINE_BYTES", 2000)
    path.write_bytes(b"x" * 7000 + b"\n" + path.read_bytes())
    reading = LogReading()
    assert (read("kimi", reading), reading.skipped) == (expected, 1)


def test_a_file_that_cannot_be_read_is_named_with_the_cause(user):
    database, missing = main_log("opencode"), user / "gone.jsonl"
    database.write_bytes(b"not a database" * 100)
    reading = LogReading()
    assert read("opencode", reading) == list(reading.conversations(AgentLog("pi", missing))) == []
    assert reading.unreadable == {
        database: "file is not a database",
        missing: "No such file or directory",
    }


def fields(value):
    for key, inner in value.items():
        yield value, key
        if isinstance(inner, dict):
            yield from fields(inner)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    agent=st.sampled_from(JSONL_AGENTS),
    random=st.randoms(use_true_random=True),
    odd=st.sampled_from([None, -1, 10**400, float("nan"), "", "0000-01-01T00:00:00Z", [], {}]),
)
def test_no_odd_value_stops_a_reader_or_gives_an_impossible_call(tmp_path, agent, random, odd):
    sample = max((SAMPLES / agent).rglob("*.jsonl"), key=lambda path: path.stat().st_size)
    records = [json.loads(line) for line in sample.read_text().splitlines()]
    for owner, key in random.sample([each for record in records for each in fields(record)], 15):
        owner[key] = odd
    (path := tmp_path / "odd.jsonl").write_text("\n".join(map(json.dumps, records)))
    for conversation in LogReading().conversations(AgentLog(agent, path)):
        for call in conversation.calls:
            assert call.duration >= 0
            assert call.prompt_tokens >= call.cached_tokens + call.written_tokens >= 0


def test_an_older_kimi_code_log_without_requests_gives_the_same_counts():
    before = [call.prompt_tokens for call in read("kimi")[0].calls]
    rewrite("kimi", lambda records: [r for r in records if r["type"] != "llm.request"])
    assert [call.prompt_tokens for call in read("kimi")[0].calls] == before


def test_an_older_pi_session_is_a_plain_list():
    before = [call.prompt_tokens for call in read("pi")[0].calls]
    links = ("id", "parentId")
    rewrite("pi", lambda records: [{k: r[k] for k in r if k not in links} for r in records])
    calls = read("pi")[0].calls
    assert [call.prompt_tokens for call in calls] == before
    assert "rewind" not in {call.change for call in calls}


def test_kimi_cli_is_read_with_its_subagents_apart(user):
    usage = {"input_other": 200, "output": 7, "input_cache_read": 4000}
    step = [
        {"type": "StepBegin", "payload": {"n": 1}},
        {"type": "StatusUpdate", "payload": {"token_usage": usage}},
    ]
    inner = [{"type": "SubagentEvent", "payload": {"agent_id": "a", "event": e}} for e in step]
    lines = [{"type": "metadata", "protocol_version": "1.3"}]
    lines += [{"timestamp": 1000 + 5 * n, "message": e} for n, e in enumerate(step + inner)]
    (folder := user / ".kimi/sessions/project/session").mkdir(parents=True)
    (folder / "wire.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    main, subagent, *_ = read("kimi", reading := LogReading())
    (call,) = main.calls
    assert (call.start, call.duration) == (1000, 5)
    assert (call.prompt_tokens, call.cached_tokens) == (4200, 4000)
    assert (subagent.kind, reading.skipped) == ("subagent", 0)


def test_opencodes_json_storage_gives_what_its_database_gives(user):
    def counts():
        return [(c.kind, [call.prompt_tokens for call in c.calls]) for c in read("opencode")]

    folder, before = user / ".local/share/opencode", counts()
    with closing(sqlite3.connect(folder / "opencode.db")) as database:
        messages = database.execute("SELECT 'message/' || session_id, id, data FROM message")
        sessions = "SELECT 'session/p', id, json_object('parentID', parent_id) FROM session"
        for parent, name, data in [*messages, *database.execute(sessions)]:
            (folder / "storage" / parent).mkdir(parents=True, exist_ok=True)
            (folder / "storage" / parent / f"{name}.json").write_text(data)
    (folder / "opencode.db").unlink()
    assert counts() == before


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def relayed_claude(session, turn, at):
    usage = {"input_tokens": 1000 + turn, "output_tokens": 7}
    answer = {"type": "assistant", "message": {"id": "msg_1", "model": "m", "usage": usage}}
    lines = [{"type": "user"}, answer, {"type": "user"}, answer]  # A tool ends between two blocks.
    return [{**line, "timestamp": at.isoformat()} for line in lines]


def relayed_codex(session, turn, at):
    usage = {"input_tokens": 1000 + turn, "output_tokens": 7}
    meta = {"type": "session_meta", "payload": {"id": str(session)}}
    record = {"type": "token_usage_record", "payload": {"response_id": "resp_1", "usage": usage}}
    return [{**line, "timestamp": at.isoformat()} for line in [meta] * (not turn) + [record]]


def relayed_kimi(session, turn, at):
    payload = {"message_id": "chat_1", "token_usage": {"input_other": 1000 + turn, "output": 7}}
    return [{"timestamp": at.timestamp(), "message": {"type": "StatusUpdate", "payload": payload}}]


@pytest.mark.parametrize(
    ("agent", "path", "lines"),
    [
        ("claude", ".claude/projects/p/{}.jsonl", relayed_claude),
        ("codex", ".codex/sessions/rollout-{}.jsonl", relayed_codex),
        ("kimi", ".kimi/sessions/p/{}/wire.jsonl", relayed_kimi),
    ],
)
def test_calls_stay_apart_where_a_relay_gives_every_reply_one_id(user, agent, path, lines):
    shutil.rmtree(user / HOMES[agent][1])
    for name, session in {"a": 0, "b": 1, "c": 2, "copy": 2}.items():
        times = (datetime(2026, 12, 1, session, turn, tzinfo=UTC) for turn in range(10))
        log = [line for turn, at in enumerate(times) for line in lines(session, turn, at)]
        write_lines(user / path.format(name), log)
    reading = LogReading()
    assert [len(each.calls) for each in read(agent, reading)] == [10, 10, 10]
    assert reading.duplicates == 10
