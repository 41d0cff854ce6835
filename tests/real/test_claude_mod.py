"""Claude Code with the plugin installed, as keepwarm's only source. All bills are simulated."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from difflib import unified_diff
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from keepwarm.agents.claude import plugin
from keepwarm.control.registry import running_proxies
from keepwarm.launcher.wrappers import wrapper_file
from keepwarm.simulator import Simulator
from keepwarm.store.files import ledger_file, write_private
from keepwarm.system import is_alive
from tests.support.proxy import ledger_rows
from tests.support.real import TOOLS, wait_until
from tests.support.real_agents import log_in_to_claude, set_up_claude
from tests.support.real_day import NOTES, Day, day_with
from tests.support.real_drivers import Claude, ClaudeOnAPlan, ClaudeOnKimi
from tests.support.real_session import Session, is_made_by_the_mod
from tests.support.real_terminal import terminal

HOUR = 3600
SUBAGENT = 'USE_TOOL Agent {"description": "look", "prompt": "Look.", "subagent_type": "Explore"}'
OF_ONE_START = re.compile(r"(TMUX|CLAUDE_PID|CLAUDE_CODE_MESSAGING_\w+)=")
STREAMS = "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"
IDS = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|toolu_\w+|[0-9a-f]{32,}|cch=\w+|127.0.0.1:\d+"
)


class Subscriber(ClaudeOnAPlan):
    def set_up(self, sandbox, url):
        super().set_up(sandbox, url)
        sandbox.run("keepwarm", "off")


@contextmanager
def subscriber(sandbox, plan="max"):
    with day_with(sandbox, Subscriber(plan)) as day:
        day.start()
        yield day


def hold(day, duration="3h"):
    day.sandbox.run("keepwarm", "set", "planprobes=true")
    answer = day.sandbox.run("keepwarm", "hold", duration, "--json").stdout
    return json.loads(answer)["sessions"][0]


def assert_no_error_is_shown(screen):
    assert not re.search(r"(?i)\b(error|failed|did not load|not answering)\b", screen.screen())


def _headers_of(call):
    """Once any mod watches its requests, Claude Code writes some names in lower case."""
    return sorted(f"{name.lower()}: {value}" for name, value in call.headers.items())


def test_without_a_hold_the_provider_gets_the_same_requests_and_bash_the_same_variables(sandbox):
    def requests_of(*, is_installed):
        with Simulator("anthropic") as provider, ExitStack() as stack:
            own_line = {"type": "command", "command": "echo my own line"}
            set_up_claude(sandbox, provider.url, statusLine=own_line)
            log_in_to_claude(sandbox)
            if is_installed:
                sandbox.run("keepwarm", "install", "claude")
            screen = stack.enter_context(terminal(sandbox, "claude", "--allowedTools=Bash"))
            screen.expect("my own line")
            session = Session(sandbox, provider, screen)
            session.say("USE_TOOL `env > variables` Reply with exactly: one", requests=2)
            screen.expect("done")
            if is_installed:
                screen.submit("/keepalive status")
                screen.expect("keepwarm: claude in ")
            session.say("Reply with exactly: two")
            screen.expect("● two")
            screen.submit("/compact")
            screen.expect("Compacted")
            session.say("Reply with exactly: three")
        calls = [call for call in provider.calls if session.kind_of(call) != "title"]
        shown = (json.dumps([call.path, _headers_of(call), call.json], indent=1) for call in calls)
        lines = (sandbox.project / "variables").read_text().splitlines()
        variables = "\n".join(sorted(one for one in lines if not OF_ONE_START.match(one)))
        return [IDS.sub("", each).splitlines() for each in (*shown, variables)]

    sandbox.run("keepwarm", "set", "enabled=true", "mode=fixed", "interval=1s")
    plain, inside = requests_of(is_installed=False), requests_of(is_installed=True)
    assert len(plain) >= 5
    pairs = zip(plain, inside, strict=True)
    differences = [line[:300] for pair in pairs for line in unified_diff(*pair, n=0)]
    assert not differences, "\n".join(differences)
    assert len(ledger_rows("role = 'main'")) >= 3


@pytest.mark.parametrize("plan", ["max", "team"])
def test_a_hold_of_three_hours_keeps_the_cache_as_quoted(sandbox, plan):
    with subscriber(sandbox, plan) as day:
        day.say("Good morning.")
        day.use_tool("cat notes.txt")
        day.screen.expect("expires in 59:")
        day.screen.submit("/keepalive hold 3h")
        day.screen.expect("count against your plan")
        assert day.probes() == []
        day.screen.choose("Yes")
        day.screen.expect("keepwarm: held until")
        quote = hold(day)
        day.stay_away(3 * HOUR - 15)
        day.come_back("a hold")
        assert_no_error_is_shown(day.screen)
        day.leave()

    billed, report, bills = float(sum(c.usd for c in day.probes())), day.report(), day.bills()
    print(f"{plan}: quoted {quote['cost_usd']}, ledger {report['spent_usd']}, billed {billed}")
    print(f"net {bills.true_net}, reported {report['net_usd']}")
    assert len(day.probes()) == quote["probes"] == 3
    assert quote["cost_usd"] == pytest.approx(billed, rel=0.05)
    assert report["spent_usd"] == pytest.approx(billed, rel=0.05)
    left, back = day.requests()[-2:]
    assert back.cached_tokens >= left.prompt_tokens > bills.returns[0].without_probes
    assert report["net_usd"] == pytest.approx(bills.true_net, rel=0.05)
    assert bills.true_net > 0
    returned = json.dumps(day.requests()[-1].json["messages"])
    assert "keepalive" not in returned and "your plan" not in returned


@pytest.mark.parametrize("plan", ["max", "team"])
def test_nothing_done_during_a_hold_leads_to_a_probe_that_rewrites(sandbox, plan):
    def clear(day):
        day.screen.submit("/clear")
        day.wait(lambda: not day.conversations(), "the end of the session")

    def escape(day):
        day.provider.stalls = lambda call: day.kind_of(call) == "main"
        Session.say(day, "Take your time.")
        day.screen.submit("/keepalive status")
        day.screen.expect("keepwarm: claude in ")  # While the reply is still coming.
        day.sandbox.run("keepwarm", "hold", "3h", "--force")
        day.screen.press("Escape")
        day.wait_for_quiet()
        day.provider.stalls = lambda call: False
        day.screen.press("C-u")  # The prompt has come back to the box.

    def rewind(day):
        day.screen.tmux("send-keys", "Escape", "Escape")
        day.screen.expect("Restore the code and/or conversation")
        day.screen.press("Up")
        day.wait(lambda: "❯ (current)" not in day.screen.visible(), "the last prompt")  # noqa: RUF001
        day.screen.answer("Restore the code and/or conversation")
        day.screen.answer("Restore conversation")
        day.screen.press("C-u")

    def resume(day):
        day.screen.submit(f"/resume {first}")
        day.wait(lambda: not day.conversations(), "the end of the session")

    def kill_keepwarm(day):
        (proxy,) = running_proxies()
        os.kill(proxy.pid, signal.SIGKILL)
        day.wait(lambda: set(running_proxies()) - {proxy}, "the next proxy")
        day.screen.expect("hold stopped")

    with subscriber(sandbox, plan) as day:
        agent, first = day.agent, None
        deeds = agent.effort, agent.model, rewind, agent.compact, clear, resume, kill_keepwarm
        for number, deed in enumerate((*deeds, escape, type(day).leave)):
            request = day.say(f"Prompt {number}.")
            first = first or request.headers["x-claude-code-session-id"]
            day.wait_for_conversation("the turn", lambda one: one["reason"] == "only_held")
            before = len(day.probes())
            hold(day)
            day.stay_away(HOUR)
            assert len(day.probes()) == before + 1
            assert_no_error_is_shown(day.screen)
            deed(day)
            day.wait_for_no_plan()
            day.stay_away(2 * HOUR)
            assert len(day.probes()) == before + 1
    assert all(call.cached_tokens >= 0.95 * call.prompt_tokens for call in day.probes())


def test_a_failed_probe_is_not_retried_by_claude_code_and_shows_no_error(sandbox):
    with subscriber(sandbox) as day:
        day.say("Good morning.")
        day.wait_for_conversation("the turn", lambda one: one["reason"] == "only_held")
        hold(day)
        day.provider.fail(529)
        assert "HTTP 529" in sandbox.run("keepwarm", "now", check=False).stdout
        assert "probe hit" in sandbox.run("keepwarm", "now").stdout
        assert_no_error_is_shown(day.screen)
    sent = [call.status for call in day.provider.calls if is_made_by_the_mod(call)]
    assert sent == [row["status"] for row in ledger_rows("role = 'probe'")] == [529, 200]


@pytest.mark.parametrize("plan", ["max", "team"])
def test_why_names_the_culprit_from_inside(sandbox, plan):
    with subscriber(sandbox, plan) as day:
        day.use_tool("cat notes.txt")
        day.agent.model(day)
        day.say("Go on.")
        day.screen.submit("/keepalive why")
        day.screen.expect("claude-opus-5-6 to claude-sonnet-5-6")


class Editor(Day):
    """Starts Claude Code as the editors do. It keeps every message that it is sent."""

    def open(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = self._terminals.enter_context(
            self.sandbox.start("claude", *STREAMS, **pipes)
        )
        self.screen = SimpleNamespace(screen=str)

    def send(self, text):
        message = {"type": "user", "message": {"role": "user", "content": text}}
        print(json.dumps(message), file=self.process.stdin, flush=True)
        messages = []
        while not (messages and messages[-1]["type"] == "result"):
            messages.append(json.loads(self.process.stdout.readline()))
        return messages


def notices_and_errors(messages):
    return [one for one in messages if one.get("is_error") or "ui_" in one.get("subtype", "")]


def assert_kept_warm(day, come_back):
    day.wait_for_conversation("a plan", lambda one: one["next_probe_s"])
    day.stay_away(400)
    come_back()
    left, back = day.wait(lambda: day.requests()[1:] and day.requests(), "the return")
    assert back.time - left.time > 300 and back.cached_tokens >= 0.98 * left.prompt_tokens
    day.wait(lambda: day.report()["saved_usd"], "the credit")
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)


def test_an_editors_session_is_kept_warm_and_its_helper_ends_when_it_is_killed(sandbox):
    with day_with(sandbox, Claude(), Editor) as day:
        day.open()
        messages = day.send(NOTES)
        assert_kept_warm(day, lambda: messages.extend(day.send("I am back.")))
        assert not notices_and_errors(messages)
        said = [one for one in day.send("/keepalive status") if one.get("subtype") == "ui_log"]
        assert "claude in project" in json.dumps(said)
        assert "done (let it expire)" in json.dumps(day.send("/keepalive hold"))  # No dialog opens.
        worker = psutil.Process(running_proxies()[0].pid)
        helpers = worker, worker.parent()
        day.process.kill()
        wait_until(lambda: not any(is_alive(one.pid) for one in helpers), "the helper's end")


SDK_PROGRAM = """
import asyncio, json, shutil, sys
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

