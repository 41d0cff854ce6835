"""What a subscriber is told, and anyone whose calls have no price."""

import json
import re
from datetime import datetime

import pytest

from tests.support.logged import EPOCH_S
from tests.whatif.test_sellers import rewrite
from tests.whatif.test_whatif import TOKENS, habit, log, talk

OPUS = "claude-opus-5"
SUBAGENT_TIER = "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL"


def log_in(user):
    (user / ".claude.json").write_text('{"oauthAccount": {"billingType": "stripe_subscription"}}')


@pytest.fixture
def subscriber(user):
    """Three lunches, a night, four slow test runs of a subagent, and a change of effort."""
    log(user, [talk(30, 5400, 5400, 5400, 50_000, 30)], OPUS, 3600, "claude", tier="1h")

    def change_effort(line):
        if line["message"].get("id", "").endswith("_6"):
            line["effort"] = "max"
            line["message"]["usage"] |= {
                "cache_read_input_tokens": 0,
                "cache_creation_input_tokens": TOKENS,
                "cache_creation": {"ephemeral_1h_input_tokens": TOKENS},
            }
        return [line]

    rewrite(next(user.rglob("*.jsonl")), change_effort)
    waits = talk(*[420] * 4, day=1, subagent=True, ended_with="tool_use")
    log(user, [waits], OPUS, 300, "claude", cwd=r"C:\work\api")
    log_in(user)


def screen(whatif, *arguments):
    return " ".join(whatif(*arguments).stdout.split())


def test_a_plan_is_told_in_tokens_and_shares(subscriber, whatif):
    said = screen(whatif)
    assert said.startswith("On your plan, you came back to a cold cache 4 times. In all, 900k")
    assert "82% of your uncached input" in said
    assert "Breaks 4 times 400k tokens 36% Subagents 4 times 400k tokens 36%" in said
    assert "Changed prefixes 1 time 100k tokens 9%" in said
    assert not re.search(r"\$|limit|Leave it off", said)
    assert len(whatif().stdout.splitlines()) <= 24


def test_the_costliest_occasions_have_a_project_and_a_time(subscriber, whatif, figures):
    lunch = datetime.fromtimestamp(EPOCH_S + 5430)
    assert f"{lunch:%Y-%m-%d %H:%M} shop: 100k tokens, after a break of 1h30m" in screen(whatif)
    assert "shop" not in screen(whatif, "--set", "projects=false")
    assert "shop" not in json.dumps(figures("--set", "projects=false"))


def test_a_windows_folder_names_its_project_and_stays_text(user, whatif):
    log(user, [talk(400)], OPUS, agent="claude", cwd="C:\\work\\api\x1b[2J")
    assert r" api\x1b[2J: $0.58, after a break of 6m40s" in screen(whatif)


def test_holds_and_the_subagents_tier_are_priced_exactly(subscriber, figures):
    hold, tier = figures()["actions"]
    assert (hold["command"], tier["command"]) == (
        "/keepalive hold 2h",
        f"export {SUBAGENT_TIER}=1h",
    )
    # A lunch takes one probe, which reads at $0.50 a million and spares a write at $10.
    assert hold["saving_usd"] == pytest.approx(3 * (0.95 - 0.05 - 16 * 25e-6))
    assert "read 300k tokens to spare writing 300k tokens" in hold["text"]
    # Four writes at $6.25 become reads, and the first costs $10.
    assert tier["saving_usd"] == pytest.approx(4 * 0.575 - 0.375)
    assert "400k tokens" in tier["text"]


def test_a_tier_that_is_already_chosen_is_not_advised(subscriber, user, figures):
    settings = user / ".claude/settings.json"
    settings.write_text(json.dumps({"env": {SUBAGENT_TIER: "1h"}}))
    assert [action["kind"] for action in figures()["actions"]] == ["hold"]
    settings.unlink()
    log(user, [talk(20, day=2, subagent=True)], OPUS, 3600, "claude", tier="1h")
    assert [action["kind"] for action in figures()["actions"]] == ["hold"]


def test_a_login_that_gets_no_probes_is_named_as_the_reason(user, figures):
    log(user, [talk(100, 5000, 5000)], "gpt-5.6-sol", provider="openai-codex")
    log(user, [talk(20, day=1)])
    text = figures()["recommendation"]["text"]
    assert "cannot prevent expiry on a Claude or ChatGPT login" in text


def test_calls_with_no_price_are_counted_and_get_no_dollars(user, whatif):
    log(user, habit(), model="mine")
    assert screen(whatif).startswith("In 200 requests with no price, you came back")
    assert "$" not in screen(whatif)
    log(user, [talk(400, day=20)])
    assert screen(whatif).startswith("In 200 requests with no price")
    assert "Your input cost $0.60." in screen(whatif)
