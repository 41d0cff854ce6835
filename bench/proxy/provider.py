"""A provider that does as little as it can, so that what is timed is the proxy in front of it.

The X-Bench header names the conversation and the pace of the answer. A request that asks for no
stream is a probe, and `GET /ages` lists how old each probed entry was.
"""

import asyncio
import json
import re
import sys
import time

import uvloop

_HEADER = re.compile(rb"\r\n(content-length|x-bench): *([^\r]*)", re.IGNORECASE)
_STREAM = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
_WHOLE = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"

last_uses: dict[bytes, float] = {}
probed_ages: list[float] = []


def _event(data: object) -> bytes:
    event = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _choice(delta: dict[str, str], finish: str | None = None) -> dict[str, object]:
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion.chunk", "model": "kimi-k3", "choices": [choice]}


_WORD = _event(_choice({"content": " word"}))


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport, self._start, self._received = transport, b"", 0

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._start += data[: 4096 - len(self._start)]
        head, ended, body_start = self._start.partition(b"\r\n\r\n")
        headers = {name.lower(): value for name, value in _HEADER.findall(head)}
        size = int(headers.get(b"content-length", 0))
        if ended and self._received >= len(head) + 4 + size:
            self._start, self._received = b"", 0
            if head.startswith(b"GET"):
                self._send_whole(probed_ages)
            else:
                self._answer(*headers[b"x-bench"].split(), size // 4, b'"stream"' in body_start)

    def _answer(self, name: bytes, events: bytes, gap_s: bytes, tokens: int, stream: bool) -> None:
        last_use, last_uses[name] = last_uses.get(name), time.monotonic()
        cached = tokens if last_use else 0
        usage = {"prompt_tokens": tokens, "completion_tokens": 1, "cached_tokens": cached}
        if not stream:
            probed_ages.append(last_uses[name] - last_use)
            self._send_whole({"choices": [], "usage": usage})
            return
        end = _event(_choice({}, "stop") | {"usage": usage}) + _event("[DONE]") + b"0\r\n\r\n"
        if float(gap_s):
            self._drip([end, *[_WORD] * (int(events) - 1), _STREAM + _WORD], float(gap_s))
        else:
            self._transport.write(_STREAM + _WORD * int(events) + end)

    def _drip(self, last_first: list[bytes], gap_s: float) -> None:
        if last_first and not self._transport.is_closing():
            self._transport.write(last_first.pop())
            if last_first:
                asyncio.get_running_loop().call_later(gap_s, self._drip, last_first, gap_s)

    def _send_whole(self, value: object) -> None:
        body = json.dumps(value).encode()
        self._transport.write(_WHOLE % (len(body), body))


async def serve(port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Connection, "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
