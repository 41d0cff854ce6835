"""Each culprit that a user can provoke in a real agent, as `why` shows it on the agent's screen."""

import base64
import json
import sys

from tests.support import mcp_server
from tests.support.real import KEEPWARM_BIN
from tests.support.real_agents import set_up_claude
from tests.support.real_day import day_with
from tests.support.real_drivers import DRIVERS
from tests.support.real_session import Session

MCP = [sys.executable, mcp_server.__file__]
MCP_JSON = {"mcpServers": {"docs": {"command": MCP[0], "args": MCP[1:]}}}
YESTERDAY, TODAY = "Etc/GMT+12", "Etc/GMT-14"
"""These two zones never share a date."""
SKILL = "---\nname: jam\ndescription: Makes jam.\n---\nBoil the fruit.\n"
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5E"
    "rkJggg=="
)


def begin(day):
    """With a history that is long enough for a warning, and for its miss to count as costly."""
    day.start()
    day.use_tool("cat notes.txt")
    day.use_tool("cat notes.txt")


def resume(day):
    day.start(*day.agent.resume)
    day.screen.expect("Simulated reply")


def shows(day, *culprits):
    """After the next prompt, the latest miss has these, and they are on the agent's own screen."""
    day.say(f"Go on, at request {len(day.requests())}.")
    misses = json.loads(day.sandbox.run("keepwarm", "why", "--all", "--json").stdout)["misses"]
    assert [finding["summary"] for finding in misses[-1]["findings"]] == list(culprits), json.dumps(
        misses[-1]
    )
    day.seen = [*getattr(day, "seen", []), *culprits]


def ask_why(day, typed):
    if typed.startswith("!"):
        day.screen.press("!")
    day.screen.submit(typed.removeprefix("!"))
    for culprit in day.seen:
        day.screen.expect(culprit)


def test_claude_code(sandbox):
    sandbox.env["ENABLE_TOOL_SEARCH"] = "false"  # With it, a new MCP server breaks nothing.
    with day_with(sandbox, DRIVERS["claude"]) as day:
        begin(day)
        day.leave()
        day.clock.skip(2 * day.lifetime)
        resume(day)
        day.screen.expect("cache expired · next prompt costs $0.")
        shows(day, "the cache had expired")
        day.screen.expect("the cache has expired, so the next prompt writes")
        day.leave()
        sandbox.run("claude", "mcp", "add", "docs", "--", *MCP)
        resume(day)
        # Until the server has connected, a tool that waits for it stands in for its own.
        day.say("Go on with the server.")
        day.screen.expect("miss: an MCP server")
        day.wait(
            lambda: "mcp__docs" in json.dumps(day.say(f"At {day.clock.now()}?").json), "its tool"
        )
        day.seen = ["the tools of docs changed"]
        day.agent.effort(day)
        shows(day, "the effort changed")
        day.agent.model(day)
        shows(day, "the model changed")
        day.agent.compact(day)
        shows(day, "the history was compacted")
        ask_why(day, "/keepalive why --all")
        day.leave()


def test_claude_code_resumes_warm_whatever_has_changed_and_only_a_late_rewind_misses(sandbox):
    """It adds such news at the end of the history."""
    rules, hook = sandbox.project / "CLAUDE.md", {"type": "command", "command": "date +%N"}
    rules.write_text("Use tabs.\n")
    sandbox.run("git", "init")
    with day_with(sandbox, DRIVERS["claude"]) as day:
        set_up_claude(sandbox, day.provider.url, hooks={"SessionStart": [{"hooks": [hook]}]})
        begin(day)
        day.leave()
        rules.write_text("Use spaces.\n")
        (sandbox.project / "new.txt").touch()
        sandbox.write(".claude/skills/jam/SKILL.md", SKILL)
        resume(day)
        for step in range(3):
            day.say(f"Step {step}.")
            day.clock.skip(0.4 * day.lifetime)
        assert "No miss so far" in sandbox.run("keepwarm", "why").stdout
        day.screen.submit("/rewind")
        day.screen.expect("(current)")
        day.screen.choose("cat notes.txt # 2", "Up")
        day.screen.answer("Restore conversation")
        day.screen.expect("`cat notes.txt # 2`")  # The prompt has come back to the box.
        day.wait(lambda: day.screen.press("C-u") or "# 2`" not in day.screen.visible(), "no draft")
        shows(day, "the conversation went back to an earlier turn")


