"""The dashboard and the report's page, in headless Chromium."""

import json
import signal
import subprocess

import pytest

from keepwarm.simulator import Simulator
from tests.support.browser import browser
from tests.support.ledger import HOSTILE, call, miss, record
from tests.support.proxy import chat, running

LOOKS = [(1200, "light"), (1200, "dark"), (360, "light")]
# Whatever reaches past the window, or has to be scrolled to be read.
TOO_WIDE = """[...document.querySelectorAll("main *")]
    .filter(e => e.checkVisibility() && getComputedStyle(e).display != "inline")
    .filter(e => e.getBoundingClientRect().right > innerWidth
        || e.matches("main > *, .scroll") && e.scrollWidth > e.clientWidth)
    .map(e => e.outerHTML.slice(0, 80))"""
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
            assert await tab.value(f"document.querySelector('#{part} svg').clientHeight") > 50
        legend = await tab.value("document.querySelector('#timeline .chart').textContent")
        assert all(kind in legend for kind in ("hit", "rescue", "miss", "probe"))
        assert "expired" in await tab.value(text_of("#causes"))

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
