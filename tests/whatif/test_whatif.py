import json
import random
import shlex
import shutil
from itertools import accumulate
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.engine.settings import Settings
from keepwarm.money import to_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache
from keepwarm.replay.trace import Recording, TraceRow
from tests.support.logged import EPOCH_S, write_logs

TOKENS = 100_000
K3_PREMIUM_USD = TOKENS * 2.7e-6
EVERY_4M = ("--set", "interval=4m")


def talk(*gaps_s, day=0, ended_with="end_turn", subagent=False):
    starts_s = accumulate(gaps_s, initial=day * 86400.0)
    rows = [
        TraceRow(t_s, 1, TOKENS, TOKENS * (n > 0), 9, ended_with) for n, t_s in enumerate(starts_s)
    ]
    return Recording(f"day-{day}", rows, user="one", subagent=subagent)


def habit(days=8, longest_s=1500):
    """Bursts of work, with pauses of every length between them."""
    draw = random.Random(1)
    pauses = ([draw.uniform(70, longest_s) for _ in range(8)] for _ in range(days))
    return [
        talk(*(gap for pause in each for gap in (5, 20, pause)), day=day)
        for day, each in enumerate(pauses)
    ]


def log(user, talks, model="kimi-k3", lifetime_s=300, agent="pi", stated_s=None, **options):
    price = list_price(identify(model="kimi-k3"), "kimi-k3")
    history = [(each, Cache(model, price, lifetime_s, stated_s)) for each in talks]
    write_logs(user, agent, history, **options)
    return history


def test_one_pause_is_priced_exactly(user, figures):
    log(user, [talk(400)])
    found = figures(*EVERY_4M)
    assert (found["input_bill_usd"], found["expiry_usd"]) == (0.6, 0.27)
    # One probe bridges the pause, and seven more run on until maxidle.
    fixed = found["modes"]["fixed"]
    assert (fixed["probes"], fixed["saved_usd"], fixed["spent_usd"]) == (8, 0.27, 0.24192)
    assert fixed["spent_at_ends_usd"] == 0.21168
    # The one write costs $0.30 more, and the second becomes a read.
    assert [tier["net_usd"] for tier in found["1h_tier"]] == [-0.03]


def test_a_rescue_is_worth_only_what_the_miss_cost(user, figures):
    log(user, [talk(400)])
    [path] = user.rglob("*.jsonl")
    first, second = map(json.loads, path.read_text().splitlines())
    second["message"]["usage"] |= {"input": 60_000, "cacheRead": 40_000}
    path.write_text(f"{json.dumps(first)}\n{json.dumps(second)}\n")
    found = figures(*EVERY_4M)
    assert found["expiry_usd"] == found["modes"]["fixed"]["saved_usd"] == 0.162


@pytest.mark.parametrize("lifetime_s", [300, 700])
def test_the_lifetime_and_each_net_are_those_of_a_full_replay(user, figures, lifetime_s):
    history = log(user, habit(), lifetime_s=lifetime_s, stated_s=300)
    found = figures()
    lifetime = found["caches"][0]["lifetime"]
    assert lifetime["low_s"] <= lifetime_s <= lifetime["high_s"] < 1.5 * lifetime["low_s"]
    assert lifetime["basis"] == ("stated" if lifetime_s == 300 else "logs")
    for mode, outcome in found["modes"].items():
        truth = replay(history, Settings(mode=mode))
        assert found["expiry_usd"] == to_usd(truth.expiry)
        assert outcome["net_usd"] == pytest.approx(to_usd(truth.net), abs=2 * K3_PREMIUM_USD)


def test_a_limit_that_costs_much_is_lifted_by_a_command_that_works(user, figures):
    log(user, [talk(*[400] * 20, day=day) for day in range(3)])
    CliRunner().invoke(main, ["set", "cap=0.10", "maxidle=2h"])
    found = figures()
    assert found["limits"]["cap_cost_usd"] > 10
    [command] = found["recommendation"]["commands"]
    assert command == "keepwarm set enabled=true cap="
    assert CliRunner().invoke(main, shlex.split(command)[1:]).exit_code == 0
    after = figures()
    assert after["modes"]["auto"]["net_usd"] == found["recommendation"]["net_usd"] > 10
    assert after["recommendation"]["commands"] == []
    assert "Probes are on, and would have saved" in after["recommendation"]["text"]


