import random
from dataclasses import replace
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.engine.settings import Settings
from keepwarm.money import from_usd
from keepwarm.replay.baselines import no_probes, oracle
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache
from keepwarm.replay.trace import Recording, TraceRow
from tests.support.engine_replay import engine_replay
from tests.support.timeline import PRICE

CACHE = Cache("m", PRICE, lifetime_s=300)
TOLD = replace(CACHE, stated_s=300)
NO_LIMITS = Settings(cap=0, dailycap=0, maxidle_s=0)
EVERY_4M = replace(NO_LIMITS, mode="fixed", interval_s=240, maxidle_s=800)


def talk(*starts_s, session="s", ended_with="end_turn", **labels):
    """One probe costs $0.03, and one rescue is worth $0.27."""
    rows = [
        TraceRow(t_s, 1, 100_000, 100_000 * bool(n), 9, ended_with)
        for n, t_s in enumerate(starts_s)
    ]
    return Recording(session, rows, **labels)


def invented(conversations=40, seed=1):
    """Pauses that share nothing with the shipped prior but a long tail."""
    draws = random.Random(seed)
    gaps_s = ([draws.lognormvariate(5, 1.4) for _ in range(20)] for _ in range(conversations))
    return [talk(*accumulate(gaps), session=str(n)) for n, gaps in enumerate(gaps_s)]


def under(cache, recordings):
    return [(recording, cache) for recording in recordings]


def probe_times(result):
    return [[round(t_s, 3) for t_s in entry.probe_times_s] for entry in result.entries]


def test_an_entry_lives_exactly_its_lifetime_from_the_start_of_its_last_use():
    result = no_probes([(talk(0.1, 300.1, 600.2), CACHE)])
    assert (result.bill, result.expiry) == (from_usd("0.63"), from_usd("0.27"))


def test_a_pause_is_rescued_once_and_the_ledger_agrees():
    result = replay([(talk(0, 900, *range(910, 1000, 10)), TOLD)], EVERY_4M, exits=True)
    assert probe_times(result) == [[240, 480, 720]]
    assert result.net == result.ledger_net == from_usd("0.18")


def test_probes_after_the_last_request_are_charged_unless_the_exit_is_reported():
    history = under(TOLD, [talk(0, session=str(n)) for n in range(10)])
    result = replay(history, EVERY_4M)
    assert result.net == result.ledger_net == from_usd("-0.90")
    assert result.worse_off_share == 1
    assert replay(history, EVERY_4M, exits=True).probes == 0


@pytest.mark.parametrize(("interval_s", "spent"), [(295, "0.03"), (296, "0.30")])
def test_a_probe_must_leave_five_seconds_before_expiry(interval_s, spent):
    settings = replace(EVERY_4M, interval_s=interval_s)
    assert replay([(talk(0, 400), CACHE)], settings, exits=True).spent == from_usd(spent)


def test_a_probe_pays_for_sixteen_output_tokens():
    dear = replace(CACHE, price=replace(PRICE, output=from_usd("0.001")))
    assert replay([(talk(0, 400), dear)], EVERY_4M, exits=True).spent == from_usd("0.046")


def test_a_changed_prefix_is_rescued_only_for_the_part_that_it_reuses():
    recording = talk(0, 400)
    recording.rows[1] = recording.rows[1]._replace(reusable_tokens=40_000)
    result = replay([(recording, TOLD)], EVERY_4M, exits=True)
    assert result.saved == result.ledger_saved == from_usd("0.108")


@pytest.mark.parametrize(("gap_s", "probes"), [(300, 0), (600, 1), (601, 2), (2700, 8), (2701, 0)])
def test_the_oracle_needs_no_margin_and_probes_only_when_that_pays(gap_s, probes):
    result = oracle([(talk(0.1, 0.1 + gap_s), CACHE)])
    assert result.probes == probes
    assert result.saved == (from_usd("0.27") if probes else 0)


def test_a_finished_subagent_is_not_probed():
    assert replay([(talk(0, subagent=True), TOLD)], EVERY_4M).probes == 0


def test_one_users_conversations_share_a_day_and_a_blank_users_do_not():
    settings = replace(EVERY_4M, dailycap=from_usd("0.10"))

    def probes(*users):
        talks = [talk(50, session=str(n), user=user) for n, user in enumerate(users)]
        return replay(under(TOLD, talks), settings)

    assert [probes(*users).probes for users in ("aa", "ab", ("", ""))] == [3, 6, 6]
    assert probe_times(probes("", "")) == [[290, 530, 770]] * 2


def test_each_user_learns_separately():
    recordings = invented(12)
    others = [replace(recording, user="other") for recording in invented(12, seed=2)]
    alone = probe_times(replay(under(CACHE, recordings), NO_LIMITS))
    assert probe_times(replay(under(CACHE, others + recordings), NO_LIMITS))[12:] == alone


def test_auto_sees_nothing_of_the_future():
    *past, last = invented(12)
    cut_s = last.rows[10].t_start_s
    whole = replay(under(CACHE, [*past, last, *invented(5, seed=2)]), NO_LIMITS)
    cut = replay(under(CACHE, [*past, replace(last, rows=last.rows[:10])]), NO_LIMITS)
    assert probe_times(whole)[:11] == probe_times(cut)[:11]
    before = [[t for t in probe_times(result)[11] if t < cut_s] for result in (whole, cut)]
    assert before[0] == before[1] != []


