"""The machine sleeps, or its clock is set, at the worst moments."""

import asyncio
import sqlite3
import time
from contextlib import closing

import pytest

from keepwarm.store import files
from tests.support.proxy import chat, ledger_rows, running, until
from tests.support.upstream import CHUNKED, HIT, chunk, head, probes_among, whole

HOUR, DAY = 3600, 86_400


@pytest.mark.parametrize("mode", ["fixed", "smart", "auto"])
async def test_no_probe_follows_a_sleep_and_the_return_earns_nothing(upstream, mode):
    async with running(upstream.url, mode=mode) as proxy:
        await proxy.post(chat())
        await proxy.idle(100)
        proxy.time.slept += 2 * HOUR
        await proxy.idle(600)
        assert (await proxy.conversations())[0]["explanation"] == "expired during sleep"
        await proxy.post(chat(2))
    _, back = ledger_rows()
    assert back["gap_s"] > 2 * HOUR and back["saved"] == 0
    assert len(upstream.received) == 2


@pytest.mark.parametrize("jump", [-HOUR, -400 * DAY])
async def test_a_clock_that_is_set_back_changes_no_age_and_no_cadence(proxy, upstream, jump):
    await proxy.post(chat())
    await proxy.idle(100)
    proxy.time.slept += jump
    await proxy.idle(500)
    probes = ledger_rows("role = 'probe'")
    assert [probe["age_s"] for probe in probes] == pytest.approx([280, 280], abs=5)
    assert probes[0]["at"] == pytest.approx(time.time() + jump + 280, abs=30)


@pytest.mark.parametrize("jump", [-HOUR, HOUR])
async def test_a_stream_survives_a_jump_and_its_duration_is_never_negative(proxy, upstream, jump):
    upstream.will(head("200 OK", CHUNKED), jumped := asyncio.Event(), chunk(HIT), chunk(b""))
    async with proxy.client.post(f"{proxy.url}/chat/completions", json=chat()) as response:
        proxy.time.slept += jump
        jumped.set()
        assert await response.read() == HIT
    await proxy.status()
    assert ledger_rows()[0]["duration_s"] == pytest.approx(max(0, jump), abs=30)


async def test_a_sleep_just_as_a_probe_is_reserved_withdraws_it(proxy, upstream):
    await proxy.post(chat())
    with closing(sqlite3.connect(files.ledger_file(), isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        proxy.time.skipped += 281
        proxy.proxy.driver.wake()
        await asyncio.sleep(0.05)
        proxy.time.slept += HOUR
    await proxy.idle(10)
    assert len(upstream.received) == len(ledger_rows()) == 1
    assert (await proxy.conversations())[0]["next_probe_s"] is None


async def test_a_sleep_during_a_probe_is_not_taken_for_a_slow_provider(proxy, upstream):
    await proxy.post(chat())
    upstream.will(woke := asyncio.Event(), whole())
    proxy.time.skipped += 281
    await proxy.status()
    await until(lambda: probes_among(upstream.received))
    proxy.time.slept += 2 * HOUR
    woke.set()
    await proxy.idle(600)
    assert len(probes_among(upstream.received)) == 1
    await proxy.post(chat(2))
    assert (await proxy.conversations())[0]["next_probe_s"] == pytest.approx(280, abs=5)


async def test_each_day_has_one_daily_cap_however_often_the_clock_visits_it(upstream):
    async with running(upstream.url, dailycap="0.05") as proxy:
        noon = time.mktime((*time.localtime()[:3], 12, 0, 0, 0, 0, -1))
        proxy.time.slept = noon - time.time()
        sent = []
        for turn, jump in enumerate([0, 0, DAY, -DAY, DAY], 1):
            proxy.time.slept += jump
            await proxy.post(chat(turn))
            await proxy.idle(290)
            sent.append(len(probes_among(upstream.received)))
    assert sent == [1, 1, 2, 2, 2]