def test_the_default_view_takes_one_replay(user, whatif, monkeypatch):
    log(user, habit())
    spy = Mock(wraps=replay)
    monkeypatch.setattr("keepwarm.whatif.trial.replay", spy)
    assert "keepwarm on" in whatif().stdout
    assert spy.call_count == 1


def test_probes_that_gain_a_little_are_not_turned_off(user, figures):
    log(user, [talk(400, 400, ended_with="tool_use")])
    found = figures("--set", "enabled=true")
    assert found["modes"]["auto"]["net_usd"] > 0 and not found["actions"]
    assert found["recommendation"]["commands"] == []


def test_a_cache_that_outlives_every_pause_is_left_off(user, figures, whatif):
    log(user, habit(), lifetime_s=7200)
    found = figures()
    lifetime = found["caches"][0]["lifetime"]
    assert (lifetime["implied_s"], lifetime["high_s"]) == (None, None)
    assert lifetime["low_s"] > 1200
    assert (found["expiry_usd"], found["recommendation"]["choice"]) == (0, "off")
    assert "keepwarm off" in whatif("--set", "enabled=true").stdout


def test_few_pauses_give_a_guess_and_a_range(user, figures):
    log(user, [talk(100, 2400, 90, 3000)], model="kimi-k2.6", lifetime_s=600)
    found = figures()
    lifetime = found["caches"][0]["lifetime"]
    assert (lifetime["basis"], lifetime["implied_s"]) == ("guess", None)
    assert len(found["net_range_usd"]) == 2
    assert found["recommendation"]["choice"] == "off"


def test_the_long_tier_is_recommended_only_to_an_agent_that_can_ask_for_it(user, figures):
    talks = [talk(*[3000] * 8, day=day) for day in range(2)]
    log(user, talks)
    assert figures()["1h_tier"][0]["net_usd"] > 1
    assert figures()["recommendation"]["choice"] == "off"
    log(user, talks, model="claude-opus-5", agent="claude")
    assert figures()["recommendation"]["commands"] == ["export CLAUDE_CODE_PROMPT_CACHE_TTL=1h"]


def test_a_claude_login_and_its_subagents_are_shown_but_not_probed(user, figures):
    log(user, [talk(4000)], "claude-opus-5", 3600, "claude", tier="1h")
    log(user, [talk(400, day=1, subagent=True)], "claude-opus-5", 300, "claude")
    assert [(c["not_probed"], c["notional"]) for c in figures()["caches"]] == [(None, True)] * 2
    (user / ".claude.json").write_text('{"oauthAccount": {"billingType": "stripe_subscription"}}')
    found = figures()
    assert [(c["not_probed"], c["expiries"]) for c in found["caches"]] == [("login", 1)] * 2
    assert (found["notional"], found["modes"]) == (True, {})


def test_kimi_codes_plan_is_probed_in_notional_dollars(user, figures, whatif):
    log(user, habit(), model="k3", provider="kimi-coding")
    auto = figures()["modes"]["auto"]
    assert auto["notional_net_usd"] == auto["net_usd"] != 0
    assert "count against the quota" in " ".join(whatif().stdout.split())
    assert not figures()["recommendation"]["needs_api_key"]


def test_a_plan_is_not_given_the_figures_of_other_providers(user, whatif):
    def about_the_plan():
        screen = " ".join(whatif().stdout.split())
        return screen.split("On Kimi Code's plan, ")[1].split("quota")[0]

    log(user, habit(), model="k3", provider="kimi-coding")
    alone = about_the_plan()
    log(user, [talk(400, 400, day=20)], "claude-opus-5", agent="claude")
    assert about_the_plan() == alone


def test_a_share_is_of_the_bill_that_is_shown(user, figures):
    log(user, habit())
    log(user, habit(), "claude-opus-5", 3600, "claude", tier="1h")
    (user / ".claude.json").write_text('{"oauthAccount": {"billingType": "stripe_subscription"}}')
    found = figures()
    action = found["actions"][0]
    [bill] = (cache["input_bill_usd"] for cache in found["caches"] if not cache["notional"])
    assert f"or {action['saving_usd'] / bill:.1%} of your input bill" in action["text"]


