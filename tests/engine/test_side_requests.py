"""Side requests in `auto` with the default limits, judged by the simulator's bill."""

from dataclasses import replace

import pytest

from keepwarm.engine.protocol import Hold, Signal, Signalled
from keepwarm.learning.lessons import EntryUse
from tests.support.timeline import failure, timeline
from tests.support.workday import Exit, Sent, Told, Workday, in_session, judged, prompt, text

SYSTEM, HISTORY = text("rules", 20_000), [text("task", 60_000)]
for number in range(4):
    HISTORY += [text(f"reply{number}", 300), text(f"prompt{number}", 100)]
MINE, SIDE = in_session("mine"), in_session("mine", "side")
BOTH_STYLES = pytest.mark.parametrize("style", ["anthropic", "kimi"])


def turn(at, number, style="anthropic", **fields):
    return Sent(at, prompt(style, HISTORY[: 2 * number + 1], SYSTEM, **fields), headers=MINE)


def side(at, after, ask="Suggest.", style="anthropic", headers=MINE, marked=-2):
    body = prompt(style, [*HISTORY[: 2 * after + 2], ask], SYSTEM, marked=marked)
    return Sent(at, body, headers=headers)


def announced(sent):
    start, end = (Signalled("mine", signal) for signal in (Signal.TURN_STARTED, Signal.SETTLED))
    return [Told(sent.at - 0.1, start), sent, Told(sent.at + sent.takes + 0.1, end)]


def assert_rescued(script):
    verdict = judged([*script, Exit(max(step.at for step in script) + 10)], mode="auto", cap="1")
    assert verdict.day.requests[-1].outcome == "hit"
    assert verdict.true_net > 0.1 and verdict.error < 0.02
    return verdict.day


@BOTH_STYLES
@pytest.mark.parametrize("headers", [MINE, SIDE], ids=["unstated", "stated"])
@pytest.mark.parametrize("delays", [(3,), (25,), (90,), (25, 90)], ids=str)
def test_a_side_request_at_any_delay_moves_the_next_probe(style, headers, delays):
    sides = [side(at, 1, f"Ask at {at}.", style, headers) for at in delays]
    script = [turn(-20, 0, style), turn(0, 1, style), *sides, turn(delays[-1] + 500, 2, style)]
    assert assert_rescued(script).probes[0].started == pytest.approx(delays[-1] + 280, abs=1)


def test_words_that_a_rewind_once_left_behind_are_still_a_prompt():
    def ending_in(at, messages):
        return Sent(at, prompt("anthropic", [HISTORY[0], *messages], SYSTEM), headers=MINE)

    steps = [[], ["a", "Go on."], ["a", "No, stop."], ["a", "No, stop.", "b", "Go on."]]
    steps += [[*steps[-1], "c", "Go on."], [*steps[-1], "c", "Go on.", "d", "Go on."]]
    day = Workday("anthropic", {}, {}).play([ending_in(10 * n, s) for n, s in enumerate(steps)], 99)
    assert {call.role for call in day.requests} == {"main"}


@pytest.mark.parametrize("effort", [{}, {"output_config": {"effort": "high"}}])
def test_a_turn_that_ends_in_an_unmarked_system_message_is_the_one_kept_warm(effort):
    script = [turn(0, 0), turn(20, 1, **effort), turn(520, 2, **effort)]
    trailing = {"role": "system", "content": [], **effort}
    for sent in script[1:]:
        sent.body["messages"].insert(3, trailing)
        sent.headers = MINE | {"user-agent": "claude-cli/2"}
    assert {call.role for call in assert_rescued(script).requests} == {"main"}


def test_a_large_turn_that_nothing_announced_is_still_the_one_kept_warm():
    surprise = side(60, 1, text("the tests have ended", 40_000), marked=-1)
    script = [turn(-20, 0), *announced(turn(0, 1)), surprise]
    (shown,) = Workday("anthropic", {}, {}).play(script, 70).shown()
    assert shown["prompt_tokens"] > 120_000


@pytest.mark.parametrize("told_by", ["header", "signal"])
def test_a_recap_does_not_end_a_hold(told_by):
    told = announced if told_by == "signal" else lambda sent: [sent]
    recap = side(180, 1, headers=SIDE if told_by == "header" else MINE)
    hold = Told(10, Hold("mine", 2500))
    assert_rescued([turn(-20, 0), *told(turn(0, 1)), hold, recap, *told(turn(2400, 2))])


def test_a_turn_with_safeguards_is_probed_where_no_cap_of_zero_is_known():
    script = [
        turn(at, n, safeguards=[{"type": "dangerous_tool_use"}]) for n, at in enumerate((0, 500))
    ]
    verdict = judged(script, url="https://openrouter.ai/api", route__up__lifetime="5m")
    assert verdict.day.requests[1].saved > 0


def test_a_hold_outlasts_what_may_be_a_recap_until_a_turn_goes_on_from_one():
    asides = [side(20, 1), side(200, 1, "Recap.")]
    script = [turn(-20, 0), turn(0, 1), *asides, turn(3400, 2), turn(3410, 3)]
    for sent in script:
        sent.headers = MINE | {"user-agent": "claude-cli/2"}
    script.insert(2, Told(10, Hold("mine", 9000)))
    day = Workday("anthropic", {"enabled": "true"}, {}).play(script, 3420)
    assert day.requests[-2].outcome == "hit" and day.requests[-2].saved > 0
    assert day.shown()[0]["held_for_s"] is None


@pytest.mark.parametrize(("status", "teaches"), [(None, False), (429, True)])
def test_a_side_request_that_was_cut_off_may_have_renewed_the_entry(status, teaches):
    line = timeline(enabled="false")
    line.request("a")
    line.until(250)
    line.request("ab", purpose="side", reply=replace(failure(status or 500), status=status))
    line.until(500)
    line.request("ac", cached=100_000)
    assert any(isinstance(lesson, EntryUse) for lesson in line.lessons) == teaches


def test_a_side_request_that_rebuilds_an_expired_entry_brings_the_credential_back():
    line = timeline()
    line.request("a", takes=400)
    line.until(410)
    line.request("ab", purpose="side")
    line.until(700)
    assert line.probe_times == [690]
