"""Claude Code under `keepwarm run`, and through the proxy where its user asks for that."""

import json
import subprocess

import psutil
import pytest

from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows
from tests.support.real import wait_until
from tests.support.real_agents import log_in_to_claude, set_up_claude
from tests.support.real_session import LIFETIME, RUN, Session, is_made_by_the_mod, session_of
from tests.support.real_terminal import terminal

SUBAGENT = 'USE_TOOL Agent {"description": "look", "prompt": "Look around."}'


@pytest.fixture
def provider():
    with Simulator(style="anthropic", lifetime=LIFETIME) as simulator:
        yield simulator


def claude(sandbox, provider):
    options = "--permission-mode", "default", "--allowedTools", "Bash"
    return session_of(sandbox, provider, "claude", *options, ready="waiting for a request")


def route_by_the_shell(sandbox, url):
    set_up_claude(sandbox, url)
    sandbox.write(".claude/settings.json", {})
    sandbox.env["ANTHROPIC_BASE_URL"] = url
    sandbox.run("keepwarm", "set", "direct=never")


def test_under_run_an_installed_plugin_starts_no_second_helper(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    sandbox.run("keepwarm", "install", "claude")
    with claude(sandbox, provider) as session:
        session.say(SUBAGENT, requests=2)
        session.wait(lambda: session.requests("subagent"), "the subagent")
        session.return_warm_after_a_pause()
        session.assert_only_main_requests_were_probed(despite=["subagent"])
        assert len(running_proxies()) == 1
        session.screen.submit("/clear")
        session.wait(lambda: not session.conversations(), "the end of the session")


def test_a_subscription_that_is_routed_is_only_observed(sandbox, provider):
    route_by_the_shell(sandbox, provider.url)
    log_in_to_claude(sandbox)
    with session_of(sandbox, provider, "claude", ready="Claude Code") as session:
        assert session.say("Hello there.").key == "sk-ant-oat01-made-up"
        session.assert_only_observed()


def is_still_counting(sandbox):
    """The reports of a quick prompt are read by a process that outlives Claude Code."""
    return any(
        "keepwarm.launcher.detached" in (one.info["cmdline"] or ())
        and (one.info["environ"] or {}).get("HOME") == str(sandbox.home)
        for one in psutil.process_iter(["cmdline", "environ"])
    )


def test_a_loop_of_resumes_under_run_is_kept_warm_by_one_proxy(sandbox, provider):
    route_by_the_shell(sandbox, provider.url)
    sandbox.run("keepwarm", "install", "claude")
    loop = "claude -p One.; until [ -e go ]; do sleep 0.1; done; claude -c -p Two."
    with terminal(sandbox, *RUN, "--", "sh", "-c", loop) as screen:
        screen.expect("Simulated reply 1.")
        (session := Session(sandbox, provider, screen)).pause()
        (sandbox.project / "go").touch()
        screen.expect("exit status 0")
    wait_until(lambda: not is_still_counting(sandbox), "the last prompt's helper to end")
    left, back = session.requests()
    assert back.time - left.time > LIFETIME and back.cached_tokens >= 0.98 * left.prompt_tokens
    assert len(ledger_rows("role = 'main'")) == 2
    assert len({row["process"] for row in ledger_rows()}) == 1


def test_the_lifetime_is_read_from_the_cache_markers(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    for ttl in ("5m", "1h"):
        sandbox.env["CLAUDE_CODE_PROMPT_CACHE_TTL"] = ttl
        sandbox.run(*RUN, "--", "claude", "-p", "Hello there.")
    assert [row["tier"] for row in ledger_rows("role = 'main'")] == ["5m", "1h"]


def test_a_subcommand_is_left_alone(sandbox):
    plain = sandbox.run("claude", "mcp", "list")
    through = sandbox.run(*RUN, "--", "claude", "mcp", "list")
    assert (through.stdout, through.stderr) == (plain.stdout, plain.stderr)


def test_under_serve_a_cleared_or_closed_session_is_probed_no_more(sandbox, provider):
    serve = ["keepwarm", "serve", "--port=0", "--json", f"--route=up={provider.url}", *RUN[2:]]
    serve += ["--set=route.up.provider=anthropic"]
    with sandbox.start(*serve, stdout=subprocess.PIPE) as proxy:
        set_up_claude(sandbox, json.loads(proxy.stdout.readline())["url"] + "/up")
        sandbox.run("keepwarm", "install", "claude")
        with terminal(sandbox, "claude") as screen:
            screen.expect("Claude Code")
            session = Session(sandbox, provider, screen)
            for command in ("/clear", "/exit"):
                session.say(f"Hello, before {command[1:]}.")
                session.next_probe()
                screen.submit(command)
                session.wait(lambda: not session.conversations(), f"the end after {command}")
        assert not any(map(is_made_by_the_mod, session.probes()))


@pytest.mark.parametrize("alias", [None, "opus", "sonnet", "haiku"])
def test_doctor_names_the_model_that_it_really_asks_for(sandbox, provider, alias):
    set_up_claude(sandbox, provider.url, **({"model": alias} if alias else {}))
    del sandbox.env["ANTHROPIC_MODEL"]
    sandbox.run(*RUN, "--", "claude", "-p", "Hello there.")
    (request,) = ledger_rows("role = 'main'")
    assert f"; {request['model']} on " in sandbox.run("keepwarm", "doctor", check=False).stdout
