"""Claude Code going direct, with its mod as keepwarm's only source. All bills are simulated."""

import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import ExitStack, contextmanager
from difflib import unified_diff
from pathlib import Path

import pytest

from keepwarm.agents.claude import plugin
from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from keepwarm.store.files import write_private
from tests.support.proxy import ledger_rows
from tests.support.real_agents import log_in_to_claude, set_up_claude
from tests.support.real_day import NOTES, day_with, work_a_day
from tests.support.real_drivers import Claude
from tests.support.real_session import Session, is_made_by_the_mod
from tests.support.real_terminal import terminal

HOUR = 3600
SUBAGENT = 'USE_TOOL Agent {"description": "look", "prompt": "Look.", "subagent_type": "Explore"}'
IDS = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|toolu_\w+|[0-9a-f]{32,}|cch=\w+|127.0.0.1:\d+"
)


class Subscriber(Claude):
    def __init__(self, plan="max"):
        self.plan_name = plan

    def set_up(self, sandbox, url):
        super().set_up(sandbox, url)
        log_in_to_claude(sandbox, self.plan_name)
        sandbox.run("keepwarm", "off")


@contextmanager
def subscriber(sandbox, plan="max"):
    with day_with(sandbox, Subscriber(plan)) as day:
        day.lifetime = HOUR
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


def test_without_a_hold_the_provider_gets_the_same_requests(sandbox):
    def requests_of(*launcher):
        with Simulator("anthropic") as provider, ExitStack() as stack:
            own_line = {"type": "command", "command": "echo my own line"}
            set_up_claude(sandbox, provider.url, statusLine=own_line)
            log_in_to_claude(sandbox)
            screen = stack.enter_context(terminal(sandbox, *launcher, "claude"))
            screen.expect("my own line")
            session = Session(sandbox, provider, screen)
            session.say("USE_TOOL `echo quince` Reply with exactly: one", requests=2)
            screen.expect("done")
            if launcher:
                screen.submit("/keepalive status")
                screen.expect("keepwarm: Session")
            session.say("Reply with exactly: two")
            screen.expect("● two")
            screen.submit("/compact")
            screen.expect("Compacted")
            session.say("Reply with exactly: three")
        calls = [call for call in provider.calls if session.kind_of(call) != "title"]
        shown = (json.dumps([call.path, _headers_of(call), call.json], indent=1) for call in calls)
        return [IDS.sub("", each).splitlines() for each in shown]

    sandbox.run("keepwarm", "set", "enabled=true", "mode=fixed", "interval=1s")
    plain, inside = requests_of(), requests_of("keepwarm", "run", "--")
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
        day.screen.expect("keepwarm: Session")  # While the reply is still coming.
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


def test_it_goes_on_unhindered_while_keepwarm_hangs_and_once_it_is_gone(sandbox):
    with subscriber(sandbox) as day:
        day.say("Good morning.")
        (proxy,) = running_proxies()
        launcher = int(subprocess.check_output(["ps", "-o", "ppid=", str(proxy.pid)]))
        os.kill(proxy.pid, signal.SIGSTOP)
        try:
            day.screen.submit("Reply with exactly: one")
            day.screen.expect("● one")
            os.kill(launcher, signal.SIGSTOP)  # Or it would start another.
        finally:
            os.kill(proxy.pid, signal.SIGKILL)
        try:
            day.screen.submit("Reply with exactly: two")
            day.screen.expect("● two")
            assert_no_error_is_shown(day.screen)
        finally:
            os.kill(launcher, signal.SIGCONT)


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
    assert "keepalive hold" in done.stderr


