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
    """Claude Code shows a subagent the user's prompts, so the first must ask for the build too."""
    day.start()
    with day.running_tool():
        pass
    clean(day)


def define_builder(sandbox):
    """Its instructions are long, since a probe during a tool call leaves out the newest input."""
    about = "name: builder\ndescription: Builds.\ntools: Bash"
    sandbox.write(".claude/agents/builder.md", f"---\n{about}\n---\n{NOTES * 8}")


def clean(day):
    for name in ("begun", "done"):
        (day.sandbox.project / name).unlink()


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
    day.conversations()  # The proxy writes its ledger before it answers.
    bills, net = day.bills(), day.report()["net_usd"]
    print(bills.summary(net))
    bills.assert_that_probes_paid(net)


def waits_for(day, words):
    day.wait_for_conversation(words, lambda c: c["role"] == "main" and words in c["explanation"])


def test_claude_code_waits_for_a_subagent_and_then_for_a_task_in_the_background(sandbox):
    sandbox.env["ENABLE_TOOL_SEARCH"] = "false"  # The simulator calls only tools that are offered.
    with day_with(sandbox, Claude()) as day:
        begin(day)
        start_build(day, use("Agent", **BUILD, subagent_type="general-purpose"))
        day.wait(lambda: len(day.requests()) == 4, "the end of the main turn")
        waits_for(day, "a subagent is at work")
        day.stay_away(20 * MINUTE)
        end_build(day, "a subagent")
        clean(day)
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
        (Claude(), use("Agent", **BUILD, subagent_type="general-purpose")),
        (Opencode(), use("task", **BUILD, subagent_type="general")),
    ],
    ids=["claude", "opencode"],
)
def test_a_parent_waits_forty_minutes_for_a_subagent_in_the_foreground(sandbox, agent, prompt):
    sandbox.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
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
        day.wait(lambda: len(day.requests()) == 4, "the end of the main turn")
        waits_for(day, "a subagent is at work")
        day.stay_away(1.5 * day.lifetime)
        day.provider.stalls = lambda call: False
        day.screen.expect("Completed")  # That news would cut short a reply that was under way.
        day.come_back("a subagent")
        assert_that_it_paid(day)


def test_on_a_login_a_hold_covers_a_subagent_that_waits_for_its_tests(sandbox):
    define_builder(sandbox)
    with day_with(sandbox, Claude()) as day:
        log_in_to_claude(sandbox)
        sandbox.run("keepwarm", "set", "planprobes=true")
        begin(day)
        start_build(day, use("Agent", **BUILD, subagent_type="builder"))
        day.wait(lambda: len(day.requests()) == 4, "the end of the main turn")
        day.hold(30 * MINUTE)
        day.stay_away(7 * MINUTE)
        end_build(day, "a subagent")
        day.leave()
    first, back, *_ = day.requests("subagent")
    assert back.time - first.time > 300 and back.cached_tokens > 0.95 * first.prompt_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)


def test_a_finished_subagent_is_kept_warm_for_a_user_who_resumes_them(sandbox):
    define_builder(sandbox)
    sandbox.env["ENABLE_TOOL_SEARCH"] = "false"
    with day_with(sandbox, Claude()) as day:
        day.start()
        Session.say(day, use("Agent", description="look", prompt="Look.", subagent_type="builder"))
        launched = day.wait(lambda: day.requests()[1:], "the subagent's id")[0]
        name = re.search(r"agentId: (\w+)", json.dumps(history(launched)))[1]
        warm = []
        for turn in range(1, 6):
            day.wait(lambda turn=turn: len(day.requests()) >= 3 * turn, "its answer")
            day.wait_for_quiet()
            day.stay_away(500)
            before = len(day.requests("subagent"))
            Session.say(day, use("SendMessage", to=name, message=f"Again, {turn}.", summary="more"))
            day.wait(lambda before=before: day.requests("subagent")[before:], "its return")
            left, back = day.requests("subagent")[before - 1 : before + 1]
            warm.append(back.cached_tokens > 0.95 * left.prompt_tokens)
        day.wait(lambda: len(day.requests()) >= 18, "its last answer")
        day.wait_for_quiet()
        day.leave()
    assert not warm[0] and warm[-1]
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)
