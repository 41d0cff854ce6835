"""Each remedy that `whatif` prints is accepted, is not in force yet, and would have saved money.

The judges are the real commands, the engine's own quote, and replays of the history that the logs
were written from.
"""

import random
import re
import shlex
from dataclasses import replace
from itertools import pairwise

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.control.answers import hold_answer
from keepwarm.durations import parse_duration
from keepwarm.engine.protocol import Hold
from keepwarm.providers.catalog import Rules, identify
from keepwarm.providers.pricing import list_price
from keepwarm.replay.baselines import no_probes
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache
from keepwarm.store.settings import load_settings
from tests.support.logged import write_logs
from tests.support.timeline import timeline
from tests.whatif.test_plans import OPUS, SUBAGENT_TIER, log_in
from tests.whatif.test_sellers import rewrite
from tests.whatif.test_whatif import TOKENS, talk

PRICE = list_price(identify(model=OPUS), OPUS)
TIERS = {
    "5m": Cache("5m", PRICE, 300, 300),
    "1h": Cache("1h", PRICE.writing_at("write_long"), 3600, 3600),
}
MAIN_TIER = "CLAUDE_CODE_PROMPT_CACHE_TTL"
SETTINGS = ("enabled=true", "mode=fixed", "cap=0.20", "maxidle=10m", "dailycap=0.30")
SEEDS = range(30)


class User:
    """Someone with random habits and settings, on a key or a login."""

    def __init__(self, seed):
        draw = random.Random(seed)
        self.on_login = draw.random() < 0.4
        self.logged_tiers = {MAIN_TIER: draw.choice(["5m", "1h"]), SUBAGENT_TIER: "5m"}
        self.chosen = [one for one in SETTINGS if draw.random() < 0.4]
        self.talks = {MAIN_TIER: [], SUBAGENT_TIER: []}
        longest_s, slowest_s = draw.choice([200, 1500, 6000, 20_000]), draw.choice([100, 900])
        for day in range(0, 10, 2):
            gaps_s = [gap for _ in range(5) for gap in (10, draw.uniform(20, longest_s))]
            self.talks[MAIN_TIER].append(talk(*gaps_s, day=day))
            waits_s = [draw.uniform(5, slowest_s) for _ in range(4)]
            subagent = talk(*waits_s, day=day + 1.5, subagent=True, ended_with="tool_use")
            self.talks[SUBAGENT_TIER].append(subagent)

    def set_up(self):
        """Takes back any remedy."""
        self.tiers = dict(self.logged_tiers)
        keepwarm(
            "set", *(one if one in self.chosen else re.sub("=.*", "=", one) for one in SETTINGS)
        )

    def history(self, variable):
        return [(one, TIERS[self.tiers[variable]]) for one in self.talks[variable]]

    def bill(self):
        history, settings = self.history(MAIN_TIER) + self.history(SUBAGENT_TIER), load_settings()
        is_probed = settings.enabled and not self.on_login
        return (replay(history, settings) if is_probed else no_probes(history)).bill

    def net_of_holds(self, length_s):
        """Each break that ended in time is played through the engine, under a hold."""
        cache, net = TIERS[self.tiers[MAIN_TIER]], 0
        rules = Rules(lifetimes={"": cache.lifetime_s})
        limits = dict(one.split("=") for one in self.chosen) | {"enabled": "true"}
        for recording in self.talks[MAIN_TIER]:
            for row, following in pairwise(recording.rows):
                gap_s = following.t_start_s - row.t_start_s
                if not cache.lifetime_s < gap_s <= length_s:
                    continue
                line = timeline(cache.lifetime_s, rules, cache.price, **limits)
                line.request(tokens=TOKENS)
                answer = hold_answer(line.engine.quote_hold("s", length_s, 0, 0), length_s, False)
                assert answer["ok"] and not answer["cut_short_by"], answer["message"]
                line.tell(Hold("s", length_s))
                line.until(gap_s)
                line.request("ab", tokens=TOKENS)
                net += line.net
        return net


def keepwarm(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def checked_remedies(one, folder):
    one.set_up()
    for variable, tier in one.tiers.items():
        history = [(each, replace(cache, model=OPUS)) for each, cache in one.history(variable)]
        write_logs(folder, "claude", history, tier=tier)
    (folder / ".claude.json").write_text('{"primaryApiKey": "made-up"}')
    if one.on_login:
        log_in(folder)
    bill = one.bill()

    for command in re.findall(r"^ {7}(\S.*)", keepwarm("whatif"), re.MULTILINE):
        program, *arguments = shlex.split(command)
        if program == "/keepalive":
            assert one.on_login and one.net_of_holds(parse_duration(arguments[1])) > 0
        else:
            if program == "export":
                one.tiers.update([arguments[0].split("=")])
            else:
                keepwarm(*arguments)
            assert one.bill() < bill, (command, one.chosen)
            one.set_up()
        yield command


def test_turning_it_off_is_advised_only_where_probes_lose(user):
    advised = []
    for seed in range(12):
        draw, one = random.Random(seed), User(seed)
        one.on_login, one.logged_tiers[MAIN_TIER] = False, "5m"
        one.chosen = ["enabled=true", *draw.choice([[], ["mode=fixed"]])]
        for talks in one.talks.values():  # Few of these users ever come back late.
            for each in talks:
                del each.rows[2 + (draw.random() < 0.2) :]
        advised += checked_remedies(one, user)
    assert "keepwarm off" in advised


@pytest.mark.parametrize("seed", range(4))
def test_a_steadier_prefix_saves_what_it_is_said_to(user, figures, seed):
    """The judge is the bill for the same history, with its effort left alone."""
    draw, one = random.Random(seed), User(seed)
    one.set_up()
    history = [(each, replace(cache, model=OPUS)) for each, cache in one.history(MAIN_TIER)]
    write_logs(user, "claude", history, tier=one.tiers[MAIN_TIER])
    steady, efforts = figures(), ["low", "high"]
    assert "prefix" not in [action["kind"] for action in steady["actions"]]

    def waver(line):
        if usage := line["message"].get("usage"):
            if draw.random() < 0.4:
                efforts.reverse()
                usage |= {"cache_read_input_tokens": 0, "cache_creation_input_tokens": TOKENS}
                usage["cache_creation"] = dict.fromkeys(usage["cache_creation"], TOKENS)
            line["effort"] = efforts[0]
        return [line]

    for path in sorted(user.rglob("*.jsonl")):
        rewrite(path, waver)
    found = figures()
    [action] = [each for each in found["actions"] if each["kind"] == "prefix"]
    assert "Choose the effort" in action["text"]
    assert action["saving_usd"] == pytest.approx(found["input_bill_usd"] - steady["input_bill_usd"])


def test_each_remedy_is_accepted_is_new_and_pays(user):
    printed = "\n".join(each for seed in SEEDS for each in checked_remedies(User(seed), user))
    kinds = "keepwarm on", "mode=auto", "cap=", "hold", f"{SUBAGENT_TIER}=1h"
    for kind in (*kinds, f"{MAIN_TIER}=1h", f"{MAIN_TIER}=5m"):
        assert kind in printed
