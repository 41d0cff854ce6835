"""The priced choice before a break. The tests play the part of Claude Code's mod."""

import json
from datetime import datetime

import pytest

from keepwarm.control.choices import PLAN_CONSENT
from keepwarm.durations import parse_absence
from keepwarm.errors import UsageError
from keepwarm.simulator import Simulator
from keepwarm.store.settings import stored_values
from tests.cli.test_steering import beside
from tests.server.test_direct import HOUR, mod, quick_polls, text  # noqa: F401
from tests.support.proxy import chat, running

ON = {"enabled": "true"}


async def grow(claude):
    claude.history += [text("user", "quince " * 150_000), text("assistant", "Yes.")]
    await claude.turn()


async def options(claude, words="hold", *answers):
    return (await claude.ask("command", text=words, answers=answers))["question"]["options"]


def orders(labels):
    return [label.partition(" (")[0] for label in labels]


@pytest.mark.parametrize(
    ("typed", "hours"), [("14:30", 2.5), ("2 PM", 2), ("until 09:00", 21), ("12am", 12), ("2h", 2)]
)
def test_an_absence_is_a_duration_or_a_time_of_day(typed, hours):
    assert parse_absence(typed, datetime(2026, 6, 1, 12)) == hours * HOUR


@pytest.mark.parametrize("typed", ["1:30", "25:00", "13pm", "14:75", "14"])
def test_an_unclear_time_is_refused(typed):
    with pytest.raises(UsageError):
        parse_absence(typed, datetime(2026, 6, 1, 12))


async def test_no_duration_and_too_long_a_one_offer_the_same_choices():
    async with mod(ON, login=False) as claude:
        assert "compact" not in orders(await options(claude))
        await grow(claude)
        offered = await options(claude)
        assert orders(offered) == ["hold 1h", "hold 1h30m", "compact", "done"]
        assert orders(await options(claude, "hold 9h")) == orders(offered)
        assert not (await claude.conversation())["held_for_s"]
        assert "held until" in await claude.keepalive("hold 9h", offered[0])
        assert "your earlier hold, until" in await claude.keepalive("hold 9h")
        assert "no probes" in await claude.keepalive("hold", offered[-1])


@pytest.mark.parametrize("agrees", [True, False])
async def test_a_login_sees_prices_first_and_is_held_only_with_its_consent(agrees):
    async with mod({"planprobes": "false"}) as claude:
        assert "tokens at stake" in await claude.keepalive("hold")
        pick = (await options(claude))[0]
        await claude.keepalive("hold", "Yes")  # Typed into the menu, this is no consent.
        assert PLAN_CONSENT in await claude.keepalive("hold", pick)
        said = await claude.keepalive("hold", pick, "Yes" if agrees else "No")
        await claude.proxy.idle(1.5 * HOUR)
    assert ("held until" in said) is ("planprobes" in stored_values()) is agrees
    assert len(claude.sent) == 1 + agrees


async def test_the_line_names_the_stake_notifies_once_and_keeps_the_price_overnight():
    async def poll(**fields):
        return await claude.ask("poll", model="opus", **fields)

    async with mod() as claude:
        assert "tokens at stake: " in (await poll())["footer"]
        assert not (await poll(away=True))["notification"]
        await claude.proxy.idle(HOUR - 500)
        assert not (await poll())["notification"]
        assert "expires at" in (await poll(away=True))["notification"]
        assert not (await poll(away=True))["notification"]
        await claude.proxy.idle(15 * HOUR)
        assert "cache expired · next prompt writes" in (await poll())["footer"]
        assert "already expired" in await claude.keepalive("hold")


async def test_a_terminal_lists_the_choices_and_a_cut_hold_has_one_end():
    async with Simulator() as sim, running(sim.url, mode="auto", cap="0.10") as proxy:
        await proxy.post(chat(tokens=100_000), headers={"x-session-id": "s"})
        listed = (await beside("hold")).output
        assert "1. hold 15m ($0.0" in listed and "2. done" in listed
        [held] = json.loads((await beside("hold", "30m", "--json")).stdout)["sessions"]
        [shown] = await proxy.conversations()
    assert "keepwarm set cap=0.2" in held["message"]
    assert shown["held_for_s"] == pytest.approx(held["lasts_s"], abs=10)
    assert shown["warm_for_s"] >= shown["held_for_s"] - 1
