"""One proxy for clients who are strangers to one another."""

import asyncio
import base64
import json
import signal
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from keepwarm.cli import main
from keepwarm.simulator import Fault, Simulator
from tests.support.gateway import TOKEN, gateway
from tests.support.proxy import KEY, chat, ledger_rows, running
from tests.support.systems import windows_lacks

GATEWAY = {"gateway": True, "secret": TOKEN}
SAME_SESSION = {"x-session-id": "work"}


def web_token(subject, signature):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": subject}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.{signature}"


@pytest.mark.parametrize(
    ("host", "token", "words"),
    [
        ("0.0.0.0", "", "needs a token"),
        ("::", " ", "needs a token"),
        ("0.0.0.0", "short", "16 to 256"),
        ("0.0.0.0", "a/token/with/slashes", "16 to 256"),
        ("gateway.example", TOKEN, "an IP address"),
    ],
)
@windows_lacks("the sockets for a gateway")
def test_it_refuses_to_start_open_to_all(host, token, words):
    result = CliRunner().invoke(
        main, ["serve", "--host", host], env={"KEEPWARM_ACCESS_TOKEN": token}
    )
    assert (result.exit_code, words in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("prefix", "headers", "status"),
    [
        (f"/{TOKEN}", {"Host": "gateway.example"}, 200),
        ("", {"X-Keepwarm-Token": TOKEN}, 200),
        ("", {}, 401),
        ("", {"X-Keepwarm-Token": TOKEN[:-1]}, 401),
        (f"/{TOKEN}x", {}, 401),
        (f"/{TOKEN}", {"Origin": "https://page.example"}, 403),
    ],
)
async def test_the_token_lets_a_client_in_and_goes_no_further(prefix, headers, status):
    seen = []

    async def note(request):
        seen.append(f"{request.raw_path} {dict(request.headers)}")
        return web.Response()

    async with RawTestServer(note) as up, running(str(up.make_url("/v1")), spec=GATEWAY) as proxy:
        url = f"{proxy.proxy.url.removesuffix(f'/{TOKEN}')}{prefix}/up/models"
        async with proxy.client.get(url, headers=headers) as response:
            assert response.status == status
    assert len(seen) == (status == 200) and TOKEN not in str(seen)


async def test_the_access_token_does_not_open_the_control_api():
    async with Simulator() as sim, running(sim.url, spec=GATEWAY) as proxy:
        url = proxy.proxy.url.replace(TOKEN, "_keepwarm/status")
        headers = {"Authorization": f"Bearer {TOKEN}", "X-Keepwarm-Token": TOKEN}
        async with proxy.client.get(url, headers=headers) as response:
            assert response.status == 401


@pytest.mark.parametrize("headers", [SAME_SESSION, {}])
@pytest.mark.parametrize("keys", [("sk-a", "sk-b"), (web_token("a", "1"), web_token("b", "1"))])
async def test_clients_with_one_prompt_and_one_session_name_stay_apart(keys, headers):
    async with Simulator() as sim, running(sim.url, spec=GATEWAY, interval="4m") as proxy:
        for turns, key in enumerate(keys, 1):
            await proxy.post(chat(turns), key=key, headers=headers)
        await proxy.idle(250, sim)
        sessions = (await proxy.status())["sessions"]
    assert [(s["requests"], s["hits"]) for s in sessions] == [(1, 1), (1, 1)]
    assert len({row["payer"] for row in ledger_rows("role = 'probe'")}) == 2


@pytest.mark.parametrize("headers", [SAME_SESSION, {}])
@pytest.mark.parametrize("limit", ["cap", "dailycap"])
@pytest.mark.parametrize(
    "token", [partial(web_token, "a"), "ya29.{}".format], ids=["jwt", "google"]
)
async def test_a_new_token_brings_no_new_cap(token, limit, headers):
    options = {"spec": GATEWAY, "interval": "4m", limit: "0.003"}  # Room for one probe.
    async with Simulator() as sim, running(sim.url, **options) as proxy:
        for turn in (1, 2, 3):
            await proxy.post(chat(turn), key=token(turn), headers=headers)
            await proxy.idle(250, sim)
    assert len(sim.calls) == 4


async def test_a_forged_token_takes_nothing_from_the_person_that_it_names():
    async with Simulator() as sim, running(sim.url, spec=GATEWAY, interval="4m") as proxy:
        await proxy.post(chat(), key=web_token("a", "true"), headers=SAME_SESSION)
        for forged in (chat(2), chat(salt="other")):
            sim.fail(Fault(status=401))
            await proxy.post(forged, key=web_token("a", "forged"), headers=SAME_SESSION)
        await proxy.idle(250, sim)
    first, _, _, probe = sim.calls
    assert probe.json["messages"] == first.json["messages"]
    assert probe.headers["Authorization"].endswith(".true")


