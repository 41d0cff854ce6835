import re
from contextlib import asynccontextmanager

import aiohttp
import pytest

from keepwarm.control.spec import listen
from keepwarm.report.dashboard import serving
from keepwarm.simulator import Simulator
from keepwarm.store.files import ledger_file
from tests.support.ledger import call, record
from tests.support.proxy import chat, running


@asynccontextmanager
async def dashboard():
    """Yields a function that gets a path, relative to the page, as a status and a text."""
    with listen() as listener:
        async with serving(listener) as url, aiohttp.ClientSession() as client:
            assert url.startswith("http://127.0.0.1:")

            async def get(path="", headers=None, address=lambda url: url):
                async with client.get(address(url) + path, headers=headers) as response:
                    return response.status, await response.text()

            yield get


def revisions(page):
    return set(re.findall(r'data-revision="(.*?)"', page))


async def test_it_shows_a_running_conversation_and_its_countdown():
    async with dashboard() as get, Simulator("kimi") as provider:
        _, empty = await get()
        async with running(provider.url + "/v1", spec={"session": "live-one"}) as proxy:
            await proxy.post(chat())
            (_, part), (_, page) = await get("running"), await get()

    assert "No proxy is running" in empty
    assert "live-one" in part
    assert 200 < float(re.search(r'data-seconds="(.*?)"', part)[1]) <= 280
    assert "for 1 request" in page
    assert "Simulated" not in page
    assert revisions(empty) != revisions(page) == revisions(part)


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ({}, 200),
        ({"address": lambda url: url.rstrip("/")}, 200),
        ({"address": lambda url: url.rsplit("/", 2)[0] + "/"}, 403),
        ({"headers": {"Host": "rebound.example"}}, 403),
        ({"headers": {"Origin": "https://page.example"}}, 403),
        ({"path": "ledger.db"}, 404),
        ({"path": "?since=soon"}, 400),
    ],
)
async def test_only_its_own_url_on_loopback_is_served(how, status):
    record(call(session="my-secret-project"))
    async with dashboard() as get:
        answer, text = await get(**how)
    assert (answer, "my-secret-project" in text) == (status, status == 200)


async def test_a_damaged_ledger_is_named_on_the_page(home):
    home.mkdir()
    ledger_file().write_text("not a database")
    async with dashboard() as get:
        (status, page), (running_status, _) = await get(), await get("running")
    assert (status, running_status) == (200, 200)
    assert "ledger.db cannot be used" in page
