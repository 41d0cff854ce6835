"""An agent's growing conversation, made of real source code, and the client that sends it."""

import http.client
import json
import secrets
import sysconfig
import time
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

KB, MB = 1000, 1000_000
_OWNER = b"@conversation-id@"
_RESULT_SIZE = 2000
_TURNS = 3000


class Pace(NamedTuple):
    """How the provider streams its answer."""

    events: int
    gap_s: float


class Timing(NamedTuple):
    first_byte_s: float
    longest_gap_s: float


class Conversation:
    """Each request adds a tool call and its result. No two conversations share a message."""

    def __init__(self, size: int) -> None:
        self.id = secrets.token_hex(8)
        self._turns = (turn.replace(_OWNER, self.id.encode()) for turn in _turns())
        self._history = bytearray(_opening().replace(_OWNER, self.id.encode()))
        while len(self._history) < size:
            self._history += next(self._turns)

    def next_request(self) -> bytes:
        self._history += next(self._turns)
        return bytes(self._history + b"]}")


class Client:
    def __init__(self, base_url: str, session: str = "") -> None:
        url = urlsplit(base_url)
        self._connection = http.client.HTTPConnection(url.netloc, timeout=120)
        self._path, self._session = f"{url.path}/chat/completions", session

    def send(self, conversation: Conversation, pace: Pace) -> Timing:
        body = conversation.next_request()
        headers = {
            "Authorization": "Bearer sk-made-up",
            "Content-Type": "application/json",
            "X-Session-Id": self._session or conversation.id,
            "X-Bench": f"{conversation.id} {pace.events} {pace.gap_s}",
        }
        if self._connection.sock is None:
            self._connection.connect()
        started = time.perf_counter()
        self._connection.request("POST", self._path, body, headers)
        response = self._connection.getresponse()
        answer, arrivals = b"", []
        while chunk := response.read1():
            arrivals.append(time.perf_counter())
            answer += chunk
        if response.status != 200 or b"[DONE]" not in answer:
            raise RuntimeError(f"the answer was {response.status}: {answer[:300]!r}")
        gaps = (later - earlier for earlier, later in pairwise(arrivals))
        return Timing(arrivals[0] - started, max(gaps, default=0.0))

    def close(self) -> None:
        self._connection.close()


@cache
def _opening() -> bytes:
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    texts = _source_texts()
    tools = [
        {"name": f"tool_{number}", "description": next(texts)[:500], "parameters": schema}
        for number in range(20)
    ]
    request = {
        "stream": True,
        "model": "kimi-k3",
        "max_tokens": 8000,
        "tools": [{"type": "function", "function": tool} for tool in tools],
        "messages": [
            {"role": "system", "content": next(texts) + next(texts)},
            {"role": "user", "content": f"Review {_OWNER.decode()}."},
        ],
    }
    return json.dumps(request).encode().removesuffix(b"]}")


@cache
def _turns() -> list[bytes]:
    turns = []
    for number, text in zip(range(_TURNS), _source_texts(), strict=False):
        id_ = f"call_{_OWNER.decode()}_{number}"
        function = {"name": "tool_1", "arguments": json.dumps({"path": f"part_{number}.py"})}
        call = {"id": id_, "type": "function", "function": function}
        asked = {"role": "assistant", "content": "Reading on.", "tool_calls": [call]}
        result = {"role": "tool", "tool_call_id": id_, "content": text}
        turns.append(f", {json.dumps(asked)}, {json.dumps(result)}".encode())
    return turns


def _source_texts() -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for path in [*sorted(library.glob("*.py")), *sorted(library.glob("[a-r]*/*.py"))]:
        text = path.read_text(errors="replace")
        yield from (text[at : at + _RESULT_SIZE] for at in range(0, len(text), _RESULT_SIZE))
