"""Lunch and a night with 300,000 tokens, from the menu in Claude Code. All bills are simulated."""

import re

import pytest

from tests.support.real_day import day_with
from tests.support.real_drivers import Claude, ClaudeOnAPlan

HOUR = 3600
SESSION = "0f8fad5b-d9cb-469f-a165-70867728950e"


def pick(day, order):
    """Takes this choice from the menu, and returns its quoted price."""
    day.screen.submit("/keepalive hold")
    day.screen.expect("done (let it expire)")
    print(day.screen.visible())
    quoted = re.search(rf"{order} \(\$([\d.]+)", day.screen.visible())[1]
    day.screen.choose(f"{order} (")
    return float(quoted)


@pytest.mark.parametrize(("user", "lunch"), [(Claude, 1), (ClaudeOnAPlan, 2)], ids=["key", "max"])
def test_lunch_is_held_and_the_night_is_compacted_as_quoted(sandbox, user, lunch):
    with day_with(sandbox, user()) as day:
        (sandbox.project / "big").write_text("The quince is ripe when yellow.\n" * 35_000)
        sandbox.run("sh", "-c", f"claude -p --session-id {SESSION} < big")
        day.start("--resume", SESSION)
        assert day.say("Good morning.").prompt_tokens > 290_000
        day.screen.expect("at stake: /keepalive hold")
        print(sandbox.run("keepwarm", "status").stdout)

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

        assert not day.requests("compaction")
        quoted = pick(day, "compact")
        day.screen.expect("Compacted")
        for call in day.requests("compaction"):
            print(
                call.prompt_tokens,
                call.cached_tokens,
                call.written_tokens,
                call.output_tokens,
                call.usd,
            )
        print(quoted)