async def main():
    options = ClaudeAgentOptions(setting_sources=["user"], cli_path=shutil.which("claude"))
    async with ClaudeSDKClient(options) as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            await client.query(json.loads(line))
            print(repr([message async for message in client.receive_response()]), flush=True)

asyncio.run(main())
"""


def test_a_program_on_the_agent_sdk_is_kept_warm_and_hears_keepalive(sandbox):
    def send(text):
        print(json.dumps(text), file=program.stdin, flush=True)
        return program.stdout.readline()

    python, pipe = TOOLS / "claude-sdk/bin/python", subprocess.PIPE
    with (
        day_with(sandbox, Claude()) as day,
        sandbox.start(python, "-c", SDK_PROGRAM, stdin=pipe, stdout=pipe) as program,
    ):
        day.screen = SimpleNamespace(screen=str)
        assert "Simulated reply" in send(NOTES)
        assert_kept_warm(day, lambda: send("I am back."))
        assert "claude in project: warm" in send("/keepalive status")
        program.stdin.close()
        assert program.wait() == 0
        wait_until(lambda: not running_proxies(), "the helper's end")


def test_a_mod_that_its_helper_cannot_understand_does_no_harm_and_is_renewed(sandbox):
    with day_with(sandbox, Claude(), Editor) as day:
        mod = plugin.installed_folder() / "hooks/keepwarm.js"
        current = mod.read_text("utf-8")
        mod.write_text(current.replace("/_keepwarm/agent/", "/_keepwarm/older/"), "utf-8")
        day.open()
        messages = day.send("Good morning.")
        wait_until(lambda: running_proxies() and mod.read_text("utf-8") == current, "the new mod")
        messages += day.send("Go on.")
        assert not day.conversations()
        day.process.stdin.close()
        assert day.process.wait() == 0
        assert not notices_and_errors(messages)
        day.open()
        day.send("Good morning again.")
        day.wait(day.conversations, "the next session's report")


def test_a_background_session_is_kept_warm(sandbox):
    with day_with(sandbox, Claude()) as day:
        said = sandbox.run("claude", "--bg", NOTES).stdout
        name = re.search(r"claude attach (\w+)", said)[1]
        try:
            day.screen = day._terminals.enter_context(terminal(sandbox, "claude", "attach", name))
            day.screen.expect("Simulated reply")
            assert_kept_warm(day, lambda: day.say("I am back."))
        finally:
            sandbox.run("claude", "daemon", "stop", "--any", check=False)


@pytest.mark.parametrize("state", ["killed", "stopped", "missing"])
def test_without_its_helper_it_answers_and_exits_with_no_error(sandbox, state):
    """`bench/claude_mod.py` times the same."""
    with day_with(sandbox, Claude(), Editor) as day:
        if state == "missing":
            place = plugin.installed_folder() / "hooks/place.js"
            place.write_text(place.read_text().replace("python", "gone"))
        day.open()
        messages = day.send("Good morning.")
        helpers = []
        if state != "missing":
            worker = psutil.Process(wait_until(running_proxies, "the helper")[0].pid)
            for process in (helpers := [worker.parent(), worker]):
                process.kill() if state == "killed" else process.suspend()
        messages += day.send("Go on.")
        if state == "killed":
            day.wait(lambda: running_proxies() and day.send("And on."), "the next helper")
            day.wait(day.conversations, "its report")
        day.process.stdin.close()
        status = day.process.wait()
        for process in helpers if state == "stopped" else ():
            process.resume()
    assert status == 0
    assert not notices_and_errors(messages)


def test_quick_prompts_are_counted_and_an_upgrade_and_an_uninstall_leave_no_doubles(sandbox):
    def ask():
        before = len(provider.calls)
        assert not sandbox.run("bash", "-ic", "claude -p Hello.", check=False).returncode
        assert len(provider.calls) > before
        return wait_until(lambda: not running_proxies() and len(main_rows()), "the count")

    def main_rows():
        return ledger_rows("role = 'main'") if ledger_file().exists() else []

    with Simulator("anthropic") as provider:
        set_up_claude(sandbox, provider.url)
        sandbox.run("keepwarm", "install", "codex")
        script = (Path(__file__).parents[1] / "released/baf656b/wrapper.sh").read_text()
        blanks = {"AGENT": "claude", "RECORD": ".keepwarm-wrappers.json", "PYTHON": sys.executable}
        for blank, value in (blanks | {"KEEPWARM": "keepwarm"}).items():
            script = script.replace(f"@{blank}@", value)
        write_private(wrapper := wrapper_file("claude"), script)
        wrapper.chmod(0o700)
        sandbox.run("keepwarm", "uninstall", "codex")
        assert ask() == 1

        sandbox.run("keepwarm", "install", "claude")
        assert not wrapper.exists() and not (sandbox.home / ".bashrc").exists()
        ask()
        wait_until(lambda: len(main_rows()) == 2 and not running_proxies(), "the second count")

        sandbox.run("keepwarm", "uninstall", "claude")
        assert ask() == 2
    assert "keepwarm" not in (sandbox.home / ".claude/settings.json").read_text()
    assert not plugin.installed_folder().exists()


def test_a_console_sign_in_is_known_by_its_replies_and_probed(sandbox):
    with day_with(sandbox, ClaudeOnAPlan(None), Editor) as day:
        sandbox.env["CLAUDE_CODE_PROMPT_CACHE_TTL"], day.lifetime = "5m", 300
        day.provider.reply_headers = {"anthropic-ratelimit-requests-limit": "4000"}
        day.open()
        day.send(NOTES)
        assert_kept_warm(day, lambda: day.send("I am back."))
    assert "kept warm: yes" in doctor_on_claude(sandbox)


def doctor_on_claude(sandbox, *prefix):
    """The other agents are slow to ask, so they are kept off PATH."""
    sandbox.env.pop("PYTHONPATH", None)  # Its self-test runs in real time.
    (only := sandbox.home / "only").mkdir(exist_ok=True)
    for name in ("claude", "keepwarm"):
        (only / name).symlink_to(shutil.which(name, path=sandbox.env["PATH"]))
    return sandbox.run(*prefix, "env", f"PATH={only}", "keepwarm", "doctor").stdout


def test_a_resumed_login_shows_its_true_countdown_and_side_requests_are_counted(sandbox):
    with subscriber(sandbox) as day:
        day.say("Good morning.")
        day.use_tool("cat notes.txt")
        day.wait(lambda: day.requests("suggestion"), "a suggestion")
        day.leave()
        day.wait(lambda: len(ledger_rows()) == len(day.real_requests()), "the last rows")
        counted = sorted(row["prompt_tokens"] or 0 for row in ledger_rows("role = 'side'"))
        sides = [call for call in day.real_requests() if day.kind_of(call) != "main"]
        assert counted == sorted(call.prompt_tokens for call in sides)
        day.clock.skip(20 * 60)
        day.start("--continue")
        day.screen.expect("keepwarm: expires in 39:")
        assert "expired" not in day.screen.screen()


def test_a_request_too_large_for_one_report_is_counted(sandbox):
    with Simulator("anthropic") as provider:
        Subscriber().set_up(sandbox, provider.url)
        long = sandbox.write("long.txt", "榅桲熟了🍐" * 280_000)
        done = sandbox.run(
            "keepwarm", "run", "--", "claude", "--append-system-prompt-file", long, "-p", "Hello."
        )
    (call,) = [call for call in provider.calls if call.streamed]
    assert len(call.body) > 4 * 2**20
    assert [row["prompt_tokens"] for row in ledger_rows("role = 'main'")] == [call.prompt_tokens]
    assert "keepwarm: 1 request" in done.stderr and "keepwarm on" not in done.stderr


def test_on_kimi_a_prompt_of_whole_blocks_is_not_counted_twice(sandbox):
    with Simulator("kimi", block=1) as provider:
        ClaudeOnKimi().set_up(sandbox, provider.url)
        sandbox.run("keepwarm", "run", "--", "claude", "-p", "Hello.")
    (call,) = [call for call in provider.calls if call.streamed]
    assert call.written_tokens == call.prompt_tokens
    assert [row["prompt_tokens"] for row in ledger_rows("role = 'main'")] == [call.prompt_tokens]
    logged = json.loads(sandbox.run("keepwarm", "whatif", "--json").stdout)
    assert logged["caches"][0]["input_bill_usd"] == pytest.approx(call.prompt_tokens * 3e-6)


@pytest.mark.parametrize("block", ["disableSideloadFlags", "allowManagedHooksOnly"])
def test_an_administrators_block_on_mods_is_respected_and_named(sandbox, block):
    sandbox.write("etc/claude-code/managed-settings.json", {block: True})
    # Only what it starts sees that file in /etc.
    lay_over_etc = 'mount -t overlay overlay -o "lowerdir=$HOME/etc:/etc" /etc && exec "$@"'
    managed = "unshare", "--mount", "sh", "-c", lay_over_etc, "sh"
    with Simulator("anthropic") as provider:
        set_up_claude(sandbox, provider.url)
        sandbox.run("keepwarm", "on")
        done = sandbox.run(*managed, "keepwarm", "run", "--", "claude", "-p", "Hello.")
    assert "Simulated reply" in done.stdout
    assert "keepwarm: no request was reported" in done.stderr
    said = doctor_on_claude(sandbox, *managed)
    assert "kept warm: no, Claude Code says" in said and block in said and "Remote Control" in said


def test_the_mod_skips_an_idle_compaction_at_keepwarms_word(sandbox):
    folder = plugin.laid_out_for_a_run()
    shutil.copy(Path(__file__).with_name("idle_compaction.test.ts"), folder)
    done = sandbox.run("claude", "plugin", "test", folder)
    assert " 2 pass" in done.stdout + done.stderr


def test_with_a_key_a_waiting_subagent_is_kept_warm(sandbox):
    """Its instructions are long, since a probe during a tool call leaves out the newest input."""
    about = "name: builder\ndescription: Builds.\ntools: Bash"
    sandbox.write(".claude/agents/builder.md", f"---\n{about}\n---\n{NOTES * 8}")
    with day_with(sandbox, Claude()) as day:
        day.start()
        with day.running_tool():  # The subagent is shown this prompt, and so does the same.
            pass
        for name in ("begun", "done"):
            (sandbox.project / name).unlink()
        Session.say(day, SUBAGENT.replace("Explore", "builder"))
        day.wait((sandbox.project / "begun").exists, "the subagent's tool")
        day.wait(lambda: day.requests("suggestion")[1:], "the end of the main turn")
        day.stay_away(400)
        (sandbox.project / "done").touch()
        day.screen.expect('Agent "look" finished')
        day.wait_for_quiet()
        day.leave()
    first, back, *_ = day.requests("subagent")
    assert back.time - first.time > 300 and back.cached_tokens > 0.95 * first.prompt_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.02)


def test_once_installed_two_plain_terminals_each_keep_their_own_hold(sandbox):
    def change_terminals():
        """Proxies share what they know twice a second, and when asked. No user is as quick."""
        day.conversations()
        day.conversations()
        day.screen = next(one for one in screens if one is not day.screen)

    with day_with(sandbox, Subscriber()) as day, ExitStack() as stack:
        sandbox.run("keepwarm", "set", "planprobes=true")
        screens = [stack.enter_context(terminal(sandbox, "claude")) for _ in range(2)]
        for number in range(2):
            change_terminals()
            day.agent.wait_until_ready(day)
            day.say(f"Good morning {number}.")
            day.use_tool("cat notes.txt")
        day.screen.submit("/keepalive hold 3h")
        day.screen.expect("keepwarm: held until")
        day.stay_away(2.5 * HOUR)
        screens[0].expect("cache expired")
        held = day.say("I am back.")
        change_terminals()
        other = day.say("So am I.")
        for _ in screens:
            change_terminals()
            Session.leave(day, summarised=False)
        wait_until(lambda: not running_proxies(), "the helpers' end")
    assert len(day.probes()) == 2
    assert held.cached_tokens > 0.99 * held.prompt_tokens > 1.2 * other.cached_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)
