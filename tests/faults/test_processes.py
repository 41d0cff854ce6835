"""Real `keepwarm serve` processes, which are killed and whose disk fills."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from random import Random
from subprocess import PIPE

import aiohttp
import psutil
import pytest

from keepwarm.control import registry
from keepwarm.store import files
from keepwarm.store.ledger import Ledger
from keepwarm.store.spool import count_spooled
from tests.faults.test_storm import new_token
from tests.support.audit import assert_ledger_is_whole, assert_nothing_private
from tests.support.ledger import reported
from tests.support.proxy import KEY, chat, ledger_rows, until
from tests.support.systems import only_linux_has, windows_lacks
from tests.support.upstream import HIT, MISS_COST, PROBE_COST, probes_among, stall, whole

PROBES = "role = 'probe'"
ACCESS_TOKEN = "a-made-up-access-token"


@asynccontextmanager
async def served(upstream, home, path="", **settings):
    settings = {"enabled": "true", "mode": "fixed", "interval": "0.05s", "cap": 0, **settings}
    settings["route.up.provider"] = "per-token"
    options = [f"--route=up={upstream.url}{path}", *(f"--set={k}={v}" for k, v in settings.items())]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "keepwarm", "serve", "--port=0", "--json", *options,
        stdout=PIPE, stderr=PIPE,
    )  # fmt: skip
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        said = b"".join(await process.communicate()).decode()
    assert "Traceback" not in said and " failed: " not in said
    assert_nothing_private(home, said)


async def url_of(process):
    return json.loads(await process.stdout.readline())["url"] + "/up/chat/completions"


async def post(url, body, key=KEY):
    headers = {"Authorization": f"Bearer {key}", "X-Keepwarm-Token": ACCESS_TOKEN}
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        assert await response.read() == HIT


async def until_all_show(reason):
    return await until_all(lambda conversation: conversation["reason"] == reason)


async def until_all(condition):
    """Waits for every conversation of every proxy, and returns the number of proxies."""
    async with asyncio.timeout(300):  # Wine is slow to pass the ledger's lock around.
        while True:
            statuses = [proxy.ask("status", timeout_s=60) for proxy in registry.running_proxies()]
            sessions = [session for status in statuses for session in status["sessions"]]
            if {condition(c) for s in sessions for c in s["conversations"]} == {True}:
                return len(statuses)
            await asyncio.sleep(0.05)


async def test_eight_processes_share_the_daily_cap_while_four_are_killed(upstream, home):
    """Two die with a probe under way, and two at whatever they are doing when another's comes."""
    random, most_probes = Random(1), 300
    fates = dict(zip(sorted(random.sample(range(20, 150), 4)), ["own", "other"] * 2, strict=True))
    all_hold_one, alive, unknown = asyncio.Event(), {}, []

    def answer():
        arrived, request = len(probes_among(upstream.received)), upstream.received[-1]
        if not probes_among([request]):
            return [whole()]
        if arrived > len(ledger_rows(PROBES)):
            unknown.append(arrived)
        sender, fate = json.loads(request.body)["user"], fates.get(arrived)
        if fate:
            is_own = fate == "own" and sender in alive
            alive.pop(sender if is_own else random.choice(sorted(alive.keys() - {sender}))).kill()
        return [stall] if sender not in alive else [all_hold_one, whole()]

    upstream.otherwise = answer
    async with AsyncExitStack() as stack:
        dailycap = f"{(most_probes + 0.5) * PROBE_COST / 10**12:.6f}"
        for name in "abcdefgh":
            # Each has its own upstream, or the breaker would stop them before the cap does.
            process = served(upstream, home, f"/{name}", dailycap=dailycap)
            alive[name] = await stack.enter_async_context(process)
        urls = {name: await url_of(process) for name, process in alive.items()}
        requests = [(name, {"user": name, **chat(salt=salt)}) for name in urls for salt in "xy"]
        await asyncio.gather(*(post(urls[name], request) for name, request in requests))
        await until(lambda: len(probes_among(upstream.received)) == len(requests))
        all_hold_one.set()
        await until(lambda: len(alive) == 4, timeout_s=60)
        await until(lambda: len(registry.running_proxies()) == 4)
        assert await until_all_show("dailycap") == 4
        for name in alive:
            await post(urls[name], chat(salt="afterwards"))

    rows = ledger_rows(PROBES)
    assert unknown == []
    assert all(row["cost"] == (MISS_COST if row["estimated"] else PROBE_COST) for row in rows)
    spent = sum(row["cost"] for row in rows)
    assert most_probes * PROBE_COST - PROBE_COST < spent < most_probes * PROBE_COST + MISS_COST
    # Each conversation of a killed process may have reserved one probe that never left.
    assert len(rows) - 8 <= len(probes_among(upstream.received)) <= len(rows)
    assert sum(row["estimated"] for row in rows) >= 2
    assert len({row["process"] for row in rows}) == 8
    assert_ledger_is_whole()


