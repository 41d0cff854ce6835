"""A ledger that is locked, damaged or gone stops probes, and never real traffic."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager, nullcontext
from random import Random

import pytest

from keepwarm.control.registry import lasting_warnings
from keepwarm.store import files
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import probe_times, read_ledger
from keepwarm.store.spool import count_spooled, spool
from tests.support.audit import assert_ledger_is_whole
from tests.support.ledger import keepwarm, probe, reported
from tests.support.proxy import chat, ledger_rows, running, until
from tests.support.systems import windows_lacks
from tests.support.upstream import HIT, MISS_COST, probes_among, whole

PAGE = 4096


@contextmanager
def locked():
    with closing(sqlite3.connect(files.ledger_file(), isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("keepwarm.store.database.LOCK_WAIT_S", 0.02)


async def reasons(proxy):
    return [conversation["reason"] for conversation in await proxy.conversations()]


def remove_ledger():
    for path in files.ledger_file().parent.glob("ledger.db*"):
        path.unlink()


async def test_a_real_request_does_not_wait_for_the_ledger(monkeypatch, upstream):
    monkeypatch.setattr("keepwarm.store.database.LOCK_WAIT_S", 60)
    async with running(upstream.url) as proxy:
        await proxy.status()
        with locked():
            async with asyncio.timeout(20):
                for turn in range(1, 6):
                    url = f"{proxy.url}/chat/completions"
                    async with proxy.client.post(url, json=chat(turn)) as response:
                        assert await response.read() == HIT
                    await asyncio.sleep(0.03)  # By now the ledger's thread is stuck on the lock.
    assert len(ledger_rows()) == 5


async def test_a_lock_stops_probes_while_it_lasts_and_loses_no_row(impatient, proxy, upstream):
    await proxy.post(chat())
    with locked():
        await proxy.idle(285)
        assert await proxy.post(chat(salt="another")) == (200, HIT)
        assert await reasons(proxy) == ["ledger", "ledger"]
        assert "locked" in (await proxy.status())["warnings"][0]
        assert probes_among(upstream.received) == []
    await until(lambda: probes_among(upstream.received))
    assert (await proxy.status())["warnings"] == []
    assert [row["role"] for row in ledger_rows()] == ["main", "main", "probe"]


async def test_a_probe_that_ends_under_a_lock_is_settled_afterwards(impatient, proxy, upstream):
    await proxy.post(chat(), headers={"x-session-id": "s"})
    upstream.will(is_locked := asyncio.Event(), whole(b"", "529 Overloaded"))
    asked = asyncio.create_task(proxy.proxy.control.order("now", "s"))
    await until(lambda: probes_among(upstream.received))
    with locked():
        is_locked.set()
        await asked
        assert ledger_rows()[-1]["cost"] == MISS_COST
    await until(lambda: ledger_rows()[-1]["cost"] == 0)


def with_page_overwritten(data, table):
    with closing(sqlite3.connect(files.ledger_file())) as db:
        page = dict(db.execute("SELECT name, rootpage FROM sqlite_master"))[table]
    return data[: (page - 1) * PAGE] + b"?" * PAGE + data[page * PAGE :]


DAMAGES = {
    "not a database": lambda data: b"?" * len(data),
    "cut short": lambda data: data[: len(data) // 2],
    "its calls": lambda data: with_page_overwritten(data, "calls"),
    "its budgets": lambda data: with_page_overwritten(data, "budgets"),
}


@pytest.mark.parametrize("damage", DAMAGES)
async def test_a_damaged_ledger_is_left_as_it_is_until_the_user_moves_it(upstream, damage):
    async with running(upstream.url) as proxy:
        await proxy.post(chat())
    path = files.ledger_file()
    path.write_bytes(damaged := DAMAGES[damage](path.read_bytes()))

    async with running(upstream.url) as proxy:
        assert await proxy.post(chat(2)) == (200, HIT)
        await proxy.idle(285)
        assert await reasons(proxy) == ["ledger"]
        assert str(path) in (await proxy.status())["warnings"][0]
        assert probes_among(upstream.received) == []
        # The proxy keeps trying the file, and Windows moves none while it is open.
        files.replace(path, moved := path.with_name("damaged.db"))
        await until(lambda: probes_among(upstream.received))
    assert moved.read_bytes() == damaged
    assert [row["role"] for row in ledger_rows()] == ["main", "probe"]


async def test_a_proxy_that_meets_a_newer_ledger_forwards_and_asks_for_a_restart(proxy, upstream):
    await proxy.post(chat())
    with closing(sqlite3.connect(files.ledger_file())) as db:
        db.execute("PRAGMA user_version = 99")
        await proxy.idle(285)
        assert await proxy.post(chat(2)) == (200, HIT)
        assert "restart what is running" in (await proxy.status())["warnings"][0]
        assert probes_among(upstream.received) == []
        await until(lambda: count_spooled() == 1)


@windows_lacks("a way to delete an open file")
async def test_a_ledger_that_is_deleted_in_use_is_begun_again(proxy, upstream):
    await proxy.post(chat())
    remove_ledger()
    await proxy.idle(285)
    assert len(probes_among(upstream.received)) == 1
    assert [row["role"] for row in ledger_rows()] == ["probe"]


@windows_lacks("a way to delete an open file")
async def test_a_probe_is_never_settled_against_another_ledgers_row(upstream):
    async with running(upstream.url) as proxy:
        await proxy.post(chat())
        upstream.will(is_replaced := asyncio.Event(), whole())
        proxy.time.skipped += 281
        await proxy.status()
        await until(lambda: probes_among(upstream.received))
        remove_ledger()
        async with running(upstream.url) as other:
            for turn in (1, 2):
                await other.post(chat(turn, salt="other"))
        is_replaced.set()
        await until(lambda: ledger_rows("role = 'probe'"))
    assert [row["role"] for row in ledger_rows()] == ["main", "main", "probe"]
    assert_ledger_is_whole()


async def test_a_ledger_that_cannot_be_opened_stops_only_the_probes(upstream):
    files.ledger_file().mkdir(parents=True)
    async with running(upstream.url) as proxy:
        assert await proxy.post(chat()) == (200, HIT)
        await proxy.idle(290)
        assert await reasons(proxy) == ["ledger"]
    assert len(upstream.received) == 1


def count_by(reader):
    path = files.ledger_file()
    if reader == "report":
        return reported()["probes"]
    if reader == "dashboard":
        with read_ledger(path) as view:
            return sum(group.sums.probes for group in view.groups("day"))
    return sum(map(len, probe_times(path).values()))


@pytest.mark.parametrize("seed", range(6))
def test_every_reader_sees_every_row_once_or_is_told_how_many_wait(impatient, seed):
    dice, rows = Random(seed), 0
    with Ledger() as ledger:
        for _ in range(15):
            batch = [probe() for _ in range(dice.randint(1, 40))]
            rows += len(batch)
            dice.choice([ledger.record, lambda batch: spool(files.ledger_file(), batch, ())])(batch)
            with ledger.database.writing() if dice.random() < 0.5 else nullcontext():
                counted = count_by(dice.choice(["report", "dashboard", "whatif"]))
                assert counted + count_spooled() == rows
                assert (counted < rows) == ("not yet in the ledger" in keepwarm("report").stderr)
    assert reported()["probes"] == len(ledger_rows("role = 'probe'")) == rows


def test_asking_for_warnings_writes_no_row():
    spool(files.ledger_file(), [probe()], ())
    assert "1 row not yet in the ledger" in lasting_warnings()[0]
    assert not files.ledger_file().exists()
    assert (reported()["probes"], lasting_warnings()) == (1, [])
