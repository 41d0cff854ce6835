from keepwarm.engine import protocol
from keepwarm.learning.lessons import IdleSpan
from keepwarm.money import from_usd
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage
from tests.support.timeline import timeline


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
    assert (quote.cut_short_by.why, quote.lasts_s, len(line.probes)) == ("cap", 1140, 3)


def test_done_lasts_until_the_next_request():
    line = timeline()
    line.request("a")
    line.tell(protocol.Done("s"))
    line.until(1000)
    line.request("ab")
    line.until(1300)
    assert line.probe_times == [1280]


def test_one_session_can_be_switched_alone():
    line = timeline()
    line.request("a")
    line.request("b", session="other")
    line.tell(protocol.Switch("other", enabled=False))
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
