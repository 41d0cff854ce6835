"""Real agents that wait for work of their own, under `auto` and the default limits.

All bills are simulated.
"""

import json
import re

import pytest

from tests.support.real_agents import log_in_to_claude
from tests.support.real_day import NOTES, day_with
from tests.support.real_drivers import Claude, Codex, Opencode
from tests.support.real_session import Session, history

MINUTE = 60
BUILD = {"description": "build", "prompt": "USE_TOOL `sh build.sh`"}


def use(tool, **arguments):
    return f"USE_TOOL {tool} {json.dumps(arguments)}"


def begin(day):
    """A first turn, and a build that runs until `end_build`."""
    script = "touch begun; until [ -e done ]; do sleep 0.1; done"
    (day.sandbox.project / "build.sh").write_text(script)
    if isinstance(day.agent, Claude):  # Its auto mode would ask the simulator, and then refuse.
        allowed = {"permissions": {"allow": ["Bash(sh build.sh)"]}}
        (day.sandbox.project / ".claude").mkdir()
        (day.sandbox.project / ".claude/settings.local.json").write_text(json.dumps(allowed))
    day.start()
    day.say("Good morning.")
    day.use_tool("cat notes.txt")


def start_build(day, prompt):
    Session.say(day, prompt)
    day._allow_tool_until((day.sandbox.project / "begun").exists, "the build")


def end_build(day, name):
    """Its end must wake the main agent."""
    before = len(day.requests())
    (day.sandbox.project / "done").touch()
    back = day.wait(lambda: day.requests()[before:], "the parent's return")[0]
    day.expect_return(name, back)
    day.wait_for_quiet()


def assert_that_it_paid(day):
    day.leave()
    print(day.bills().summary(net := day.report()["net_usd"]))
    day.bills().assert_that_probes_paid(net)


def waits_for(day, words):
    day.wait_for_conversation(words, lambda c: c["role"] == "main" and words in c["explanation"])


def test_claude_code_waits_for_a_subagent_and_then_for_a_task_in_the_background(sandbox):
    sandbox.env["ENABLE_TOOL_SEARCH"] = "false"  # The simulator calls only tools that are offered.
    with day_with(sandbox, Claude()) as day:
        begin(day)
        start_build(day, use("Agent", **BUILD, subagent_type="general-purpose"))
        day.wait(lambda: len(day.requests()) == 5, "the end of the main turn")
        waits_for(day, "a subagent is at work")
        day.stay_away(20 * MINUTE)
        end_build(day, "a subagent")
        for name in ("begun", "done"):
            (sandbox.project / name).unlink()
        day.stay_away(40)
        start_build(day, use("Bash", command="sh build.sh", run_in_background=True))
        waits_for(day, "a background task is running")
        day.stay_away(25 * MINUTE)
        end_build(day, "a task")
        Session.say(day, use("CronCreate", cron="7 * * * *", prompt="Check."), requests=2)
        waits_for(day, "a wake-up is due in")
        assert_that_it_paid(day)


@pytest.mark.parametrize(
    ("agent", "prompt"),
    [
        (Claude(), use("Agent", **BUILD, subagent_type="general-purpose", run_in_background=False)),
        (Opencode(), use("task", **BUILD, subagent_type="general")),
    ],
    ids=["claude", "opencode"],
)
def test_a_parent_waits_forty_minutes_for_a_subagent_in_the_foreground(sandbox, agent, prompt):
    with day_with(sandbox, agent) as day:
        begin(day)
        day.provider.stalls = lambda call: day.kind_of(call) == "subagent"
        Session.say(day, prompt)
        waits_for(day, "a subagent is at work")
        day.stay_away(11 * MINUTE)
        day.provider.stalls = lambda call: False
        day._allow_tool_until((sandbox.project / "begun").exists, "the build")
        day.stay_away(40 * MINUTE)
        end_build(day, "a subagent")
        assert_that_it_paid(day)


def test_codex_waits_for_a_subagent(sandbox):
    with day_with(sandbox, Codex()) as day:
        begin(day)
        day.provider.stalls = lambda call: day.kind_of(call) == "subagent"
        Session.say(day, use("spawn_agent", task_name="look", message="Look.", fork_turns="none"))
        day.wait(lambda: len(day.requests()) == 5, "the end of the main turn")
        waits_for(day, "a subagent is at work")
        day.stay_away(1.5 * day.lifetime)
        day.provider.stalls = lambda call: False
        day.come_back("a subagent")
        assert_that_it_paid(day)


def test_on_a_login_a_hold_covers_a_subagent_that_waits_for_its_tests(sandbox):
    about = "name: builder\ndescription: Builds.\ntools: Bash"
    sandbox.write(".claude/agents/builder.md", f"---\n{about}\n---\n{NOTES * 8}")
    with day_with(sandbox, Claude()) as day:
        log_in_to_claude(sandbox)
        sandbox.run("keepwarm", "set", "planprobes=true")
        begin(day)
        start_build(day, use("Agent", **BUILD, subagent_type="builder"))
        day.wait(lambda: len(day.requests()) == 5, "the end of the main turn")
        day.hold(30 * MINUTE)
        day.stay_away(7 * MINUTE)
        end_build(day, "a subagent")
        day.leave()
    first, back = day.requests("subagent")
    assert back.time - first.time > 300 and back.cached_tokens > 0.95 * first.prompt_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)


def test_a_finished_subagent_is_kept_warm_for_a_user_who_resumes_them(sandbox):
    with day_with(sandbox, Claude()) as day:
        begin(day)
        Session.say(
            day, use("Agent", description="look", prompt="Look.", subagent_type="general-purpose")
        )
        launched = day.wait(lambda: day.requests()[4:], "the subagent's id")[0]
        name = re.search(r"agentId: (\w+)", json.dumps(history(launched)))[1]
        for turn in range(1, 5):
            day.wait(lambda turn=turn: day.screen.screen().count("finished") >= turn, "its answer")
            day.wait_for_quiet()
            day.stay_away(500)
            Session.say(
                day, use("SendMessage", to=name, message=f"Look again, {turn}.", summary="again")
            )
            day.wait(lambda turn=turn: day.requests("subagent")[turn:], "the resumed subagent")
        day.wait_for_quiet()
        day.leave()
    first, second, *_, left, back = day.requests("subagent")
    assert second.cached_tokens < 0.95 * first.prompt_tokens
    assert back.cached_tokens > 0.95 * left.prompt_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)
