import asyncio
import html
import json
import os
import re
import time
from contextlib import asynccontextmanager
from datetime import date, timedelta

import aiohttp
import pytest

from keepwarm.control.registry import Address, register
from keepwarm.control.spec import listen
from keepwarm.control.survey import survey
from keepwarm.report.dashboard import serving
from keepwarm.simulator import Simulator
from keepwarm.store.files import ledger_file
from tests.support.ledger import call, keepwarm, probe, record
from tests.support.proxy import chat, running, until

PRESS = {"session": "live-one"}


@asynccontextmanager
async def dashboard():
    """Yields a function that asks for a path, relative to the page, and gives a status and a text.

    With a `body`, it posts.
    """
    with listen() as listener:
        async with serving(listener) as url, aiohttp.ClientSession() as client:
            assert url.startswith("http://127.0.0.1:")

            async def get(path="", headers=None, address=lambda url: url, body=None):
                method, target = "GET" if body is None else "POST", address(url) + path
                async with client.request(method, target, headers=headers, json=body) as response:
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
        ({"path": "?page=last"}, 400),
        ({"path": "done", "body": {"session": 1}}, 400),
        ({"path": "reset", "body": PRESS}, 404),
        ({"path": "done", "body": PRESS, "headers": {"Origin": "https://page.example"}}, 403),
        ({"path": "done", "body": PRESS, "address": lambda url: url.rsplit("/", 2)[0] + "/"}, 403),
    ],
)
async def test_only_its_own_url_on_loopback_is_served(how, status):
    record(call(session="my-secret-project"))
    async with dashboard() as get:
        answer, text = await get(**how)
    assert (answer, "my-secret-project" in text) == (status, status == 200)


def buttons(page):
    return re.findall(r'data-order="(.*?)"', page)


async def test_done_reaches_every_proxy_and_a_costly_hold_takes_a_second_step():
    async with dashboard() as get, Simulator("kimi") as provider:

        async def press(button, **fields):
            return json.loads((await get(button, body=PRESS | fields))[1])

        async def shown(field):
            found, (_, page) = await asyncio.to_thread(survey), await get()
            assert not any(address.token in page for address, _ in found)
            return [bool(status["sessions"][0]["conversations"][0][field]) for _, status in found]

        url, spec = provider.url + "/v1", {"session": "live-one"}
        async with running(url, spec=spec) as one, running(url, spec=spec) as other:
            await one.post(chat())
            await other.post(chat(salt="other"))
            assert buttons((await get("running"))[1]) == ["hold", "done"]
            assert (await press("hold", duration="lunch"))["result"] == "error"
            refusal = await press("hold", duration="5h")
            assert (refusal["result"], refusal["forceable"]) == ("refusal", True)
            assert "--force" not in refusal["message"]
            assert await shown("held_for_s") == [False, False]

            assert (await press("hold", duration="5h", force=True))["result"] == "success"
            assert sorted(await shown("held_for_s")) == [False, True]  # The user returns to one.
            assert (await press("done"))["result"] == "success"
            assert await shown("next_probe_s") == [False, False]
            assert buttons((await get("running"))[1]) == ["hold"]
            for proxy in (one, other):
                await proxy.idle(400, provider)
            assert buttons((await get("running"))[1]) == []
        assert (await press("done"))["message"] == "that session has ended"


async def test_a_held_session_is_always_listed_with_its_time_and_is_not_yet_a_loser():
    async with dashboard() as get, Simulator("kimi") as provider:
        async with running(provider.url + "/v1") as proxy:
            await proxy.post(chat(), headers={"x-keepwarm-session": "live-one"})
            await get("hold", body=PRESS | {"duration": "20m"})
            await proxy.idle(300, provider)
            for name in map(str, range(22)):
                await proxy.post(chat(salt=name), headers={"x-keepwarm-session": name})
            (_, page), (_, everyone) = await get("?session=live-one"), await get("?everyone=1")
        _, afterwards = await get("?session=live-one")

    listed = re.findall(r'class="session" data-key="(.*?)"', page)
    assert listed == ["live-one", *map(str, range(2, 22))]
    assert everyone.count('class="session"') == 23
    assert re.search(r"held until \d\d:\d\d", page)
    assert "Not decided yet: 1 session" in page
    for advice in ("1 session lost money", "keepwarm done"):
        assert (advice in page, advice in afterwards) == (False, True)


