import asyncio
import gzip
import json
import subprocess
import sys
import urllib.request

import aiohttp
import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.simulator import Fault, Simulator
from keepwarm.simulator.codings import CODINGS, encoded
from tests.support.systems import OWN_TERMINAL, press_ctrl_c

CHAT = {"model": "kimi-k3", "messages": [{"role": "user", "content": "word " * 1000}]}
STREAM = {**CHAT, "stream": True}


@pytest.fixture
async def simulator():
    async with Simulator(clock=lambda: 1000.0) as running:
        yield running


@pytest.fixture
async def post(simulator):
    async with aiohttp.ClientSession(simulator.url) as session:

        async def post(body=CHAT, path="/v1/chat/completions", **options):
            payload = {"data": body} if isinstance(body, bytes) else {"json": body}
            async with session.post(path, **payload, **options) as response:
                response.received = await response.read()
                return response

        yield post


async def test_the_log_holds_each_call_and_the_clock_can_be_moved(simulator, post):
    await post(path="/a/b/chat/completions?x=1", headers={"X-Mine": "yes"})
    simulator.advance(299)
    await post()
    simulator.advance(300)
    response = await post()

    first = simulator.calls[0]
    assert (first.path, first.headers["x-mine"]) == ("/a/b/chat/completions?x=1", "yes")
    assert first.json == CHAT
    assert [(call.time, call.cached_tokens, call.written_tokens) for call in simulator.calls] == [
        (1000, 0, 1024),
        (1299, 1024, 0),
        (1599, 0, 1024),
    ]
    assert simulator.calls[-1].sent == response.received


async def test_keys_can_change_while_it_runs(simulator, post):
    simulator.keys = {"old"}
    before = await post(headers={"Authorization": "Bearer old"})
    simulator.keys = {"new"}
    after = await post(headers={"Authorization": "Bearer old"})
    renewed = await post(headers={"x-api-key": "new"})
    assert [before.status, after.status, renewed.status] == [200, 401, 200]


async def test_a_subscription_can_admit_only_agents(simulator, post):
    simulator.change(agents_only=True)
    assert (await post()).status == 403
    assert (await post(headers={"User-Agent": "pi/1.10.0"})).status == 200


async def test_faults_strike_in_order_and_leave_the_cache_alone(simulator, post):
    simulator.fail("429:30s", "html", "balance")
    limited, gateway, broke, _ = [await post() for _ in range(4)]

    assert (limited.status, limited.headers["Retry-After"]) == (429, "30")
    assert (gateway.status, gateway.content_type) == (504, "text/html")
    assert json.loads(broke.received)["error"]["type"] == "exceeded_current_quota_error"
    assert (simulator.calls[-1].status, simulator.calls[-1].cached_tokens) == (200, 0)


async def test_a_fault_can_wait_for_a_probe(simulator, post):
    simulator.fail(Fault(status=400, unstreamed_only=True))
    assert [(await post(body)).status for body in (STREAM, CHAT, CHAT)] == [200, 400, 200]


@pytest.mark.parametrize("body", [CHAT, STREAM])
@pytest.mark.parametrize(
    ("fault", "error"),
    [("reset", aiohttp.ClientConnectionError), ("truncate", aiohttp.ClientPayloadError)],
)
async def test_a_dropped_connection_breaks_the_client(simulator, post, body, fault, error):
    simulator.fail(fault)
    with pytest.raises(error):
        await post(body)


async def test_a_stream_can_fail_inside_a_200(simulator, post):
    simulator.fail("stream-error", "cut")
    errored, cut = await post(STREAM), await post(STREAM)

    assert errored.status == cut.status == 200
    assert "error" in json.loads(errored.received.split(b"data: ")[-1])
    assert b"[DONE]" not in errored.received + cut.received


async def test_a_hung_call_notices_that_its_client_left(simulator, post):
    simulator.fail("hang")
    waiting = asyncio.create_task(post())
    [call] = await asyncio.to_thread(simulator.wait_for, 1)
    assert not waiting.done()
    waiting.cancel()
    while not call.abandoned:
        await asyncio.sleep(0.005)
    assert call.sent == b""


@pytest.mark.parametrize("coding", CODINGS)
async def test_every_coding_works_both_ways(simulator, post, coding):
    simulator.compression = coding
    packed = b"".join(encoded([json.dumps(STREAM).encode()], coding))
    response = await post(packed, headers={"Content-Encoding": coding})

    assert response.headers["Content-Encoding"] == coding
    assert response.received.endswith(b"data: [DONE]\n\n")
    assert (simulator.calls[0].body, simulator.calls[0].json) == (packed, STREAM)


async def test_a_body_in_the_wrong_coding_is_refused(post):
    assert (await post(gzip.compress(b"{}"), headers={"Content-Encoding": "zstd"})).status == 400


async def test_a_paced_stream_arrives_an_event_at_a_time(simulator):
    simulator.pace = 3600
    async with aiohttp.request("POST", f"{simulator.url}/chat/completions", json=STREAM) as reply:
        first = await reply.content.readuntil(b"\n\n")
    assert simulator.calls[0].sent == first


async def test_a_stalled_stream_ends_when_it_is_let_go(simulator):
    simulator.stalls = lambda call: simulator.now() < call.time + 90
    async with aiohttp.request("POST", f"{simulator.url}/chat/completions", json=STREAM) as reply:
        await reply.content.readuntil(b"\n\n")
        simulator.advance(90)
        assert (await reply.read()).endswith(b"[DONE]\n\n")
    assert simulator.calls[0].ended == 1090


async def test_a_regional_profile_on_bedrock_costs_a_tenth_more(simulator, post):
    body = {"anthropic_version": "bedrock", "max_tokens": 99, "messages": CHAT["messages"]}
    for region in ("global", "us"):
        simulator.advance(3600)
        await post(body, f"/model/{region}.anthropic.claude-opus-5/invoke")
    everywhere, regional = (call.usd for call in simulator.calls)
    assert regional * 10 == everywhere * 11 > 0


def test_the_command_prints_its_url_and_each_call():
    flags = ["--port", "0", "--lifetime", "2s", "--no-renews", "--block", "100", "--fault", "ok"]
    command = [sys.executable, "-m", "keepwarm", "simulate", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **OWN_TERMINAL) as process:
        try:
            banner = process.stdout.readline()
            url = f"{banner.split()[-1]}/chat/completions"
            urllib.request.urlopen(url, json.dumps(CHAT).encode()).close()
            line = process.stdout.readline()
        finally:
            press_ctrl_c(process)

    assert "lifetime 2s" in banner
    assert "200  prompt 1,254  cached 0  written 1,200" in line
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--fault", "melt"], "unknown fault 'melt'"),
        (["--miss-rate", "nan"], "from 0 to 1"),
        (["--block", "0"], "at least one token"),
        (["--lifetime", "5"], "with a unit"),
    ],
)
def test_a_wrong_flag_is_named(flags, message):
    result = CliRunner().invoke(main, ["simulate", *flags])
    assert result.exit_code == 2
    assert message in result.output


def test_a_port_in_use_is_named():
    with Simulator() as other:
        result = CliRunner().invoke(main, ["simulate", "--port", other.url.rpartition(":")[2]])
    assert result.exit_code == 1
    assert "--port 0" in result.output
