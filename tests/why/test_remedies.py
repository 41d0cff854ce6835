"""Each remedy for an expiry is typed into the same day again, and must be accepted and pay."""

import json
import random
import re
import time
from collections import Counter
from dataclasses import replace

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.control.answers import hold_answer
from keepwarm.durations import parse_duration
from keepwarm.engine.policy.guardrails import over_cap
from keepwarm.engine.protocol import Done, Hold, ProbeWithheld, SendProbe
from keepwarm.money import per_token
from keepwarm.simulator import Simulator
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import row_of
from keepwarm.wire.chat import Chat
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.usage import Usage
from tests.cli.test_steering import beside
from tests.support.proxy import chat, running
from tests.support.timeline import PRICE, timeline


def keepwarm(*arguments):
    return CliRunner().invoke(main, arguments).stdout


OPENING_TOKENS, SUMMARY_TOKENS = 20_000, 8_000


def spent_today(line):
    return sum(call.cost for call in line.probes)


def under_the_daily_cap(line):
    """Withholds each probe that the ledger would."""
    handle = line.engine.handle

    def capped(event, now):
        for order in handle(event, now):
            if isinstance(order, SendProbe) and (
                reason := over_cap(line.engine.settings, order.call.cost, 0, spent_today(line))
            ):
                yield from capped(ProbeWithheld(order.id, reason), now)
            else:
                yield order

    line.engine.handle = lambda event, now: list(capped(event, now))
    return line


def day(away_s, tokens, settings, shared=0, *, says_done=False, commands=()):
    """One request, a break and the return. The commands are typed as the break begins.

    Other sessions keep `shared` tokens of the system prompt and the tools warm.
    """
    line, history = under_the_daily_cap(timeline(**settings)), "ab"
    line.request("a", tokens=tokens, takes=8)
    line.until(15)
    for verb, *words in map(str.split, commands):
        if verb == "/compact":
            usage = Usage(tokens + 2000, tokens, SUMMARY_TOKENS)
            line.request("ac", tokens=usage.prompt, compacts=True, reply=Reply(200, usage))
            history, tokens = "z", max(shared, OPENING_TOKENS) + SUMMARY_TOKENS
        elif verb == "hold":
            seconds = parse_duration(words[0])
            quote = line.engine.quote_hold("s", seconds, line.now, spent_today(line))
            assert hold_answer(quote, seconds, force=False)["ok"], commands
            line.tell(Hold("s", line.now + quote.lasts_s))
        else:
            key, value = words[0].split("=") if verb == "set" else ("enabled", "true")
            assert str(settings.get(key)) != value, f"{key} is {value} already"
            line.set(**{key: value})
    if says_done and not commands:
        line.tell(Done("s"))
    line.until(away_s)
    last_use = max(call.started for call in line.calls)
    is_warm = history == "ab" and away_s - last_use <= line.lifetime
    line.request(history, tokens=tokens + 100, cached=None if is_warm else shared)
    return line


def bill(line):
    return sum(call.cost for call in line.calls)


def store(line, agent="pi"):
    rows = [row_of(call, time.time() - line.now + call.started, "run") for call in line.calls]
    rows = [row._replace(agent=agent) for row in rows]
    with Ledger() as ledger:
        ledger.record([row for row in rows if row.role != "probe"])
        for probe in (row for row in rows if row.role == "probe"):
            ledger.settle(0, probe, probe)


def commands_in(remedy):
    return re.findall(r"`(?:keepwarm |(?=/))([^`]+)`", remedy)


