import pytest

from keepwarm.learning.lessons import CacheId, EntryUse
from keepwarm.money import from_usd, to_usd
from keepwarm.wire.reply import Reply
from tests.support.timeline import UNDOCUMENTED, failure, timeline


def paused(seconds, **options):
    line = timeline(**{"interval": "4m", **options})
    line.request()
    line.until(seconds)
    return line


@pytest.mark.parametrize(("read", "net"), [(100_000, "0.18"), (40_000, "0.018"), (0, "-0.09")])
def test_a_rescue_is_credited_once_for_the_tokens_really_read(read, net):
    line = paused(900)
    line.request("ab", cached=read)
    for turn in range(10):
        line.until(line.now + 5)
        line.request("ab" + "c" * (turn + 1))
    assert line.net == from_usd(net)
    assert line.session()["net_usd"] == float(net)


def test_new_tokens_that_another_conversation_cached_earn_nothing():
    line = paused(900)
    assert line.request("ab", tokens=150_000, cached=150_000).saved == from_usd("0.27")


def test_a_return_inside_the_lifetime_earns_nothing():
    line = paused(290)
    line.request("ab")
    assert line.net == from_usd("-0.03")


def test_a_hit_long_after_the_last_probe_earns_nothing():
    line = paused(3000, maxidle="9m")
    assert line.probe_times == [240, 480]
    assert line.request("ab", cached=100_000).saved == 0


def test_the_credit_is_discounted_by_the_chance_of_living_anyway():
    """With evidence that entries outlive this pause, the same hit earns next to nothing."""
    cache = CacheId("https://up", "m")
    for lifetime, share in ((400, 1), (1500, 0)):
        ages = [200, 350, 450, 700, 1400, 1600, 2500] * 10
        seen = [EntryUse(cache, age, age <= lifetime) for age in ages]
        line = paused(600, lifetime=lifetime, rules=UNDOCUMENTED, lessons=seen)
        assert to_usd(line.request("ab").saved) == pytest.approx(0.27 * share, abs=0.02)


def test_with_nothing_known_of_the_lifetime_the_credit_stands_apart():
    line = paused(600, rules=UNDOCUMENTED)
    call = line.request("ab")
    assert (call.saved, call.unverified) == (0, from_usd("0.27"))
    assert line.session()["net_usd"] == -0.06


def test_probes_after_the_last_turn_are_charged():
    line = timeline(interval="4m", maxidle="13m")
    for number in range(10):
        line.request(str(number), session=f"s{number}")
    line.until(86_400)
    assert line.net == from_usd("-0.90")


def test_failed_probes_rescue_nothing():
    line = timeline(interval="4m")
    line.probe_replies.extend([Reply.unanswered("reset")] * 3)
    line.request()
    line.until(400)
    assert line.request("ab", cached=100_000).saved == 0


def test_a_return_that_fails_leaves_the_credit_for_its_retry():
    line = paused(900)
    line.request("ab", reply=failure(529))
    line.request("ab")
    assert line.net == from_usd("0.18")


def test_two_requests_that_continue_one_pause_share_one_credit():
    line = paused(900)
    line.request("ab", takes=10)
    line.request("ac", takes=20)
    line.until(950)
    assert line.net == from_usd("0.18")


@pytest.mark.parametrize("change", [{"history": "x", "tokens": 20_000}, {"model": "other"}])
def test_a_prefix_that_was_left_behind_earns_nothing(change):
    line = paused(900)
    assert line.request(**change, cached=3000).saved == 0


@pytest.mark.parametrize(
    ("pause_s", "history", "cause"),
    [
        (900, "abcX", "expired"),
        (900, "aXYZ", "history_changed"),
        (60, "abcX", "history_changed"),
    ],
)
def test_an_edit_after_a_long_pause_is_blamed_on_what_cost_more(pause_s, history, cause):
    line = timeline(enabled="false")
    line.request("abcd")
    line.until(pause_s)
    assert line.request(history, cached=0).cause == cause
    assert not any(isinstance(one, EntryUse) for one in line.lessons)