@pytest.mark.parametrize(
    "is_gateway", [False, pytest.param(True, marks=windows_lacks("the sockets for a gateway"))]
)
async def test_two_processes_share_the_daily_cap_of_a_token_that_rotates(
    upstream, home, monkeypatch, is_gateway
):
    if is_gateway:
        monkeypatch.setenv("KEEPWARM_ACCESS_TOKEN", ACCESS_TOKEN)
    dailycap = f"{5.5 * PROBE_COST / 10**12:.6f}"
    async with (
        served(upstream, home, dailycap=dailycap) as one,
        served(upstream, home, dailycap=dailycap) as other,
    ):
        urls = [await url_of(one), await url_of(other)]
        for turn in (1, 2, 3):
            for number, url in enumerate(urls):
                await post(url, chat(turn, salt=str(number)), new_token("ann", f"{turn}{number}"))
            await until_all_show("dailycap")
    assert len(probes_among(upstream.received)) == len(ledger_rows(PROBES)) == 5
    assert {bool(row["payer"]) for row in ledger_rows(PROBES)} == {is_gateway}


async def test_a_kill_under_a_locked_ledger_loses_no_row(upstream, home):
    async with served(upstream, home, enabled="false") as process:
        url = await url_of(process)
        await until(files.ledger_file().exists)
        with Ledger() as ledger, ledger.database.writing():
            for turn in range(1, 51):
                await post(url, chat(turn))
            await until(lambda: count_spooled() == 50)
            process.kill()
    assert reported()["requests"] == 50


@only_linux_has("limits on the files of another process")
async def test_a_kill_on_a_full_disk_is_not_silent(upstream, home):
    async with served(upstream, home, enabled="false") as process:
        url = await url_of(process)
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        await post(url, chat())
        await until(lambda: list(home.glob("faults/*.json")))
    assert "could not be written" in registry.lasting_warnings()[0]


@only_linux_has("limits on the files of another process")
async def test_a_full_disk_stops_probes_and_loses_no_row(upstream, home):
    """A limit on the size of the process's files fails its writes, as a full disk would."""
    unlimited = psutil.Process().rlimit(psutil.RLIMIT_FSIZE)
    async with served(upstream, home) as process:
        url = await url_of(process)
        await post(url, chat())
        await until(lambda: probes_among(upstream.received))
        # Part-way through a write, and then with no room at all.
        for room in (os.path.getsize(f"{files.ledger_file()}-wal") + 100_000, 0):  # noqa: PTH202
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (room, unlimited[1]))
            await until_all_show("ledger")
        await until_all(lambda one: one["probes"] >= len(ledger_rows(PROBES)))
        sent = len(probes_among(upstream.received))
        for turn in range(2, 7):
            await post(url, chat(turn))
            # Its probe is overdue by then, and has been turned down.
            await until_all(lambda one: one["idle_s"] > 0.05 and one["reason"] == "ledger")
        assert len(probes_among(upstream.received)) == sent

        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, unlimited)
        await until(lambda: len(probes_among(upstream.received)) > sent)
        process.terminate()
        assert await process.wait() == 0
    assert len(ledger_rows("role = 'main'")) == 6
    assert len(ledger_rows(PROBES)) >= len(probes_among(upstream.received))
    assert_ledger_is_whole()
