"""Lunch and a night with 300,000 tokens, from the menu in Claude Code. All bills are simulated."""

import json

import pytest

from tests.support.proxy import ledger_rows
from tests.support.real_day import day_with
from tests.support.real_drivers import Claude, ClaudeOnAPlan

HOUR = 3600
SESSION = "0f8fad5b-d9cb-469f-a165-70867728950e"


def pick(day, order):
    """Takes this choice from the menu, and returns its quoted price with every digit."""
    [offer] = json.loads(day.sandbox.run("keepwarm", "hold", "--json").stdout)["sessions"]
    [usd] = [one["cost_usd"] for one in offer["choices"] if one["label"].startswith(f"{order} (")]
    day.screen.submit("/keepalive hold")
    day.screen.expect(f"{order} (${usd:.2f}")
    day.screen.choose(f"{order} (")
    return usd


def leave_the_window_until_notified(day):
    written = day.sandbox.home / "terminal"
    written.touch()
    day.screen.tmux("pipe-pane", f"cat >> {written}")
    day.screen.tmux("send-keys", "-l", "\x1b[O")
    day.stay_away(HOUR - 540)
    day.wait(lambda: b"The cache in project expires at" in written.read_bytes(), "a notification")


def open_a_large_session(day):
    (day.sandbox.project / "big").write_text("The quince is ripe when yellow.\n" * 35_000)
    day.sandbox.run("sh", "-c", f"claude -p --session-id {SESSION} < big")
    day.start("--resume", SESSION)
    assert day.say("Good morning.").prompt_tokens > 290_000


def test_a_third_hold_runs_to_its_end_although_probes_have_cost_over_a_dollar(sandbox):
    with day_with(sandbox, Claude()) as day:
        open_a_large_session(day)
        for number in range(3):
            day.wait_for_conversation("a plan", lambda one: one["next_probe_s"])
            day.screen.submit("/keepalive hold 40m")
            day.wait_for_conversation("the hold", lambda one: one["held_for_s"])
            day.stay_away(40 * 60 - 30)
            day.come_back(f"break {number}")
        day.conversations()  # The proxy writes its ledger before it answers.
        assert sum(call.usd for call in day.probes()) > 1
        day.bills().assert_that_probes_paid(day.report()["net_usd"])


@pytest.mark.parametrize(("user", "lunch"), [(Claude, 1), (ClaudeOnAPlan, 2)], ids=["key", "max"])
def test_lunch_is_held_and_the_night_is_compacted_as_quoted(sandbox, user, lunch):
    with day_with(sandbox, user()) as day:
        settings = sandbox.home / ".claude.json"
        notifies = {**json.loads(settings.read_text()), "preferredNotifChannel": "iterm2"}
        settings.write_text(json.dumps(notifies))
        open_a_large_session(day)
        day.screen.expect("at stake: /keepalive hold")

        quoted = pick(day, f"hold {lunch}h")
        if day.agent.on_a_plan:
            day.screen.expect("count against your plan")
            day.screen.choose("Yes")
        day.screen.expect("keepwarm: held until")
        day.stay_away(lunch * HOUR - 15)
        billed = float(sum(call.usd for call in day.probes()))
        print(f"hold: quoted {quoted}, billed {billed}")
        assert quoted == pytest.approx(billed, rel=0.05)
        assert day.say("Back from lunch.").cached_tokens > 290_000

        if day.agent.on_a_plan:
            leave_the_window_until_notified(day)
        assert not day.requests("compaction")
        quoted = pick(day, "compact")
        day.screen.expect("Compacted")
        [compaction] = day.requests("compaction")
        print(f"compaction: quoted {quoted}, billed {compaction.usd}")
        assert quoted == pytest.approx(float(compaction.usd), rel=0.05)
        day.wait(lambda: ledger_rows("role = 'side' AND cached_tokens > 290000"), "its row")
        probes = len(day.probes())
        day.stay_away(15 * HOUR)
        assert day.say("Good morning again.").prompt_tokens < 30_000
        assert len(day.probes()) == probes