def test_a_model_with_no_price_shows_tokens_until_it_is_given_one(user, figures):
    log(user, habit(), model="mine")
    [cache] = figures()["caches"]
    assert (cache["not_probed"], cache["expiry_usd"]) == ("no_price", None)
    priced = figures("--set", "price.mine.input=2", "--set", "price.mine.read=1")
    assert priced["expiry_usd"] == cache["expired_tokens"] / 1e6 > 0


def test_a_provider_that_never_hits_is_not_said_to_expire(user, figures):
    log(user, habit(), lifetime_s=0)
    [cache] = figures()["caches"]
    assert (cache["not_probed"], cache["expiry_usd"], cache["lifetime"]) == (
        "no_cache_hits",
        0,
        None,
    )


def test_probing_ends_when_a_conversation_moves_to_another_model(user, figures):
    log(user, [talk(100)])
    [path] = user.rglob("*.jsonl")
    path.write_text("unpriced".join(path.read_text().rsplit("kimi-k3", 1)))
    assert figures(*EVERY_4M)["modes"]["fixed"]["probes"] == 0


def test_keepwarms_own_probes_do_not_pass_for_a_long_lifetime(user, figures, monkeypatch):
    log(user, [talk(*[400] * 10)], lifetime_s=3600)
    assert figures()["caches"][0]["lifetime"]["basis"] == "guess"
    probes = {"kimi-k3": [EPOCH_S + 280 + 400 * n for n in range(10)]}
    monkeypatch.setattr("keepwarm.cli.whatif.probe_times", lambda _: probes)
    found = figures()
    assert (found["expiry_usd"], found["caches"][0]["lifetime"]["assumed_s"]) == (0, 300)
    assert found["recommendation"]["choice"] == "probes"


def test_the_real_agents_logs_are_read_and_nothing_is_written(user, home, figures):
    samples = Path(__file__).parents[1] / "agents/logs"
    folders = {"claude": ".claude", "codex": ".codex", "kimi": ".kimi-code", "pi": ".pi/agent"}
    for agent, folder in folders.items():
        shutil.copytree(samples / agent, user / folder)
    with next(user.glob(".pi/**/*.jsonl")).open("ab") as file:
        file.write(b'\xff\x00\n{"type": "message", "id"')
    before = {path: path.stat().st_mtime_ns for path in user.rglob("*")}
    found = figures()
    assert (found["requests"], found["skipped_lines"]) == (29, 2)
    assert {agent for cache in found["caches"] for agent in cache["agents"]} == set(folders)
    assert figures("--agent", "codex")["requests"] == 6
    assert {path: path.stat().st_mtime_ns for path in user.rglob("*")} == before
    assert not home.exists()


def test_it_fits_80_columns_and_names_stay_text(user, whatif):
    log(user, habit(days=2))
    log(user, [talk(400, day=9)], model="\x1b[2J[red]$(x)" + "m" * 200)
    printed = whatif("--detail").stdout
    assert max(map(len, printed.splitlines())) <= 80
    assert "\x1b" not in printed
    assert r"\x1b[2J[red]$(x)" in printed


def test_no_logs_and_no_requests_each_get_a_message(user, whatif):
    result = whatif()
    assert (result.exit_code, "found no logs" in result.stderr) == (1, True)
    log(user, [talk(400)])
    assert "no answered request in that period" in whatif("--since", "1s").stderr


