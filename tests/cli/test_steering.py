"""The commands that store settings and steer running proxies."""

import asyncio
import base64
import json
import os
import re
import socket
import time

import pytest
from click.testing import CliRunner

from keepwarm.cli import COMMANDS, main
from keepwarm.control.registry import Address, register
from keepwarm.simulator import Simulator
from keepwarm.store.files import settings_file
from keepwarm.store.settings import stored_values
from tests.support.proxy import chat, ledger_rows, running


def keepwarm(*arguments, typed=None):
    return CliRunner().invoke(main, arguments, input=typed, catch_exceptions=False)


async def beside(*arguments):
    return await asyncio.to_thread(keepwarm, *arguments)


@pytest.mark.parametrize("name", [name for section in COMMANDS.values() for name in section])
def test_every_listed_command_has_help(name):
    assert f"{name} [OPTIONS]" in keepwarm(name, "--help").output


def test_one_wrong_assignment_changes_nothing_and_exits_2():
    result = keepwarm("set", "cap=2", "maxidle=soon")
    assert (result.exit_code, settings_file().exists()) == (2, False)
    assert "maxidle=soon" in result.stderr and "4m45s" in result.stderr


@pytest.mark.parametrize("agent", ["claude", "kimi", "pi"])
def test_on_says_what_it_costs_and_off_undoes_it(agent, monkeypatch):
    monkeypatch.setattr("keepwarm.control.choices.which", lambda program: program == agent)
    said = keepwarm("on").output
    assert "billed to your key" in said
    assert ("terms restrict automation" in said) is (agent != "claude")
    assert json.loads(keepwarm("set", "--json").stdout)["settings"]["enabled"] == "true"
    keepwarm("off")
    assert "off for every agent" in keepwarm("status").output


def test_the_wizard_keeps_defaults_asks_again_and_ends_by_asking_to_enable():
    result = keepwarm("setup", typed="45 min\n\n\x1b\nplenty\n0\nsmart\ny\n")
    assert "expected dollars" in result.output
    assert stored_values() == {"maxidle": "45 min", "cap": "0", "mode": "smart", "enabled": "True"}


@pytest.mark.parametrize(("typed", "stored"), [("", {}), ("\n" * 6, {"enabled": "False"})])
def test_the_wizard_enables_nothing_unasked(typed, stored):
    assert (keepwarm("setup", typed=typed).exit_code, stored_values()) == (0, stored)


def test_with_no_proxy_an_order_fails_and_the_status_does_not():
    assert [keepwarm(command).exit_code for command in ("now", "status")] == [1, 0]
    assert keepwarm("status", "--line").output == "keepwarm: not running\n"


async def test_orders_reach_the_session_that_they_name():
    async with Simulator() as sim, running(sim.url, cap=0) as proxy:
        for name in ("alpha", "beta"):
            await proxy.post(chat(salt=name, model="k3"), headers={"x-session-id": name})
        undecided = await beside("now")
        assert undecided.exit_code == 2
        assert re.findall(r"\n  (\w+) \(since \d\d:\d\d\)", undecided.stderr) == ["alpha", "beta"]
        assert ": probe hit" in (await beside("now", "--session", "b")).output

        sessions = json.loads((await beside("status", "--json")).stdout)["sessions"]
        assert {s["session"]: s["hits"] for s in sessions} == {"alpha": 0, "beta": 1}
        text = (await beside("status", "--session", "beta")).output
        assert all(
            words in text for words in ("beta: warm", "at stake", "1 probe for $", "notional")
        )
        line = (await beside("status", "--line")).output
        assert line.startswith("keepwarm: warm") and " · next probe " in line and "net -$" in line

        await beside("reset")
        assert {c["spent_usd"] for c in await proxy.conversations()} == {0}
    assert len(ledger_rows("role = 'probe'")) == 1


async def test_all_sessions_are_held_and_done_at_once_and_one_is_known_by_its_folder():
    async with (
        Simulator() as sim,
        running(sim.url, mode="auto", spec={"project": "shop"}) as shop,
        running(sim.url, mode="auto", spec={"project": "blog"}) as blog,
    ):
        for name, proxy in (("alpha", shop), ("beta", blog)):
            await proxy.post(chat(salt=name), headers={"x-session-id": name})

        async def shown(field):
            return [c[field] for proxy in (shop, blog) for c in await proxy.conversations()]

        assert "alpha (in shop since " in (await beside("hold", "10m")).stderr
        assert (await beside("done", "--all")).exit_code == 0
        assert await shown("state") == ["released", "released"]
        assert (await beside("hold", "10m", "--all")).output.count("held until") == 2
        await beside("done", "--session", "blog")
        assert [bool(seconds) for seconds in await shown("held_for_s")] == [True, False]