@pytest.mark.parametrize("limit", ["cap", "dailycap"])
async def test_each_key_has_its_own_caps_which_outlast_a_restart(limit):
    async def pause_once(*keys):
        options = {"spec": GATEWAY, "interval": "4m", limit: "0.003"}  # Room for one probe.
        async with Simulator() as sim, running(sim.url, **options) as proxy:
            for key in keys:
                await proxy.post(chat(), key=key, headers=SAME_SESSION)
            await proxy.idle(500, sim)
            return len(sim.calls) - len(keys), [c["probes"] for c in await proxy.conversations()]

    assert await pause_once("sk-a") == (1, [1])
    assert await pause_once("sk-a", "sk-b") == (1, [1, 1])


@pytest.mark.parametrize(
    ("provider", "key"),
    [("kimi-coding", web_token("a", "1")), ("kimi-coding", KEY), ("kimi", "sk-ant-oat01-made-up")],
)
async def test_a_subscription_is_served_but_never_held(provider, key):
    options = {"spec": GATEWAY, "route": {"provider": provider}}
    async with Simulator() as sim, running(sim.url, **options) as proxy:
        assert (await proxy.post(chat(), key=key))[0] == 200
        (conversation,) = proxy.proxy.driver.engine._tracker.conversations.values()
        assert conversation.request.capture is None
        assert "subscription" in (await proxy.conversations())[0]["explanation"]


@windows_lacks("the sockets for a gateway")
async def test_an_operator_gets_health_metrics_and_a_log_without_secrets():
    scraper = {"Authorization": "Bearer made-up-metrics-token"}
    client = {"Authorization": f"Bearer {KEY}", "X-Keepwarm-Token": TOKEN}
    async with Simulator() as sim, aiohttp.ClientSession() as http:
        with gateway(sim.url, "--log-json", KEEPWARM_METRICS_TOKEN="made-up-metrics-token") as one:
            for turns in (1, 2):
                url = f"{one.url}/up/chat/completions"
                async with http.post(url, json=chat(turns), headers=client) as response:
                    assert response.status == 200
            lines = [await asyncio.to_thread(one.stderr.readline) for _ in range(2)]
            assert (await http.get(f"{one.url}/healthz")).status == 200
            for headers in (client, {"Authorization": f"Bearer {TOKEN}"}):
                assert (await http.get(f"{one.url}/metrics", headers=headers)).status == 401
            page = await (await http.get(f"{one.url}/metrics", headers=scraper)).text()

    assert [json.loads(line)["outcome"] for line in lines] == ["miss", "hit"]
    assert not any(secret in "".join([*lines, page]) for secret in (KEY, TOKEN, "wordword"))
    families = text_string_to_metric_families(page)
    values = {(s.name, s.labels.get("outcome")): s.value for f in families for s in f.samples}
    assert values["keepwarm_requests_total", "hit"] == 1
    assert values["keepwarm_held_conversations", None] == 1


@asynccontextmanager
async def stopped_midway():
    """A gateway that got SIGTERM with one reply half streamed and one request half uploaded."""
    go_on = asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(await request.read())
        await go_on.wait()
        await response.write(b" and the rest")
        return response

    async def slow_body():
        yield b"up"
        await go_on.wait()
        yield b"load"

    async with RawTestServer(answer) as up, aiohttp.ClientSession() as http:
        with gateway(up.make_url("/v1")) as process:
            url = f"{process.url}/{TOKEN}/up/x"
            upload = asyncio.ensure_future(http.post(url, data=slow_body()))
            stream = await http.post(url, data=b"start")
            while "in_flight 2" not in await (await http.get(f"{process.url}/metrics")).text():
                await asyncio.sleep(0.01)
            process.terminate()
            assert "2 requests" in await asyncio.to_thread(process.stderr.readline)
            yield process, stream, upload, go_on
            go_on.set()


@windows_lacks("SIGTERM")
async def test_sigterm_lets_streams_and_uploads_finish_and_takes_nothing_new():
    async with stopped_midway() as (process, stream, upload, go_on):
        with pytest.raises(ConnectionError):
            while True:
                _, writer = await asyncio.open_connection("127.0.0.1", urlsplit(process.url).port)
                writer.close()
        go_on.set()
        assert await stream.read() == b"start and the rest"
        assert await (await upload).read() == b"upload and the rest"
        assert await asyncio.to_thread(process.wait) == 0


@windows_lacks("SIGTERM")
async def test_a_second_signal_breaks_streams_visibly():
    async with stopped_midway() as (process, stream, upload, _):
        process.send_signal(signal.SIGINT)
        for broken in (stream.read(), upload):
            with pytest.raises(aiohttp.ClientError):
                await broken
        assert await asyncio.to_thread(process.wait) == 0
