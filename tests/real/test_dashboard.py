"""The dashboard and the report's page, in headless Chromium."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack

import aiohttp
import pytest

from keepwarm.engine.protocol import Signal
from keepwarm.simulator import Simulator
from tests.support.browser import browser
from tests.support.ledger import HOSTILE, call, miss, probe, record
from tests.support.proxy import chat, ledger_rows, running
from tests.support.real_agents import set_up_claude
from tests.support.real_session import RUN, session_of

LOOKS = [(1200, "light"), (1200, "dark"), (360, "light")]
# Whatever reaches past the window, or has to be scrolled to be read.
TOO_WIDE = """[...document.querySelectorAll("main *")]
    .filter(e => e.checkVisibility() && getComputedStyle(e).display != "inline")
    .filter(e => e.getBoundingClientRect().right > innerWidth
        || e.matches("main > *, .scroll") && e.scrollWidth > e.clientWidth)
    .map(e => e.outerHTML.slice(0, 80))"""
BROKEN_NUMBERS = """[...document.querySelectorAll(".cards dd:not([class])")]
    .filter(e => e.clientHeight > 40 || e.scrollWidth > e.clientWidth).map(e => e.innerText)"""
# The lowest contrast between the page and any text or mark on it, as WCAG defines it.
CONTRAST = """(() => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
        .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
        .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
    const paper = light(getComputedStyle(document.body).backgroundColor);
    const inks = [...document.querySelectorAll("p, td, th, span, dd, text, circle")]
        .map(e => light(getComputedStyle(e)[e instanceof SVGElement ? "fill" : "color"]));
    return Math.min(...inks.map(ink => Math.max(ink / paper, paper / ink)));
})()"""


def text_of(selector):
    return f"(document.querySelector('{selector}')?.innerText ?? '')"


def row(session, part=""):
    return f'#running [data-key="{session}"] {part}'


async def point_at(tab, selector):
    box = f"document.querySelector('{selector}').getBoundingClientRect().toJSON()"
    box = await tab.value(box)
    spot = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    await tab.call("Input.dispatchMouseEvent", type="mouseMoved", **spot)
    return spot


async def click(tab, spot):
    for kind in ("mousePressed", "mouseReleased"):
        await tab.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **spot)


@pytest.fixture
async def tab(tmp_path):
    async with browser(tmp_path / "profile") as tab:
        yield tab


async def assert_reads_well(tab, url):
    for width, scheme in LOOKS:
        await tab.open(url, width=width, scheme=scheme)
        assert await tab.value(TOO_WIDE) == []
        assert await tab.value(CONTRAST) >= 4.5
    assert tab.complaints == []
    assert all(address.startswith((url, "data:")) for address in tab.fetched)


async def test_the_demo_fills_every_part_and_leaves_the_users_ledger_alone(sandbox, home, tab):
    with sandbox.start("keepwarm", "demo", "--dashboard", "--json", stdout=subprocess.PIPE) as demo:
        await assert_reads_well(tab, url := json.loads(demo.stdout.readline())["url"])
        assert "Simulated data" in await tab.value(text_of("header"))
        for part in ("net", "timeline", "survival"):
            assert await tab.value(f"document.querySelector('#{part} .chart').clientHeight") > 50
        legend = await tab.value("document.querySelector('#timeline .chart').textContent")
        assert all(kind in legend for kind in ("hit", "rescue", "miss", "probe"))
        for part, words in {
            "#causes": ("expiry", "an instruction file", "an MCP server"),
            "#by-project": ("acme/api", "globex/api"),
            "#running": ("held until",),
            "#totals": ("Waiting saved",),
        }.items():
            text = await tab.value(text_of(part))
            assert [word for word in words if word not in text] == []

        await tab.open(url + "?since=7d")
        for width in (320, 375, 700, 820, 1024, 1100, 1200, 1440):
            size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
            await tab.call("Emulation.setDeviceMetricsOverride", **size)
            assert await tab.value(TOO_WIDE) == await tab.value(BROKEN_NUMBERS) == [], width

        await tab.open(url)
        countdown = await tab.value(text_of("[data-seconds]"))
        assert countdown
        await tab.until(f"{text_of('[data-seconds]')} != '{countdown}'")

        loser = await tab.value(text_of("#lost a"))
        await tab.value("document.querySelector('#lost a').click()")
        await tab.until(f"{text_of('#timeline h2')}.includes('{loser}')")

        demo.send_signal(signal.SIGINT)
        assert demo.wait(20) == 0
        await tab.until("!document.getElementById('offline').hidden")
    assert not home.exists()


async def test_an_empty_page_fills_by_itself_when_an_agent_starts(sandbox, tab):
    with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
        await assert_reads_well(tab, json.loads(dashboard.stdout.readline())["url"])
        assert "No requests yet" in await tab.value(text_of("main"))

        async with (
            Simulator("kimi") as provider,
            running(provider.url + "/v1", spec={"session": "<i>new</i>"}) as proxy,
        ):
            await proxy.post(chat())
            await tab.until(f"{text_of('#running')}.includes('<i>new</i>')")
            await tab.until(f"{text_of('#totals')}.includes('for 1 request')")

            await tab.value("document.querySelector('summary').click()")
            await proxy.post(chat(2))
            await tab.until(f"{text_of('#totals')}.includes('for 2 requests')")
            assert await tab.value("document.querySelector('details').open")
        await tab.until(f"{text_of('#running')}.includes('No proxy is running')")


async def test_the_saved_page_needs_no_server_and_keeps_names_as_text(sandbox, tab):
    names = dict.fromkeys(("session", "agent", "model"), HOSTILE + "W" * 100)
    record(miss(None, "model_changed", detail=names["model"], **names), call(saved="1", **names))
    sandbox.run("keepwarm", "report", "--html", "report.html")

    await assert_reads_well(tab, (sandbox.project / "report.html").as_uri())
    assert "<script>alert(1)</script>" in await tab.value(text_of("#by-model"))
    assert await tab.value("document.scripts.length") == 0


async def test_a_resumed_and_compacted_session_shows_every_call(sandbox, tab):
    with Simulator(style="anthropic", lifetime=3) as provider:
        set_up_claude(sandbox, provider.url)
        sandbox.run("keepwarm", "set", "route.anthropic.lifetime=3s", "mode=fixed", "enabled=true")
        with session_of(sandbox, provider, "claude", ready="waiting for a request") as session:
            session.say("Hello there.")
            while len(session.probes()) < 4:
                session.next_probe()
            session.screen.submit("/compact")
            session.wait_for_release()
            session.leave()
        sandbox.run(*RUN, "--", "claude", "--continue", "-p", "And after that?")
    (name,) = {row["session"] for row in ledger_rows("role = 'main'")}
    rows = ledger_rows(f"session = '{name}'")
    assert len({row["process"] for row in rows}) == 2

    with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
        await tab.open(f"{json.loads(dashboard.stdout.readline())['url']}?session={name}")
        calls = await tab.value("[...document.querySelectorAll('tr.call')].map(e => e.innerText)")
        assert len(calls) == len(rows)
        assert sum("rescue" in call for call in calls) == 1
        probes = sum(row["role"] == "probe" for row in rows)
        assert f"{probes} probes" in await tab.value(text_of("tr.subtotal"))


async def test_selection_stays_through_a_refresh_and_a_suspended_server_is_noticed(sandbox, tab):
    record(call(saved="1"))
    with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
        await tab.open(json.loads(dashboard.stdout.readline())["url"], width=375)
        await tab.value("getSelection().selectAllChildren(document.querySelector('.saved dt'))")
        await tab.value("document.querySelector('summary').focus()")
        record(call(saved="1"))
        await tab.until(f"{text_of('#totals')}.includes('for 2 requests')")
        assert await tab.value("getSelection().toString().toLowerCase()") == "saved"
        assert await tab.value("document.activeElement.tagName") == "SUMMARY"

        await tab.value("scrollTo(0, document.body.scrollHeight)")
        dashboard.send_signal(signal.SIGSTOP)
        box = "document.getElementById('offline').getBoundingClientRect()"
        await tab.until(f"{box}.height > 0 && {box}.top >= 0 && {box}.bottom <= innerHeight")


async def test_a_click_meets_the_session_that_was_pointed_at_and_the_timeline_stays(sandbox, tab):
    async with Simulator("kimi") as provider, running(provider.url + "/v1") as proxy:

        async def ask(session, turns=1):
            await proxy.post(chat(turns, salt=session), headers={"x-keepwarm-session": session})

        for session in ("leaves", "busy", "aimed-at"):
            await ask(session)
        with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
            await tab.open(json.loads(dashboard.stdout.readline())["url"])
            spot = await point_at(tab, row("aimed-at", ".done"))
            proxy.proxy.control.signal("leaves", Signal.EXITED)
            await proxy.idle(400, provider)
            await ask("busy", 2)
            await tab.until(f"{text_of('#totals')}.includes('by 1 rescue')")
            assert not await tab.value(text_of(row("leaves")))
            assert "aimed-at" in await tab.value(text_of("#timeline h2"))
            await click(tab, spot)
            await tab.until(text_of("output.success"))

            await point_at(tab, "h1")
            await click(tab, await point_at(tab, row("busy", ".hold")))
            await tab.call("Input.insertText", text="1h")
            await click(tab, await point_at(tab, ":modal .primary"))
            assert "a hold of 1h costs" in await tab.until(text_of(":modal output.refusal"))
            await click(tab, await point_at(tab, ":modal [name=force]"))
            await tab.until(f"{text_of(row('busy'))}.includes('held until')")
        sessions = {s["session"]: s["conversations"][0] for s in (await proxy.status())["sessions"]}
    assert sessions["aimed-at"]["state"] == "released"
    assert sessions["busy"]["held_for_s"] == pytest.approx(3600, abs=60)
    assert tab.complaints == []


async def test_a_suspended_proxy_is_named_and_its_answer_waits_in_its_own_dialog(sandbox, tab):
    with Simulator("kimi") as provider, ExitStack() as stack:

        def start(*arguments):
            command = sandbox.start("keepwarm", *arguments, "--json", stdout=subprocess.PIPE)
            process = stack.enter_context(command)
            return process, json.loads(process.stdout.readline())["url"]

        serve = ("serve", "--port", "0", "--route", f"up={provider.url}", "--set", "enabled=true")
        serve += ("--set", "route.up.provider=kimi")
        proxies = {name: start(*serve, "--set", "mode=fixed") for name in ("slow", "quick")}
        async with aiohttp.ClientSession() as client:
            for name, (_, url) in proxies.items():
                headers = {"x-keepwarm-session": name}
                await client.post(f"{url}/up/v1/chat/completions", json=chat(), headers=headers)
        await tab.open(start("dashboard")[1])
        slow, _ = proxies["slow"]
        slow.send_signal(signal.SIGSTOP)
        stack.callback(slow.send_signal, signal.SIGCONT)
        await click(tab, await point_at(tab, row("slow", ".done")))
        assert await tab.value(text_of("output.pending"))
        await click(tab, await point_at(tab, row("quick", ".hold")))
        await tab.until(f"{text_of(row('slow'))}.includes('Not answering')")

        slow.send_signal(signal.SIGCONT)
        assert "Done: slow" in await tab.until(text_of("dialog:has(.success)"))
        assert "Hold: quick" in await tab.value(text_of(":modal"))
        assert await tab.value(text_of(":modal output")) == ""


async def test_a_refresh_and_going_back_leave_the_user_where_they_were(sandbox, tab):
    now, fold = time.time(), "#by-session .unfold input"
    record(
        *(call(now - 100 - n, session=f"s{n}") for n in range(120)), probe(now - 99, session="s0")
    )
    with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
        await tab.open(json.loads(dashboard.stdout.readline())["url"])
        await tab.value("document.querySelector('#by-session [data-key=s11] a').focus()")
        await tab.value("""{
            const text = document.querySelector('.verdict .muted').firstChild;
            const at = text.data.indexOf('and');
            getSelection().setBaseAndExtent(text, at, text, at + 3) }""")
        record(call(session="s0"), probe(session="s0"), call(session="new"))
        await tab.until(f"{text_of('.verdict')}.includes('2 requests and 2 probes')")
        assert await tab.value("getSelection().toString()") == "and"
        assert await tab.value(
            "document.activeElement.closest('.folded').innerText.includes('s11')"
        )

        await tab.value(f"document.querySelector('{fold}').click()")
        await tab.value("document.querySelector('#by-session [data-key=s50] a').scrollIntoView()")
        place = await tab.value("scrollY")
        await tab.value("document.querySelector('#by-session [data-key=s50] a').click()")
        await tab.until(f"{text_of('#timeline h2')}.includes('s50')")
        await tab.value("history.back()")
        await tab.until(f"!location.search && document.querySelector('{fold}')?.checked")
        await tab.until(f"Math.abs(scrollY - {place}) < 60")

        await tab.value("document.querySelector('#by-session p.folded a').click()")
        first_new = "document.querySelector('#by-session [data-key=s99]')?.getBoundingClientRect()"
        await tab.until(
            f"{first_new}?.height && {first_new}.top > 0 && {first_new}.top < innerHeight"
        )


async def test_a_session_that_ends_under_the_pointer_says_so_and_offers_nothing(sandbox, tab):
    async with Simulator("kimi") as provider, running(provider.url + "/v1") as proxy:
        await proxy.post(chat(), headers={"x-keepwarm-session": "leaves"})
        with sandbox.start("keepwarm", "dashboard", "--json", stdout=subprocess.PIPE) as dashboard:
            await tab.open(json.loads(dashboard.stdout.readline())["url"])
            await point_at(tab, row("leaves", ".done"))
            proxy.proxy.control.signal("leaves", Signal.EXITED)
            await tab.until(f"{text_of(row('leaves'))}.includes('Ended')")
            shown = await tab.value(text_of(row("leaves")))
            assert [word for word in ("Hold", "Done", "next probe") if word in shown] == []