def test_an_api_key_on_the_long_tier_is_told_when_five_minutes_would_be_cheaper(
    user, figures, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
    talks = [talk(20, 20, day=day) for day in range(10)]
    log(user, talks, "claude-opus-5", 3600, "claude", tier="1h")
    found = figures()
    (action,) = found["actions"]
    assert (found["notional"], action["kind"]) == (False, "tier")
    assert action["command"] == "export CLAUDE_CODE_PROMPT_CACHE_TTL=5m"
    assert action["saving_usd"] == pytest.approx(10 * TOKENS * (10 - 6.25) / 1e6)


def test_subagents_are_not_charged_for_the_main_agents_long_tier(user, figures):
    log(user, [talk(1000, 1000)], "claude-opus-5", agent="claude")
    alone = figures()["1h_tier"]
    log(user, [talk(20, day=1, subagent=True)], "claude-opus-5", agent="claude")
    main, subagents = figures()["1h_tier"]
    assert [main] == alone and "SUBAGENT" in subagents["command"] and subagents["net_usd"] < 0


def test_one_late_hit_does_not_overrule_a_documented_lifetime(user, figures):
    log(user, [talk(2000)], lifetime_s=3600)
    assert figures()["caches"][0]["lifetime"]["assumed_s"] == 300


def test_detail_adds_rows_and_changes_no_advice(user, whatif):
    log(user, habit())
    brief, whole = whatif().stdout, whatif("--detail").stdout
    assert brief.split("\nRead ")[0] == whole.split("\nRead ")[0]
    assert "smart" in whole and "smart" not in brief


def test_a_saving_runs_from_sessions_left_open_to_sessions_closed(user, whatif, figures):
    log(user, habit(days=24))
    found = figures("--set", "cap=0", "--set", "maxidle=0")
    ends = [found[view]["auto"]["net_usd"] for view in ("modes", "modes_with_exits")]
    action = found["actions"][0]
    assert action["saving_range_usd"] == ends and action["saving_usd"] == ends[0] < ends[1]
    screen = " ".join(whatif("--set", "cap=0", "--set", "maxidle=0").stdout.split())
    assert f"saved ${ends[0]:.2f}," in screen
    assert action["needs_api_key"]


def test_probes_that_pay_only_if_sessions_are_closed_are_not_recommended(user, figures):
    log(user, [talk(*[20, 400][: 1 + (day % 7 == 0)], day=day) for day in range(63)])
    found = figures()
    assert found["modes"]["auto"]["net_usd"] < 0.5 < found["modes_with_exits"]["auto"]["net_usd"]
    assert (found["actions"], found["recommendation"]["choice"]) == ([], "off")
    assert "only if you close your sessions" in found["recommendation"]["text"]


def test_the_short_tier_is_not_recommended_on_the_strength_of_probes(user, figures):
    """With probes it would pay, but a login gets none, and these logs may be a login's."""
    talks = [talk(*[400] * 3, day=day, ended_with="tool_use") for day in range(10)]
    log(user, talks, "claude-opus-5", 3600, "claude", tier="1h")
    assert figures()["actions"] == []


def test_a_known_subscriber_is_offered_nothing_that_needs_a_key(user, figures):
    log(user, habit(), "claude-opus-5", agent="claude")
    assert [action["needs_api_key"] for action in figures()["actions"]] == [True, True]
    (user / ".claude.json").write_text('{"oauthAccount": {"billingType": "stripe_subscription"}}')
    assert [action["needs_api_key"] for action in figures()["actions"]] == [False]


def test_the_longer_tier_does_not_come_with_an_order_to_stop_probing(user, figures):
    log(user, [talk(*[3000] * 8)], "claude-opus-5", agent="claude")
    commands = figures("--set", "enabled=true")["recommendation"]["commands"]
    assert commands == ["export CLAUDE_CODE_PROMPT_CACHE_TTL=1h"]


def test_the_default_output_fits_one_screen(user, whatif):
    subagents = [talk(400, 900, day=day, subagent=True, ended_with="tool_use") for day in (20, 21)]
    log(user, habit() + subagents, "claude-opus-5", agent="claude")
    for day in range(12):
        log(user, [talk(400, day=30 + day)], model=f"unpriced-{day}")
    with next(user.glob(".pi/**/*.jsonl")).open("a") as file:
        file.write("damaged\n")
    lines = whatif().stdout.splitlines()
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert "In 24 requests with no price" in " ".join(lines)
    assert "Skipped 1 record" in " ".join(lines)


def test_the_answer_comes_first_and_is_ranked(user, figures, whatif):
    log(user, habit())
    savings = [action["saving_usd"] for action in figures()["actions"]]
    assert 1 <= len(savings) <= 3 and savings == sorted(savings, reverse=True)
    screen = whatif().stdout
    assert screen.startswith("Your input cost") and screen.index("keepwarm on") < screen.index(
        "Read"
    )


def test_a_recurring_change_of_model_is_priced(user, figures):
    log(user, [talk(*[30] * 6)])
    (path,) = user.rglob("*.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for number, line in enumerate(lines):
        line["message"]["model"] = ("kimi-k3", "kimi-k3.1-pro")[number % 2]
        line["message"]["usage"] |= {"input": TOKENS, "cacheRead": 0}
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (action,) = figures()["actions"]
    assert action["kind"] == "prefix"
    assert action["saving_usd"] == pytest.approx(3 * TOKENS * (2.7 + 1.8) / 1e6)