def test_auto_sees_nothing_of_a_lifetime_that_no_request_has_shown():
    # Under either lifetime the pauses of 270 s hit and those of 550 s miss.
    recording = talk(*accumulate([0, 270, 550, 270, 550, 270]), ended_with="tool_use")
    short, long = (replace(CACHE, lifetime_s=lifetime_s) for lifetime_s in (300, 500))
    first = [probe_times(replay([(recording, cache)], NO_LIMITS))[0][0] for cache in (short, long)]
    assert first[0] == first[1]


def test_a_cadence_that_nothing_stops_is_cut_off_and_counted():
    free = replace(TOLD, price=replace(PRICE, read=0))
    result = replay([(talk(0), free)], replace(EVERY_4M, maxidle_s=0))
    assert (result.probes, result.cut_off) == (90, 1)


def test_the_breaker_stops_a_mode_that_loses():
    history = under(TOLD, [talk(0, session=str(n)) for n in range(100)])
    assert 0 < replay(history, EVERY_4M).probes < 100


def test_a_request_may_start_before_the_last_has_finished():
    recording = talk(0, 5, 400)
    recording.rows[0] = recording.rows[0]._replace(duration_s=20)
    assert probe_times(replay([(recording, TOLD)], EVERY_4M, exits=True)) == [[245]]


@pytest.mark.parametrize(
    ("first", "second", "least_share"),
    [
        (CACHE, CACHE, 0.5),
        (replace(CACHE, lifetime_s=437), replace(CACHE, lifetime_s=437), 0.5),
        (replace(CACHE, stray_share=0.1), replace(CACHE, stray_share=0.1), 0.3),
        (CACHE, replace(CACHE, lifetime_s=150), 0.4),
        (CACHE, replace(CACHE, lifetime_s=900), 0.4),
    ],
    ids=["5m", "off the grid", "stray misses", "halves", "triples"],
)
def test_auto_saves_on_a_strangers_pauses_and_its_ledger_is_true(first, second, least_share):
    recordings = invented(80)
    history = under(first, recordings[:40]) + under(second, recordings[40:])
    result = replay(history, NO_LIMITS)
    assert result.net > least_share * oracle(history).net
    assert result.ledger_net == pytest.approx(result.net, rel=0.15)


@pytest.mark.parametrize("seed", [1, 2])
def test_auto_wastes_next_to_nothing_on_a_long_lifetime(seed):
    history = under(replace(CACHE, lifetime_s=7200), invented(80, seed))
    assert replay(history, NO_LIMITS).net_share > -0.002


@given(
    st.lists(st.floats(0, 3000), min_size=1, max_size=8),
    st.floats(10, 4000),
    st.sampled_from(["auto", "fixed", "smart"]),
)
def test_no_mode_beats_the_oracle_or_changes_the_unprobed_bill(gaps_s, lifetime_s, mode):
    history = [(talk(*accumulate(gaps_s)), replace(CACHE, lifetime_s=lifetime_s))]
    result = replay(history, Settings(mode=mode))
    assert result.net <= oracle(history).net
    assert result.unprobed_bill == no_probes(history).bill


def messy_history(seed):
    """Overlapping conversations on two caches, with bursts, slow replies, edits and subagents."""
    draws, history = random.Random(seed), []
    dear = replace(PRICE, output=from_usd("0.00002"))
    caches = [
        Cache("a", PRICE, draws.choice([300, 437, 1200]), stray_share=draws.choice([0, 0.1])),
        Cache("b", dear, 300, stated_s=300),
    ]
    for number in range(30):
        t_s, tokens, rows = draws.uniform(0, 100_000), 0, []
        for _ in range(draws.choice([1, 2, 10, 30])):
            reusable = round(tokens * draws.choice([1] * 9 + [0.4]))
            tokens = reusable + draws.choice([300, 4000, 40_000])
            duration_s = draws.lognormvariate(2, 1.8)
            ending = draws.choice(["tool_use", "tool_use", "end_turn", "unknown"])
            rows.append(TraceRow(t_s, duration_s, tokens, reusable, 9, ending))
            t_s += duration_s + draws.lognormvariate(4, 2)
        recording = Recording(str(number), rows, draws.choice(["one", "one", ""]))
        recording.subagent = draws.random() < 0.15
        history.append((recording, draws.choice(caches)))
    return history


@pytest.mark.parametrize("exits", [False, True])
@pytest.mark.parametrize(
    ("seed", "settings"),
    list(
        enumerate(
            [
                Settings(),
                NO_LIMITS,
                Settings(cap=from_usd("0.2"), dailycap=from_usd("1"), maxidle_s=600),
                Settings(mode="smart"),
                Settings(mode="fixed"),
                EVERY_4M,
                replace(EVERY_4M, interval_s=35),
            ]
        )
    ),
)
def test_the_replay_does_what_the_whole_engine_would(seed, settings, exits):
    history = messy_history(seed)
    quick, whole = (run(history, settings, exits=exits) for run in (replay, engine_replay))
    assert quick.probes > 0
    for own, engines in zip(quick.entries, whole.entries, strict=True):
        # The engine keeps probes that fall due together a moment apart.
        assert own.probe_times_s == pytest.approx(engines.probe_times_s, abs=1)
    assert (quick.unprobed_bill, quick.net) == (whole.unprobed_bill, whole.net)
    assert quick.ledger_saved == pytest.approx(whole.ledger_saved)
    assert quick.ledger_unverified == pytest.approx(whole.ledger_unverified)
