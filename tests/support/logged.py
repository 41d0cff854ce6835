"""Agents' logs of a made-up history, with the fields that the real agents write."""

import json
from datetime import UTC, datetime
from pathlib import Path

from keepwarm.replay.provider import Cache, TrueEntry
from keepwarm.replay.trace import Recording

EPOCH_S = 1_790_000_000.0


def write_logs(home: Path, agent: str, history: list[tuple[Recording, Cache]], **options) -> None:
    """Each request reads from the cache what the replay's provider would have given it."""
    folder, lines_of = _FORMATS[agent]
    (home / folder).mkdir(parents=True, exist_ok=True)
    for recording, cache in history:
        entry = TrueEntry(recording, cache)
        with (home / folder / f"{recording.session}.jsonl").open("w") as file:
            for number, row in enumerate(recording.rows):
                for line in lines_of(recording, number, cache.model, entry.request(row), **options):
                    file.write(json.dumps(line, separators=(",", ":")) + "\n")


def _stamp(t_s: float) -> str:
    moment = datetime.fromtimestamp(EPOCH_S + t_s, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _pi(recording, number, model, cached, provider="moonshotai", text=""):
    row = recording.rows[number]
    message = {
        "role": "assistant",
        "content": [{"type": "text", "text": text}],
        "provider": provider,
        "model": model,
        "usage": {
            "input": row.prompt_tokens - cached,
            "output": row.output_tokens,
            "cacheRead": cached,
        },
        "stopReason": {"tool_use": "toolUse", "end_turn": "stop"}.get(row.ended_with),
        "timestamp": (EPOCH_S + row.t_start_s) * 1000,
    }
    yield {
        "type": "message",
        "id": str(number),
        "parentId": str(number - 1) if number else None,
        "timestamp": _stamp(row.t_start_s + row.duration_s),
        "message": message,
    }


def _claude(recording, number, model, cached, tier="5m", text="", cwd="/home/me/shop"):
    row, thread = recording.rows[number], {"isSidechain": recording.subagent, "cwd": cwd}
    written = row.prompt_tokens - cached
    message = {
        "id": f"msg_{recording.session}_{number}",
        "model": model,
        "stop_reason": row.ended_with,
        "usage": {
            "input_tokens": 0,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": cached,
            "output_tokens": row.output_tokens,
            "cache_creation": {f"ephemeral_{tier}_input_tokens": written},
        },
    }
    asked, answered = _stamp(row.t_start_s), _stamp(row.t_start_s + row.duration_s)
    yield thread | {"type": "user", "timestamp": asked, "message": {"content": text}}
    yield thread | {"type": "assistant", "timestamp": answered, "message": message}


_FORMATS = {"pi": (".pi/agent/sessions/project", _pi), "claude": (".claude/projects/p", _claude)}
