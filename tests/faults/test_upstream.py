"""The client gets exactly the upstream's bytes, or a failure that it can see."""

import asyncio
import gzip
import json
from itertools import pairwise
from random import Random

import aiohttp
import pytest

from keepwarm.simulator import SimulatedProvider
from keepwarm.wire.endpoints import DIALECTS
from tests.support.proxy import KEY, chat, ledger_rows, running, until
from tests.support.upstream import (
    CHUNKED,
    HIT,
    chunk,
    close,
    connect,
    head,
    probes_among,
    raw_post,
    reset,
    stall,
    whole,
)

EVENTS = [b'data: {"choices":[]}\n\n', b"data: %s\n\n" % HIT, b"data: [DONE]\n\n"]
STREAM = b"".join(EVENTS)
FRAMED = {
    "chunks": head("200 OK", CHUNKED) + b"".join(map(chunk, [*EVENTS, b""])),
    "length": whole(STREAM),
}


def call(proxy):
    url, no_limit = f"{proxy.url}/chat/completions", aiohttp.ClientTimeout()
    return proxy.client.post(url, json=chat(tokens=10), timeout=no_limit)


@pytest.mark.parametrize("ending", [close, reset])
@pytest.mark.parametrize("framing", FRAMED)
async def test_a_reply_that_is_cut_short_never_looks_whole(proxy, upstream, framing, ending):
    reply = FRAMED[framing]
    body_at = reply.index(b"\r\n\r\n") + 4
    edges = [0, body_at - 1, body_at, len(reply) - 5, len(reply) - 1]
    cuts = edges + Random(f"{framing} {ending.__name__}").sample(range(len(reply)), 15)
    for cut in cuts:
        upstream.will(reply[:cut], ending)
        async with call(proxy) as response:
            if response.status == 502:
                assert "no answer" in (await response.json())["error"]["message"]
            else:
                assert cut >= body_at
                with pytest.raises(aiohttp.ClientPayloadError):
                    await response.read()
    assert len(upstream.received) == len(cuts), "a request that was sent twice is billed twice"


@pytest.mark.parametrize(
    ("opening", "fault"),
    [
        (head() + EVENTS[0], [reset]),
        (head("200 OK", CHUNKED) + chunk(EVENTS[0]), [whole(b"", "500 Crashed"), stall]),
    ],
    ids=["reset where only the close marks the end", "an error page in place of a chunk"],
)
async def test_a_stream_that_breaks_breaks_for_the_client_at_once(proxy, upstream, opening, fault):
    upstream.will(opening, has_first := asyncio.Event(), *fault)
    async with asyncio.timeout(10), call(proxy) as response:
        assert await response.content.readexactly(len(EVENTS[0])) == EVENTS[0]
        has_first.set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_a_reply_that_ends_by_closing_arrives_whole(proxy, upstream):
    upstream.will(head(), *EVENTS, close)
    assert await proxy.post(chat()) == (200, STREAM)


async def test_a_client_on_http_1_0_can_tell_a_break_from_the_end(proxy, upstream):
    """nginx speaks 1.0 to what stands behind it, unless it is told otherwise."""
    upstream.will(head("200 OK", CHUNKED) + chunk(EVENTS[0]), has_first := asyncio.Event(), close)
    reader, writer = await connect(proxy.url, raw_post(chat(), version="1.0"))
    await reader.readuntil(EVENTS[0])
    has_first.set()
    with pytest.raises(ConnectionResetError):
        await reader.read()
    writer.close()


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
async def test_a_stream_split_at_any_byte_passes_unchanged_and_is_counted(
    proxy, upstream, dialect, encoding
):
    history = [{"role": "user", "content": "word" * 2000 + "\nReply with exactly: é😀"}]
    request = {"model": "kimi-k3", dialect.history_field: history, dialect.cap_fields[0]: 99}
    request |= {"stream": True, "stream_options": {"include_usage": True}}
    provider, random = SimulatedProvider(), Random(dialect.name + encoding)
    for most_pieces in (2, 30, 300):
        truth = provider.post(dialect.endpoint, request, now=0)
        body = truth.body.replace(b"\n", random.choice([b"\n", b"\r\n"]))
        body = gzip.compress(body) if encoding == "gzip" else body
        reply = head("200 OK", CHUNKED, f"Content-Encoding: {encoding}")
        reply += b"".join(map(chunk, [*split(body, most_pieces, random), b""]))
        upstream.will(*split(reply, most_pieces, random))
        assert await proxy.post(request, dialect.endpoint) == (200, body)
        row = ledger_rows()[-1]
        counted = row["prompt_tokens"], row["cached_tokens"], row["output_tokens"]
        assert counted == (truth.prompt_tokens, truth.cached_tokens, truth.output_tokens)


