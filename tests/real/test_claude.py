import json
import subprocess

import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows
from tests.support.real_agents import log_in_to_claude, set_up_claude
from tests.support.real_session import LIFETIME, RUN, Session, session_of
from tests.support.real_terminal import terminal

SUBAGENT = 'USE_TOOL Agent {"description": "look", "prompt": "Look around."}'


@pytest.fixture
def provider():
    with Simulator(style="anthropic", lifetime=LIFETIME) as simulator:
        yield simulator


def claude(sandbox, provider):
    options = "--permission-mode", "default", "--allowedTools", "Bash"
    return session_of(sandbox, provider, "claude", *options, ready="waiting for a request")


def touching(name):
    return {"Stop": [{"hooks": [{"type": "command", "command": f"touch {name}"}]}]}


def test_a_subagent_is_not_probed_and_a_hook_reports_the_end_of_a_session(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    with claude(sandbox, provider) as session:
        session.say(SUBAGENT, requests=2)
        session.wait(lambda: session.requests("subagent"), "the subagent")
        session.return_warm_after_a_pause()
        session.assert_only_main_requests_were_probed(despite=["subagent"])
        assert "hook error" not in session.screen.screen()
        session.screen.submit("/clear")
        session.wait(lambda: not session.conversations(), "the end of the session")


def test_a_subscription_that_is_routed_is_only_observed(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    log_in_to_claude(sandbox)
    sandbox.run("keepwarm", "set", "direct=never")
    with claude(sandbox, provider) as session:
        assert session.say("Hello there.").key == "sk-ant-oat01-made-up"
        session.assert_only_observed()


def test_the_users_own_hooks_and_rules_hold_and_tool_search_stays_on(sandbox, provider):
    set_up_claude(sandbox, provider.url, hooks=touching("from-home"))
    secret = sandbox.write("team [a]/secret.txt", "quince")
    rules = {"allow": ["Read"], "deny": ["Read(/secret.txt)"]}
    theirs = sandbox.write(
        "team [a]/claude.json", {"hooks": touching("from-flag"), "permissions": rules}
    )
    before = {path: path.read_bytes() for path in (theirs, sandbox.home / ".claude/settings.json")}

    prompt = f"USE_TOOL Read {json.dumps({'file_path': str(secret)})}"
    done = sandbox.run(*RUN, "--", "claude", "--settings", theirs, "-p", prompt)

    assert "keepwarm: 2 requests" in done.stderr
    assert {path.name for path in sandbox.project.iterdir()} == {"from-home", "from-flag"}
    answered = [call for call in provider.calls if call.streamed][-1]
    assert b"tool_result" in answered.body
    assert b"quince" not in answered.body
    assert "ToolSearch" in [tool["name"] for tool in answered.json["tools"]]
    assert {path: path.read_bytes() for path in before} == before


def test_the_lifetime_is_read_from_the_cache_markers(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    for ttl in ("5m", "1h"):
        sandbox.env["CLAUDE_CODE_PROMPT_CACHE_TTL"] = ttl
        sandbox.run(*RUN, "--", "claude", "-p", "Hello there.")
    assert [row["tier"] for row in ledger_rows("role = 'main'")] == ["5m", "1h"]


def test_it_reaches_the_proxy_past_an_http_proxy(sandbox, provider):
    set_up_claude(sandbox, provider.url)
    with Simulator() as other:
        sandbox.env |= {"HTTP_PROXY": other.url, "HTTPS_PROXY": other.url}
        done = sandbox.run(*RUN, "--", "claude", "-p", "Hello there.")
    assert "keepwarm: 1 request" in done.stderr


def test_a_subcommand_is_left_alone(sandbox):
    plain = sandbox.run("claude", "mcp", "list")
    through = sandbox.run(*RUN, "--", "claude", "mcp", "list")
    assert (through.stdout, through.stderr) == (plain.stdout, plain.stderr)


def test_under_serve_a_cleared_or_closed_session_is_probed_no_more(sandbox, provider):
    serve = ["keepwarm", "serve", "--port=0", "--json", f"--route=up={provider.url}", *RUN[2:]]
    serve += ["--set=route.up.provider=anthropic"]
    with sandbox.start(*serve, stdout=subprocess.PIPE) as proxy:
        set_up_claude(sandbox, json.loads(proxy.stdout.readline())["url"] + "/up")
        with terminal(sandbox, "claude") as screen:
            screen.expect("Claude Code")
            session = Session(sandbox, provider, screen)
            for command in ("/clear", "/exit"):
                session.say(f"Hello, before {command[1:]}.")
                session.next_probe()
                screen.submit(command)
                session.wait(lambda: not session.conversations(), f"the end after {command}")


@pytest.mark.parametrize("alias", [None, "opus", "sonnet", "haiku"])
def test_doctor_names_the_model_that_it_really_asks_for(sandbox, provider, alias):
    set_up_claude(sandbox, provider.url, **({"model": alias} if alias else {}))
    del sandbox.env["ANTHROPIC_MODEL"]
    sandbox.run(*RUN, "--", "claude", "-p", "Hello there.")
    (request,) = ledger_rows("role = 'main'")
    assert f"; {request['model']} on " in sandbox.run("keepwarm", "doctor", check=False).stdout