def test_codex(sandbox):
    with day_with(sandbox, DRIVERS["codex"]) as day:
        begin(day)
        day.provider.fail(400)
        day.screen.submit("/compact")
        day.screen.expect("Bad Request")
        assert [each["state"] == "released" for each in day.conversations()] == [False]
        day.agent.model(day)
        shows(day, "the model changed")
        day.screen.expect("miss: the model")
        ask_why(day, f"!{KEEPWARM_BIN}/keepwarm why")


def test_kimi_code(sandbox):
    with day_with(sandbox, DRIVERS["kimi"]) as day:
        begin(day)
        day.leave()
        sandbox.write(".kimi-code/mcp.json", MCP_JSON)
        resume(day)
        shows(day, "the tools of docs changed")
        ask_why(day, "!keepwarm why")
        day.agent.effort(day)
        shows(day, "the effort changed")
        day.agent.model(day)
        shows(day, "the model changed")
        day.screen.expect("miss: the model")


def test_pi(sandbox):
    with day_with(sandbox, DRIVERS["pi"]) as day:
        begin(day)
        day.leave()
        sandbox.write(".pi/agent/mcp.json", MCP_JSON)
        resume(day)
        shows(day, "the tools of an MCP server changed")
        (sandbox.project / "a.png").write_bytes(PIXEL)
        Session.say(day, 'USE_TOOL read {"path": "a.png"}', requests=2)
        day.wait_for_reply(day.requests()[-1])
        day.use_tool("cat notes.txt")
        sandbox.write(".pi/agent/settings.json", {"images": {"blockImages": True}})
        day.screen.submit("/reload")
        day.screen.expect("Reloaded")
        shows(day, "an earlier image was dropped")
        day.agent.model(day)
        shows(day, "the model changed")
        day.agent.effort(day)
        shows(day, "the effort changed")
        ask_why(day, "/keepalive why --all")


def test_opencode(sandbox):
    rules, sandbox.env["TZ"] = sandbox.project / "AGENTS.md", YESTERDAY
    rules.write_text("Use tabs.\n")
    with day_with(sandbox, DRIVERS["opencode"]) as day:
        begin(day)
        day.leave()
        sandbox.env["TZ"] = TODAY
        config = {"mcp": {"docs": {"type": "local", "command": MCP}}}
        (sandbox.project / "opencode.json").write_text(json.dumps(config))
        sandbox.write(".agents/skills/jam/SKILL.md", SKILL)
        resume(day)
        shows(day, "the tools of docs changed", "the date changed", "the list of skills changed")
        rules.write_text("Use spaces.\n")
        shows(day, "AGENTS.md changed")
        day.agent.model(day)
        shows(day, "the model changed")
        day.agent.effort(day)
        shows(day, "the effort changed")
        day.agent.plan(day)
        shows(day, "plan mode was switched")
        day.screen.submit("/keepalive")
        day.screen.expect("status, hold 45m")
        ask_why(day, "why --all")


def test_opencode_2(sandbox):
    """It adds the date and a changed AGENTS.md at the end, and moves them up at a compaction."""
    rules = sandbox.project / "AGENTS.md"
    rules.write_text("Use tabs.\n")
    with day_with(sandbox, DRIVERS["opencode2"]) as day:
        begin(day)
        day.agent.model(day)
        shows(day, "the model changed")
        day.agent.effort(day)
        shows(day, "the effort changed")
        rules.write_text("Use spaces.\n")
        day.agent.plan(day)
        day.say("Make a plan.")
        day.agent.compact(day)
        shows(day, "the history was compacted")
        day.screen.expect("keepwarm: warm until")  # Although the history now fills the screen.
        ask_why(day, "/keepalive why --all")