def test_the_working_day_is_judged_the_same_direct_and_through_the_proxy(sandbox, home):
    def verdicts(direct):
        shutil.rmtree(home, ignore_errors=True)
        shutil.rmtree(sandbox.home / ".claude", ignore_errors=True)
        for name in ("begun", "done"):
            (sandbox.project / name).unlink(missing_ok=True)
        sandbox.run("keepwarm", "set", f"direct={direct}")
        with day_with(sandbox, Claude()) as day:
            work_a_day(day)
            day.start()
            Session.say(day, SUBAGENT, requests=3)
            day.leave()
        bills, net = day.bills(), day.report()["net_usd"]
        print(f"direct={direct}: {bills.summary(net)}")
        # During a tool call, Claude Code's probe leaves out the newest input.
        assert all(
            one.read >= 0.99 * one.with_no_pause > one.without_probes for one in bills.returns
        )
        assert net == pytest.approx(bills.true_net, rel=0.02)
        rows = sorted(ledger_rows("role IN ('main', 'subagent')"), key=lambda row: row["role"])
        return [(row["role"], row["outcome"], row["cause"], row["culprit"]) for row in rows]

    direct = verdicts("always")
    assert {role for role, *_ in direct} == {"main", "subagent"}
    assert direct == verdicts("never")


def test_a_mod_that_never_loaded_is_replaced_by_hooks_and_tried_again(sandbox, home):
    with Simulator("anthropic") as provider:
        Subscriber().set_up(sandbox, provider.url)
        write_private(note := home / "claude/no-mods", "")
        with terminal(sandbox, "keepwarm", "run", "--", "claude") as screen:
            screen.expect("keepwarm: off")
            session = Session(sandbox, provider, screen)
            session.say("Hello.")
            screen.submit("/compact")
            screen.expect("Compacted")
            assert "keepwarm" not in json.dumps(session.say("Go on.").json["messages"]).replace(
                str(sandbox.home), ""
            )
            session.leave()
        assert not note.exists()


def test_an_administrators_block_on_mods_is_respected_and_named(sandbox):
    block = "disableSideloadFlags"
    sandbox.write("etc/claude-code/managed-settings.json", {block: True})
    # Only what it starts sees that file in /etc.
    lay_over_etc = 'mount -t overlay overlay -o "lowerdir=$HOME/etc:/etc" /etc && exec "$@"'
    managed = "unshare", "--mount", "sh", "-c", lay_over_etc, "sh"
    with Simulator("anthropic") as provider:
        set_up_claude(sandbox, provider.url)
        sandbox.run("keepwarm", "on")
        done = sandbox.run(*managed, "keepwarm", "run", "--", "claude", "-p", "Hello.")
    assert "Simulated reply" in done.stdout
    assert done.stderr.startswith("keepwarm: no request was reported")
    said = sandbox.run(*managed, "keepwarm", "doctor").stdout
    assert f"sets {block}" in said and "kept warm: no, your administrator blocks mods" in said


def test_the_mod_skips_an_idle_compaction_at_keepwarms_word(sandbox):
    folder = plugin.laid_out("direct")
    shutil.copy(Path(__file__).with_name("idle_compaction.test.ts"), folder)
    done = sandbox.run("claude", "plugin", "test", folder)
    assert " 2 pass" in done.stdout + done.stderr


def test_with_a_key_a_waiting_subagent_is_kept_warm(sandbox):
    """Its instructions are long, since a probe during a tool call leaves out the newest input."""
    about = "name: builder\ndescription: Builds.\ntools: Bash"
    sandbox.write(".claude/agents/builder.md", f"---\n{about}\n---\n{NOTES * 8}")
    sandbox.run("keepwarm", "set", "direct=always")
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

    sandbox.run("keepwarm", "install", "claude")
    with day_with(sandbox, Subscriber()) as day, ExitStack() as stack:
        day.lifetime = HOUR
        sandbox.run("keepwarm", "set", "planprobes=true")
        shell = "bash", "-ic", 'claude; echo "exit status $?"; read'
        screens = [stack.enter_context(terminal(sandbox, *shell)) for _ in range(2)]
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
            Session.leave(day)
    assert len(day.probes()) == 2
    assert held.cached_tokens > 0.99 * held.prompt_tokens > 1.2 * other.cached_tokens
    assert day.report()["net_usd"] == pytest.approx(day.bills().true_net, rel=0.05)
