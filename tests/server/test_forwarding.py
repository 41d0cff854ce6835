"""Raw sockets on both sides, so that no library can hide a changed byte."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from keepwarm.simulator import Simulator
from keepwarm.wire.compression import compress
from tests.support.proxy import chat, ledger_rows, running

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


async def read_message(reader):
    start, *headers = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
    lengths = [int(h.split(":")[1]) for h in headers if h.lower().startswith("content-length:")]
    return start, headers, await reader.readexactly(sum(lengths))


@asynccontextmanager
async def behind_proxy(answer=OK, **options):
    """Yields the proxy and what its upstream receives. The answer is bytes, or writes its own."""
    received = []

    async def serve(reader, writer):
        try:
            while True:
                received.append(await read_message(reader))
                await answer(writer) if callable(answer) else writer.write(answer)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0, limit=2**20) as server:
        port = server.sockets[0].getsockname()[1]
        async with running(f"http://127.0.0.1:{port}/v1", **options) as proxy:
            yield proxy, received


async def send(proxy, start, *headers, body=b"", host="localhost"):
    port = urlsplit(proxy.url).port
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**20)
    lines = [f"{start} HTTP/1.1", f"Host: {host}", *headers]
    lines += [f"Content-Length: {len(body)}"] * bool(body)
    writer.write("\r\n".join([*lines, "", ""]).encode() + body)
    answer = await read_message(reader)
    writer.close()
    return answer


async def test_a_request_arrives_with_nothing_added_dropped_or_rewritten():
    body = '{ "z":1.0,\n "model":"kimi-k3" ,"messages":[{"role":"user","content":"é\\u00e9"}]}'
    headers = ["User-Agent: pi/1", "X-Twice: 1", "X-Twice: 2", "X-Long: " + "x" * 20_000]
    hops = ["Connection: keep-alive, X-Hop", "X-Hop: 1", "X-Keepwarm-Session: s"]
    rest = "/a%2fb/../%7e/chat/completions?beta=true&x[]=%3A"
    async with behind_proxy() as (proxy, received):
        await send(proxy, f"POST /up{rest}", *headers, *hops, body=body.encode())
    ((start, arrived, arrived_body),) = received
    assert (start, arrived_body) == (f"POST /v1{rest} HTTP/1.1", body.encode())
    assert arrived[1:] == [*headers, f"Content-Length: {len(arrived_body)}"]


async def test_repeated_headers_that_differ_in_case_keep_both_values():
    async with behind_proxy() as (proxy, received):
        await send(proxy, "GET /up/models", "X-Twice: 1", "x-twice: 2")
    assert received[0][1][1:] == ["X-Twice: 1", "X-Twice: 2"]


@pytest.mark.parametrize("status", ["200 Fine", "307 Elsewhere", "529 Overloaded"])
async def test_a_reply_returns_as_it_was_and_no_cookie_or_redirect_is_acted_on(status):
    body = gzip.compress(b"<html>")
    headers = ["Content-Encoding: gzip", "Set-Cookie: a=1", "Set-Cookie: b=2", "Location: /v1/x"]
    headers += ["X-Long: " + "x" * 20_000, f"Content-Length: {len(body)}"]
    answer = "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode() + body
    async with behind_proxy(answer) as (proxy, received):
        for _ in range(2):
            assert await send(proxy, "GET /up/models") == (f"HTTP/1.1 {status}", headers, body)
    assert [headers[1:] for _, headers, _ in received] == [[], []]


async def test_each_event_leaves_at_once_and_size_is_no_obstacle():
    first, second = b"data: 1\n\n", b"data: " + "é".encode() * 2**19 + b"\n\n"
    has_first = asyncio.Event()

    async def answer(writer):
        writer.write(CHUNKED + b"%x\r\n%s\r\n" % (len(first), first))
        await has_first.wait()
        for piece in (second[:7], second[7:], b""):
            writer.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    body = json.dumps(chat(tokens=2_500_000)).encode()
    async with behind_proxy(answer) as (proxy, received):

        async def pieces():
            yield body

        url, length = f"{proxy.url}/chat/completions", {"Content-Length": str(len(body))}
        async with proxy.client.post(url, data=pieces(), headers=length) as response:
            assert await response.content.readexactly(len(first)) == first
            has_first.set()
            assert await response.read() == second
    assert received[0][2] == body


async def test_more_than_a_hundred_requests_run_at_once():
    all_there = asyncio.Barrier(120)

    async def answer(writer):
        await all_there.wait()
        writer.write(OK)

    async with behind_proxy(answer) as (proxy, _):
        answers = await asyncio.gather(*(send(proxy, "GET /up/models") for _ in range(120)))
    assert {body for _, _, body in answers} == {b"{}"}


@pytest.mark.parametrize(
    ("encoding", "damage", "role"),
    [
        ("zstd", False, "main"),
        ("gzip", False, "main"),
        ("gzip", True, "not inspected"),
        ("lzma", True, "not inspected"),
        ("identity", True, "not inspected"),
    ],
)
async def test_any_body_is_forwarded_and_an_unreadable_one_is_marked(encoding, damage, role):
    body = b"\xff\x00 damaged" if damage else compress(json.dumps(chat()).encode(), encoding)
    async with behind_proxy() as (proxy, received):
        assert await proxy.post(body, headers={"Content-Encoding": encoding}) == (200, b"{}")
        assert len(await proxy.conversations()) == (not damage)
        assert ("1 request forwarded but not" in str((await proxy.status())["warnings"])) == damage
    assert received[0][2] == body
    assert [row["role"] for row in ledger_rows()] == [role]


async def test_a_fault_in_inspection_costs_the_request_nothing_and_logs_no_prompt(
    monkeypatch, caplog
):
    def broken(*_):
        raise RuntimeError("words from the prompt")

    monkeypatch.setattr("keepwarm.wire.request.Document", broken)
    async with behind_proxy() as (proxy, _):
        assert await proxy.post(chat()) == (200, b"{}")
    assert [row["role"] for row in ledger_rows()] == ["not inspected"]
    assert "RuntimeError" in caplog.text and "prompt" not in caplog.text


@pytest.mark.parametrize(
    ("start", "headers", "host", "status"),
    [
        ("POST /up/chat/completions", [f"Content-Length: {2**27 + 1}"], "localhost", 413),
        ("GET /nowhere/models", [], "localhost", 404),
        ("GET http://127.0.0.1:9/up/models", [], "localhost", 404),
        ("GET /up/responses", ["Connection: Upgrade", "Upgrade: websocket"], "localhost", 426),
        ("GET /up/models", [], "rebound.example:80", 403),
        ("GET /up/models", [], "127.0.0.1.rebound.example", 403),
        ("GET /up/models", ["Origin: https://page.example"], "localhost", 403),
        ("GET /_keepwarm/status", [], "localhost", 401),
        ("POST /_keepwarm/now", ["Authorization: Bearer guess"], "localhost", 401),
    ],
)
async def test_what_is_refused_never_reaches_the_upstream(start, headers, host, status):
    async with behind_proxy() as (proxy, received):
        answer, _, body = await send(proxy, start, *headers, host=host)
    assert (int(answer.split()[1]), received) == (status, [])
    assert json.loads(body)["error"]


async def test_a_proxy_with_a_secret_serves_no_other_url():
    async with behind_proxy(spec={"secret": "abc"}) as (proxy, received):
        starts = [(await send(proxy, f"GET {path}/up/x"))[0] for path in ("", "/abd", "/abc")]
    assert [start.split()[1] for start in starts] == ["403", "403", "200"]
    assert [start for start, _, _ in received] == ["GET /v1/x HTTP/1.1"]


@pytest.mark.parametrize(("path", "kind"), [("/chat/completions", None), ("/messages", "error")])
async def test_an_unreachable_upstream_is_a_502_in_the_dialects_shape(path, kind):
    with Simulator() as stopped:
        url = stopped.url
    async with running(url) as proxy:
        status, body = await proxy.post(chat(), path)
        assert await proxy.conversations() == []
    assert (status, json.loads(body).get("type")) == (502, kind)
    assert "refused" in json.loads(body)["error"]["message"]


@pytest.mark.parametrize(("reads_all", "status", "attempts"), [(False, 200, 2), (True, 502, 1)])
async def test_a_request_is_sent_again_only_if_it_cannot_have_arrived(reads_all, status, attempts):
    connections = []

    async def serve(reader, writer):
        connections.append(writer)
        await (read_message(reader) if reads_all or len(connections) > 1 else reader.read(1))
        writer.write(OK) if len(connections) > 1 else writer.transport.abort()

    body = b" " * 2**25  # More than the sockets' buffers take.
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        async with running(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy:
            start, _, _ = await send(proxy, "POST /up/files", body=body)
        connections[-1].close()
    assert (int(start.split()[1]), len(connections)) == (status, attempts)