async def test_a_hold_after_a_resume_warns_of_the_cap_that_the_ledger_has_counted():
    session = {"x-session-id": "resumed"}
    async with Simulator() as sim:
        async with running(sim.url, mode="auto", cap="0.005") as proxy:
            await proxy.post(chat(), headers=session)
            await beside("now")
        async with running(sim.url, mode="auto", cap="0.005") as proxy:
            await proxy.post(chat(2), headers=session)
            said = (await beside("hold", "20m")).output
    assert "warning: it ends after 9m, since the session's cap would be reached" in said


@pytest.mark.parametrize("token", ["ya29.made-up", "entra"])
async def test_a_hold_is_not_promised_past_a_cloud_tokens_hour(token):
    if token == "entra":
        claims = json.dumps({"sub": "ann", "exp": time.time() + 3600}).encode()
        token = f"e30.{base64.urlsafe_b64encode(claims).decode()}.signature"
    async with Simulator() as sim, running(sim.url, mode="auto") as proxy:
        await proxy.post(chat(), key=token)
        (answer,) = json.loads((await beside("hold", "3h", "--force", "--json")).stdout)["sessions"]
    assert answer["cut_short_by"] == "login_expires" and 3600 < answer["lasts_s"] < 3900


async def test_now_needs_no_name_beside_a_session_that_holds_nothing():
    title = {"session-id": "title", "x-codex-turn-metadata": '{"thread_source": "thread_title"}'}
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat(salt="title"), headers=title)
        await proxy.post(chat(), headers={"session-id": "work"})
        assert re.match("work: probe hit", (await beside("now")).output)


async def test_names_from_outside_cannot_steer_the_terminal():
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat(model="\x1b[2J[red]m", prompt_cache_key="session_\x1b]0;x\x07"))
        text = (await beside("status")).output
    assert r"\x1b[2J[red]m" in text and r"session_\x1b]0;x\x07" in text


def test_off_names_the_fault_in_a_broken_file():
    keepwarm("on")
    settings_file().write_text("enabled = true\nmaxidel = '5m'")
    result = keepwarm("off")
    assert result.exit_code == 1
    assert "maxidel" in result.stderr and "has stopped probing" in result.stderr


def test_names_that_differ_in_case_are_different_routes():
    keepwarm("set", "route.Office.lifetime=5m")
    keepwarm("set", "route.office.lifetime=9m")
    assert stored_values() == {"route.Office.lifetime": "5m", "route.office.lifetime": "9m"}


def test_a_proxy_that_does_not_answer_is_not_taken_for_none():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        register("silent", Address(os.getpid(), *unheard.getsockname(), "token"))
        assert keepwarm("status", "--line").output == "keepwarm: not answering\n"
        assert "is not answering" in keepwarm("status").stderr


@pytest.mark.parametrize("order", ["hold 10m --all", "done --all", "resume", "reset"])
async def test_an_order_to_all_says_which_proxy_it_did_not_reach(order):
    async with Simulator() as sim, running(sim.url) as proxy:
        await proxy.post(chat())
        assert (await beside(*order.split())).exit_code == 0
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            register("silent", Address(os.getpid(), *unheard.getsockname(), "token"))
            result = await beside(*order.split())
            assert result.exit_code == 1 and result.stdout
            for one in result, await beside("status"), await beside("done", "--session", "other"):
                assert f"not answering (process {os.getpid()})" in one.stderr


async def test_a_hold_is_quoted_refused_where_it_loses_and_ended_by_done():
    async with Simulator() as sim, running(sim.url, maxidle="1m") as proxy:
        await proxy.post(chat())
        refused = await beside("hold", "3h")
        assert refused.exit_code == 1 and "--force" in refused.output
        await proxy.idle(100, sim)
        (answer,) = json.loads((await beside("hold", "20", "min", "--json")).stdout)["sessions"]
        await proxy.idle(600, sim)
        assert answer["ok"] and len(sim.calls) == 3
        assert (await beside("done")).exit_code == 0
        await proxy.idle(600, sim)
    assert len(sim.calls) == 3


async def test_one_session_is_switched_off_alone_and_a_hold_says_how_to_undo_that():
    async with Simulator() as sim, running(sim.url) as proxy:
        for name in ("alpha", "beta"):
            await proxy.post(chat(salt=name), headers={"x-keepwarm-session": name})
        await beside("off", "--session", "al")
        refused = await beside("hold", "10m", "--session", "al")
        await proxy.idle(290, sim)
    assert refused.exit_code == 1 and "keepwarm on" in refused.output
    assert [row["session"] for row in ledger_rows("role = 'probe'")] == ["beta"]
    assert not settings_file().exists()