def test_every_remedy_of_why_and_report_is_accepted_and_saves_money(tmp_path, monkeypatch):
    rng, advised = random.Random(7), Counter()
    limits = [{"maxidle": "10m"}, {"cap": "0.01"}, {"dailycap": "0.01"}, {"enabled": "false"}]
    trials = {f"whatif --set {name}=0" for name in ("cap", "dailycap", "maxidle")}
    for number in range(100):
        monkeypatch.setenv("KEEPWARM_HOME", str(tmp_path / str(number)))
        limit, read = rng.choice([{}, *limits]), per_token(rng.choice(["0.1", "0.2", "1"]))
        price = replace(PRICE, read=read, output=per_token(15))
        settings = {"mode": rng.choice(["auto", "auto", "fixed"]), "price": price, **limit}
        tokens = rng.choice([5_000, 80_000, 100_000, 300_000])
        away_s = 310 * 100 ** rng.random() ** 2
        case = away_s, tokens, settings, rng.choice([0, tokens * 7 // 10])
        store(before := day(*case, says_done=rng.random() < 0.1), rng.choice(["claude", "pi"]))
        if before.requests[-1].cause != "expired":
            continue
        [miss] = json.loads(keepwarm("why", "--json"))["misses"]
        report = json.loads(keepwarm("report", "--json"))
        remedy = miss["findings"][0]["remedy"]
        assert report["culprits"][0]["remedy"].endswith(remedy)
        if commands := commands_in(remedy):
            after = day(*case, commands=commands)
            assert bill(after) < bill(before), (remedy, case)
            assert after.requests[-1].outcome == "hit" or commands == ["/compact"]
        assert set(commands_in(" ".join(keepwarm("report").split()))) <= {*commands, *trials}
        advised[re.sub(" [0-9].*", "", commands[0]) if commands else "nothing"] += 1
    assert set(advised) == {"hold", "on", "set cap=0", "set dailycap=0", "/compact", "nothing"}


@pytest.mark.parametrize(
    ("away_s", "settings", "reason", "remedy"),
    [
        (1500, {"maxidle": "10m"}, "away 25m; probes stopped at 9m20s, since maxidle", "hold 25m"),
        (1500, {"mode": "auto"}, "since they were not worth it", "hold 25m"),
        (1500, {"enabled": "false"}, "away 25m; no probes, since keepwarm was off", "keepwarm on"),
        (15 * 3600, {"mode": "auto"}, "away 15h; ", "no hold that would have paid"),
    ],
)
def test_why_explains_an_expiry_once_the_agent_has_exited(away_s, settings, reason, remedy):
    store(day(away_s, 100_000, settings))
    said = " ".join(keepwarm("why").split())
    assert "From the ledger" in said and "$0.27 extra" in said
    assert reason in said and remedy in said


@pytest.mark.parametrize(("key", "value"), [("enabled", "false"), ("cap", "0.04")])
def test_what_the_user_has_done_since_is_not_advised(key, value):
    store(day(1500, 100_000, {key: value}))
    first, hold = commands_in(keepwarm("why"))
    keepwarm(*first.split())
    assert commands_in(keepwarm("why")) == commands_in(keepwarm("report", "--json")) == [hold]


async def test_why_says_whose_miss_it_was_where_several_sessions_run():
    async with Simulator() as sim, running(sim.url, enabled="false") as proxy:
        for name in ("alpha", "beta"):
            await proxy.post(chat(salt=name), headers={"x-session-id": name})
        await proxy.idle(2 * 3600, sim)
        await proxy.post(chat(2, salt="beta"), headers={"x-session-id": "beta"})
        said = (await beside("why")).output
    assert said.startswith("In beta (") and "away 2h" in said


@pytest.mark.parametrize(("host", "cause"), [("Baseten", "host_changed"), ("Groq", "unexplained")])
def test_a_router_that_names_another_host_is_told_to_pin_one(host, cause):
    line = timeline()
    for history, name in (("a", "Groq"), ("ab", host)):
        usage = {"prompt_tokens": 100_000, "prompt_tokens_details": {"cached_tokens": 0}}
        body = {"provider": name, "choices": [{"finish_reason": "stop"}], "usage": usage}
        call = line.request(
            history, reply=read_reply(Chat(), 200, {}, json.dumps(body).encode(), 0)
        )
    store(line)
    assert call.cause == cause
    said = keepwarm("why")
    assert ("Baseten, and before that by Groq" in said) is ("Pin one" in said) is (host != "Groq")
