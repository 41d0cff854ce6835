import pytest

from keepwarm.control.words import one_line
from keepwarm.engine import protocol
from keepwarm.learning.lessons import CacheId, IdleSpan, NetChanged, RoutePaused
from keepwarm.money import from_usd
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage
from tests.support.timeline import failure, timeline


def test_a_hold_passes_maxidle_and_autos_judgement_and_teaches_nothing():
    line = timeline(mode="auto", maxidle="10m")
    line.request("a")
    quote = line.engine.quote_hold("s", 2000, line.now)
    line.tell(protocol.Hold("s", 2000))
    line.until(2000)
    assert line.request("ab").saved == quote.miss_cost == from_usd("0.27")
    assert sum(call.cost for call in line.probes) == quote.cost == from_usd("0.21")
    assert not any(isinstance(lesson, IdleSpan) for lesson in line.lessons)


def test_a_hold_never_passes_a_cap_and_its_quote_says_so():
    line = timeline(mode="auto", cap="0.10")
    line.request("a")
    quote = line.engine.quote_hold("s", 3600, line.now)
    line.tell(protocol.Hold("s", 3600))
    line.until(3600)
    assert (quote.cut_short_by, quote.lasts_s, len(line.probes)) == ("cap", 1140, 3)


def test_done_lasts_until_the_next_request():
    line = timeline()
    line.request("a")
    line.tell(protocol.Done("s"))
    line.until(1000)
    line.request("ab")
    line.until(1300)
    assert line.probe_times == [1280]


def held(for_s, *, wants_tool=False, **settings):
    line = timeline(mode="auto", **settings)
    line.request("a", wants_tool=wants_tool)
    line.tell(protocol.Hold("s", for_s))
    return line


@pytest.mark.parametrize("fails_first", [False, True])
def test_a_hold_outlasts_a_slow_tool_and_ends_at_the_next_prompt(fails_first):
    line = held(5000, wants_tool=True)
    line.until(700)
    if fails_first:
        line.request("ab", reply=failure(529))
    line.request("ab")
    line.until(4000)
    assert line.request("abc").outcome == "hit"
    assert line.shown()["held_for_s"] is None


def test_where_the_agent_announces_prompts_only_those_end_a_hold():
    line = timeline(mode="auto")
    line.signal("turn_started")
    line.request("a")
    line.tell(protocol.Hold("s", 5000))
    line.request("ab")
    assert line.shown()["held_for_s"] == 5000
    line.signal("turn_started")
    assert (line.shown()["held_for_s"], line.session()["hold_stopped"]) == (None, None)


def test_a_long_hold_neither_trips_the_breaker_nor_is_stopped_by_it():
    line = held(8 * 3600, cap=0)
    line.until(8 * 3600)
    assert line.request("ab").outcome == "hit"
    assert not any(isinstance(lesson, NetChanged | RoutePaused) for lesson in line.lessons)

    line.tell(protocol.Recalled([RoutePaused(CacheId("https://up", "m"), "losing", "it loses")]))
    assert line.shown()["reason"] == "losing"
    assert line.engine.quote_hold("s", 1000, line.now).objection is None
    line.tell(protocol.Hold("s", line.now + 1000))
    assert line.shown()["next_probe_s"] == 280


def test_a_quote_counts_what_the_ledger_has_for_the_session_and_the_tokens_expiry():
    line = timeline(mode="auto")
    line.request("a", token_expires=1000)
    quote = line.engine.quote_hold("s", 3600, line.now)
    assert (quote.cut_short_by, quote.lasts_s) == ("login_expires", 1140)
    line.tell(protocol.Spent("s", from_usd("0.95")))
    assert line.engine.quote_hold("s", 3600, line.now).cut_short_by == "login_expires"
    line.set(cap=1)
    quote = line.engine.quote_hold("s", 3600, line.now)
    assert (quote.cut_short_by, quote.lasts_s) == ("cap", 580)


def test_a_hold_undoes_done_while_the_entry_lives_and_no_longer():
    line = timeline(mode="auto")
    for session in "st":
        line.request(session, session=session)
        line.tell(protocol.Done(session))
    line.until(200)
    assert line.engine.quote_hold("s", 900, line.now).objection is None
    line.tell(protocol.Hold("s", 900))
    line.until(400)
    assert (line.probed, line.engine.captures) == (["s"], 1)
    assert line.engine.quote_hold("t", 900, line.now).objection


@pytest.mark.parametrize(
    ("mishap", "said"),
    [
        (lambda line: line.signal("exited"), "the session ended"),
        (lambda line: line.signal("compacted"), "compacted"),
        (lambda line: line.set(cap="0.05"), "cap"),
        (lambda line: line.set(enabled="false"), "off"),
        (lambda line: line.probe_replies.append(failure(401)), "rejected"),
        (lambda line: line.sleep_until(900), "during sleep"),
    ],
)
def test_whatever_else_stops_a_hold_is_named(mishap, said):
    line = held(3600)
    assert line.session()["hold_stopped"] is None
    mishap(line)
    line.until(1000)
    assert said in line.session()["hold_stopped"]
    assert "hold stopped" in one_line(line.session(), True)


def test_one_session_can_be_switched_alone():
    line = timeline()
    line.request("a")
    line.request("b", session="other")
    line.switch("other", False)
    line.until(300)
    assert line.probed == ["a"]


def test_no_probe_leaves_once_the_process_is_stopping():
    line = timeline()
    line.request("a")
    line.tell(protocol.Stopping())
    line.request("ab")
    line.until(3000)
    assert line.probes == []


def test_auto_plans_with_what_probes_really_cost():
    line = timeline(mode="auto", price__m__output=15)
    line.request("a")
    line.probe_replies.append(Reply(200, Usage(100_000, 100_000, output=20_000)))
    line.until(3000)
    line.request("ab")
    line.until(6000)
    assert len(line.probes) == 1


def test_a_probe_that_was_billed_for_a_server_tool_is_not_repeated():
    line = timeline()
    line.request("a")
    line.probe_replies.append(Reply(200, Usage(100_000, 100_000, tool_uses=(("web_search", 1),))))
    line.until(1000)
    line.request("ab")
    line.until(2000)
    assert (len(line.probes), line.shown()["reason"]) == (1, "paid_work")


@pytest.mark.parametrize(
    ("first", "then", "probes"),
    [([], protocol.Done("s"), 0), ([protocol.Done("s")], protocol.Hold("s", 900), 3)],
    ids=["done", "hold"],
)
def test_an_order_given_during_a_request_outlasts_its_failure(first, then, probes):
    line = timeline(mode="auto")
    line.request("a")
    for order in first:
        line.tell(order)
    line.request("ab", takes=10, reply=failure(529))
    line.tell(then)
    line.until(900)
    assert len(line.probes) == probes


def test_a_reading_of_the_ledger_from_before_a_reset_is_not_believed():
    line = timeline()
    line.request("a")
    line.totals.stale.clear()
    line.reset()
    assert line.totals.stale == {"s"}


def test_a_hold_is_refused_under_a_pause_even_while_a_probe_is_in_flight():
    line = timeline()
    line.request("a")
    line.probe_replies.append(failure(401))
    line.until(285)
    line.probe_takes = 5
    line.tell(protocol.ProbeNow("s"))
    assert line.engine.quote_hold("s", 900, line.now).objection.why == "login"