def split(data, most_pieces, random):
    cuts = {0, len(data), *random.choices(range(len(data)), k=most_pieces - 1)}
    return [data[start:end] for start, end in pairwise(sorted(cuts))]


QUOTING = json.dumps({"error": {"message": f"{KEY} may not say wordword"}}).encode()


@pytest.mark.parametrize(
    ("status", "body"),
    [(502, b"<html>Bad gateway</html>"), (429, QUOTING), (529, QUOTING), (400, b"\xff\x00")],
    ids=["html", "429", "529", "not text"],
)
async def test_an_error_passes_as_it_is_and_the_earlier_request_stays_warm(
    proxy, upstream, status, body
):
    await proxy.post(chat())
    upstream.will(whole(body, f"{status} No"))
    assert await proxy.post(chat(2)) == (status, body)
    await proxy.idle(290)
    first, _, probe = (json.loads(request.body) for request in upstream.received)
    assert probe["messages"] == first["messages"]
    assert [row["status"] for row in ledger_rows()] == [200, status, 200]


@pytest.mark.parametrize(
    "answer",
    [
        b"<html>Not HTTP at all</html>\r\n\r\n",
        head("200 OK", CHUNKED, "Content-Length: 1"),
        whole(b"{}", "200 OK", "X-Note: \x01"),
    ],
    ids=["no status line", "two framings", "a control character"],
)
async def test_an_answer_that_is_not_http_is_a_502_and_the_next_is_served(proxy, upstream, answer):
    upstream.will(answer)
    status, body = await proxy.post(chat())
    assert (status, json.loads(body)["error"]["type"]) == (502, "api_error")
    assert await proxy.post(chat()) == (200, HIT)


async def test_a_refusal_that_comes_before_the_upload_ends_reaches_the_client():
    async def refuse(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(whole(b"too large", "413 Too Large", "Connection: close"))
        await answered.wait()
        writer.close()

    answered = asyncio.Event()
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        async with running(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as proxy:
            reader, writer = await connect(proxy.url, raw_post(bytes(2**24), path="/up/files"))
            assert (await reader.readuntil(b"too large")).startswith(b"HTTP/1.1 413 Too Large")
            writer.close()
        answered.set()


async def test_a_stalled_stream_holds_up_nothing_and_is_not_cut_off_for_its_length(
    proxy, upstream, skip_loop_time
):
    goes_on = asyncio.Event()
    upstream.will(head("200 OK", CHUNKED), goes_on, chunk(STREAM), chunk(b""))
    async with call(proxy) as stalled:
        await proxy.post(chat(salt="another"))
        await proxy.idle(290)
        assert len(probes_among(upstream.received)) == 1
        await skip_loop_time(20 * 60)
        goes_on.set()
        assert await stalled.read() == STREAM


async def test_an_hour_of_silence_is_a_visible_failure(proxy, upstream, skip_loop_time):
    upstream.will(stall)
    reader, writer = await connect(proxy.url, raw_post(chat()))
    await until(lambda: upstream.received)
    await skip_loop_time(3601)
    assert (await reader.readuntil(b"it timed out")).startswith(b"HTTP/1.1 502")
    await until(lambda: not upstream.connections)
    writer.close()
