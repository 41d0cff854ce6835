"""Stops and caps, with real sockets and a real ledger."""

import asyncio
import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import aiohttp
import psutil
import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.control.registry import running_proxies
from keepwarm.money import from_usd
from keepwarm.simulator import Fault, Simulator
from keepwarm.store.files import ledger_file, settings_file
from keepwarm.store.settings import LiveSettings, snapshot
from tests.support.proxy import chat, ledger_rows, running, until
from tests.support.systems import windows_lacks

FORKING = """
import json, os, sys, time, urllib.request, keepwarm
options = {"enabled": True, "provider": "kimi", "mode": "fixed", "interval": 0.2}
with keepwarm.proxy(sys.argv[1], **options) as proxy:
    body = {"model": "kimi-k3", "messages": [{"role": "user", "content": "word" * 4000}]}
    urllib.request.urlopen(proxy.url + "/chat/completions", json.dumps(body).encode()).read()
    if os.fork() == 0:
        print(flush=True)
    time.sleep(100)
"""


def wait_for(proxy, condition):
    """The status of a proxy's one conversation, once it meets the condition."""
    deadline = time.monotonic() + 30
    while not condition(shown := proxy.ask("status")["sessions"][0]["conversations"][0]):
        assert time.monotonic() < deadline, shown
        time.sleep(0.02)
    return shown


async def test_off_reaches_a_running_proxy_past_a_broken_settings_file():
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat())
        settings_file().write_text("maxidle = soon")
        assert (await asyncio.to_thread(CliRunner().invoke, main, ["off"])).exit_code == 1
        await proxy.idle(300, sim)
        settings_file().write_text("enabled = true")
        await proxy.post(chat(2))
        await proxy.idle(300, sim)
    assert len(sim.calls) == 2


async def test_a_draining_proxy_sends_no_probe():
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat())
        await proxy.proxy.drain()
        await proxy.idle(1000, sim)
    assert len(sim.calls) == 1


@windows_lacks("fork")
def test_a_forked_worker_does_not_keep_its_dead_parents_probes_going():
    with Simulator() as sim:
        command = [sys.executable, "-c", FORKING, sim.url]
        with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
            try:
                parent.stdout.readline()
                sim.wait_for(2)
                (proxy,) = running_proxies()
                parent.kill()
                parent.wait()
                stopped = wait_for(proxy, lambda one: "stopping" in one["explanation"])
                # By then several more would have been due. One may have been under way.
                later = wait_for(proxy, lambda one: one["idle_s"] > stopped["idle_s"] + 0.8)
                assert later["reason"] == "off" and later["next_probe_s"] is None
                assert len(sim.calls) - 1 <= stopped["probes"] + 1
            finally:
                os.killpg(parent.pid, signal.SIGKILL)


async def test_probes_that_miss_together_pass_the_daily_cap_by_one_miss_at_most():
    async with Simulator(lifetime=1) as sim, running(sim.url, dailycap="0.04") as proxy:
        for number in range(30):
            await proxy.post(chat(salt=str(number)))
        before = sim.provider.bill
        sim.fail(*[Fault("ok", delay=0.1)] * 30)
        await proxy.idle(310, sim)
    assert from_usd("0.02") < from_usd(sim.provider.bill - before) <= from_usd("0.053")


async def test_a_new_process_is_credited_with_what_an_earlier_ones_probe_saved():
    async with Simulator() as sim:
        async with running(sim.url) as first:
            await first.post(chat())
            await first.idle(290, sim)
        async with running(sim.url) as second:
            second.time.skipped = 400
            sim.advance(110)
            await second.post(chat(2))
    assert ledger_rows("role = 'main'")[1]["saved"] == 3840 * from_usd("0.0000027")


async def test_a_probe_makes_way_where_the_provider_allows_one_call_at_a_time():
    async with Simulator(concurrency=1) as sim, running(sim.url) as proxy:
        await proxy.post(chat())
        sim.fail(Fault("ok", delay=1))
        (session,) = proxy.proxy.driver.engine.sessions
        probing = asyncio.create_task(proxy.proxy.control.order("now", session))
        await until(lambda: len(sim.calls) == 2)
        assert (await proxy.post(chat(2)))[0] == 200
        await probing


async def test_a_socks_proxy_is_refused_and_not_bypassed(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ALL_PROXY", "socks5://127.0.0.1:9")
    async with Simulator() as sim, running(sim.url.replace("http:", "https:")) as proxy:
        status, body = await proxy.post(chat())
    assert status == 502 and b"SOCKS" in body


async def test_an_internal_fault_is_counted_in_the_status(monkeypatch):
    monkeypatch.setattr("keepwarm.server.events.read_reply", lambda *_: 1 / 0)
    async with Simulator() as sim, running(sim.url) as proxy:
        assert (await proxy.post(chat()))[0] == 200
        assert any("1 internal fault" in warning for warning in (await proxy.status())["warnings"])
    for command in ("status", "doctor"):
        assert "last week, 1 internal fault" in CliRunner().invoke(main, [command]).output


async def test_rows_outlast_a_ledger_that_is_locked_at_exit():
    async with Simulator() as sim:
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as other:
            async with running(sim.url) as proxy:
                await proxy.proxy.driver.sync()  # The ledger is made beside the first requests.
                other.execute("ATTACH ? AS ledger", (str(ledger_file()),))
                other.execute("BEGIN IMMEDIATE")
                await proxy.post(chat())
            assert ledger_rows() == []
    assert json.loads(CliRunner().invoke(main, ["report", "--json"]).stdout)["requests"] == 1


async def test_the_private_attributes_of_aiohttp_are_where_they_are_expected():
    async with aiohttp.TCPConnector() as connector:
        assert connector._factory()._payload is None


def test_a_hand_edit_outranks_an_earlier_option_after_a_restart_with_the_clock_set_back():
    CliRunner().invoke(main, ["on"])
    at_launch = snapshot()
    settings_file().write_text("enabled = false")
    os.utime(settings_file(), (0, 0))
    assert not LiveSettings({"enabled": "true"}, at_launch).current.enabled


@windows_lacks("limits on open files")
def test_serve_raises_its_limit_on_open_files_and_keeps_metrics_from_web_pages():
    serve = f"ulimit -Sn 256; exec {shlex.quote(sys.executable)} -m keepwarm serve --port=0 --json"
    with subprocess.Popen(serve, shell=True, stdout=subprocess.PIPE) as proxy:
        try:
            url = json.loads(proxy.stdout.readline())["url"] + "/metrics"
            with urlopen(url) as response:
                assert b"keepwarm_" in response.read()
            with pytest.raises(HTTPError, match="403"):
                urlopen(Request(url, headers={"Origin": "https://example.com"}))
            if psutil.LINUX:
                assert psutil.Process(proxy.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 256
        finally:
            proxy.terminate()