async def test_a_running_row_has_the_ledgers_net_even_after_a_reset():
    record(call(session="live-one", saved="-0.25"))
    async with (
        dashboard() as get,
        Simulator("kimi") as provider,
        running(provider.url + "/v1", spec={"session": "live-one"}) as proxy,
    ):
        await proxy.post(chat())
        await proxy.proxy.control.order("reset", "live-one")
        assert "-$0.25" in (await get("running"))[1]


async def test_a_proxy_that_gives_no_answer_is_not_taken_for_none():
    with listen() as listener:
        port = listener.getsockname()[1]
    register("mute", Address(os.getpid(), "127.0.0.1", port, ""))
    async with dashboard() as get:
        _, page = await get()
    assert ("Not answering" in page, "No proxy is running" in page) == (True, False)
    assert "is not answering" in keepwarm("done").stderr


async def test_the_revision_follows_the_settings_and_the_day_as_well_as_the_ledger(
    home, monkeypatch
):
    record(call())
    async with dashboard() as get:

        async def revision():
            [found] = revisions((await get("running?since=today"))[1])
            return found

        now = time.time()
        monkeypatch.setattr(time, "time", lambda: now)
        first = await revision()
        (home / "settings.toml").write_text("not TOML")
        assert await revision() != first
        (home / "settings.toml").unlink()
        assert await revision() == first
        monkeypatch.setattr(time, "time", lambda: now + 86400)
        assert await revision() != first


async def test_a_damaged_ledger_is_named_on_the_page(home):
    home.mkdir()
    ledger_file().write_text("not a database")
    async with dashboard() as get:
        (status, page), (running_status, _) = await get(), await get("running")
    assert (status, running_status) == (200, 200)
    assert "ledger.db cannot be used" in page


async def test_a_running_row_counts_the_chosen_period_as_the_totals_do():
    record(probe(time.time() - 2 * 86400, session="live-one", cost="0.25"))
    async with (
        dashboard() as get,
        Simulator("kimi") as provider,
        running(provider.url + "/v1", spec={"session": "live-one"}) as proxy,
    ):
        await proxy.post(chat())
        assert "-$0.25" in (await get("running"))[1]
        assert "-$0.25" not in (await get("running?since=today"))[1]


async def test_seven_days_are_seven_whole_ones_and_the_start_is_shown():
    record(*(call(time.time() - days * 86400 - 1) for days in range(9)))
    async with dashboard() as get:
        link = re.search(r'href="([^"]*)">7 days', (await get())[1])[1]
        _, page = await get(html.unescape(link))
    assert "for 7 requests" in page
    assert f"since {date.today() - timedelta(days=6)} 00:00 {time.strftime('%Z')}" in page


async def test_probes_that_are_off_are_said_to_be_in_place_of_zeros():
    record(call())
    async with dashboard() as get:
        _, page = await get()
        keepwarm("on")
        _, afterwards = await get()
    assert ("Probes are off" in page, "Probes are off" in afterwards) == (True, False)
    assert "None sent" in page
    assert "Net over time" not in page


async def test_broken_settings_are_announced_once_with_or_without_a_proxy(home):
    async with dashboard() as get, Simulator("kimi") as provider:
        async with running(provider.url + "/v1") as proxy:
            await proxy.post(chat())
            (home / "settings.toml").write_text("not TOML")
            await until(lambda: proxy.proxy.driver.warnings())
            _, beside_a_proxy = await get()
        _, alone = await get()
    for page in (beside_a_proxy, alone):
        assert len(re.findall(r'class="notice">.*settings\.toml', page)) == 1


async def test_an_earlier_dashboards_address_says_what_to_do():
    async with dashboard() as get:
        _, text = await get(address=lambda url: url.rsplit("/", 2)[0] + "/earlier-secret/")
    assert "`keepwarm dashboard` has a new address" in text


async def test_names_that_differ_in_the_middle_are_told_apart():
    names = ("nightly-agent-frontend-main", "nightly-agent-backend-main")
    record(*(call(session=name, project="ci") for name in names))
    async with dashboard() as get:
        _, page = await get()
    assert all(f" · {name}</small>" in page for name in names)
