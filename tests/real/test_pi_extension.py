"""The extension in the real Pi: its command and wizard, and what it survives."""

import json
import os
import re
import signal
import sys

import pytest

from keepwarm.control.choices import CONSENT
from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from keepwarm.store.settings import stored_values
from tests.support.proxy import ledger_rows
from tests.support.real import wait_until
from tests.support.real_pi import (
    DIALOGS,
    DOCUMENT,
    KEY,
    KIMI_CODE,
    RUN,
    pi_session,
    set_up,
    the_proxy,
)
from tests.support.real_terminal import terminal


@pytest.fixture
def provider(sandbox):
    with Simulator(style="kimi-coding") as simulator:
        set_up(sandbox, simulator.url)
        yield simulator


@pytest.fixture
def installed(sandbox):
    sandbox.run("keepwarm", "install", "pi")
    sandbox.run("keepwarm", "set", "enabled=true", "mode=fixed")


def went_through_the_proxy(pi, prompt="Hello."):
    def counted():
        return sum(s["requests"] for s in the_proxy().ask("status")["sessions"])

    before = counted()
    pi.say(prompt)
    return counted() > before


def test_the_wizard_and_each_command(sandbox, provider):
    with pi_session(sandbox, *RUN) as pi:
        titles = [pi.answer(answer) for answer in ("45 min", "", "many", None, "$2", "default")]
        assert [title.count("/5: ") for title in titles] == [1] * 6
        assert "errors=many: expected a whole number" in titles[3]
        assert CONSENT in pi.answer("Yes")
        pi.wait(lambda: pi.shown("notify"), "the closing line")
        chosen = {"maxidle": "45 min", "cap": "$2", "mode": "fixed", "enabled": "True"}
        assert stored_values() == chosen

        assert "no request has been captured yet" in pi.keepalive("now")
        pi.say(DOCUMENT)
        assert "next probe " in pi.keepalive()
        assert "probe hit" in pi.keepalive("now")
        provider.fail(401)
        assert "probe failed (HTTP 401)" in pi.keepalive("now")
        pi.expect_footer("paused (login)")
        assert "pauses cleared" in pi.keepalive("resume")
        assert re.search(r"2 probes for \S+, 1 failed", pi.keepalive())
        pi.keepalive("reset")
        assert "probes for" not in pi.keepalive()
        assert "interval = 4m45s" in pi.keepalive("interval=4m45s miss=2")
        assert "did you mean maxidle?" in pi.keepalive("maxidel=1h")
        assert "keepwarm is off" in pi.keepalive("off")
        pi.expect_footer("keepwarm: probes off")
        assert CONSENT in pi.keepalive("on")
        pi.expect_footer("next probe 4:")

        pi.send("prompt", message="/keepalive setup")
        assert "[45m]" in pi.answer("1h")
        for _ in range(5):
            pi.answer(None)
        pi.wait(lambda: stored_values()["maxidle"] == "1h", "the new value")
        assert stored_values()["enabled"] == "True"
    assert [call.streamed for call in provider.calls] == [True, False, False]


def test_the_wizard_holds_up_no_prompt_and_asks_only_once(sandbox, provider):
    with pi_session(sandbox, *RUN) as pi:
        pi.wait(lambda: pi.shown(*DIALOGS), "the first question")
        assert went_through_the_proxy(pi)
        for _ in range(6):
            pi.answer(None)
        pi.wait(lambda: pi.shown("notify"), "the closing line")
        pi.leave()
    assert stored_values() == {}
    with pi_session(sandbox, *RUN) as pi:
        pi.expect_footer("keepwarm: off")
        assert pi.shown(*DIALOGS) == []


@pytest.mark.parametrize("command", [RUN, ["pi"]], ids=["run", "installed"])
def test_print_mode_asks_nothing_and_leaves_nothing_running(sandbox, provider, home, command):
    sandbox.run("keepwarm", "install", "pi")
    done = sandbox.run(*command, "--model", KIMI_CODE, "-p", "Reply with exactly: DONE")
    assert done.stdout == "DONE\n"
    wait_until(lambda: not running_proxies(), "the proxy to end")
    wait_until(lambda: len(ledger_rows()) == 1, "the ledger")
    assert not (home / "settings.toml").exists()


def test_both_copies_act_as_one_through_a_reload_and_a_new_session(sandbox, provider, installed):
    reloader = 'export default (pi) => pi.registerCommand("again", {handler: (_, c) => c.reload()})'
    sandbox.write(".pi/agent/extensions/again.ts", reloader)
    for command in (RUN, ["pi"]):
        with pi_session(sandbox, *command) as pi:
            commands = pi.call("get_commands")[-1]["data"]["commands"]
            assert [c["name"] for c in commands if "keep" in c["name"]] == ["keepalive"]
            assert went_through_the_proxy(pi, DOCUMENT)
            first = the_proxy()
            pi.call("prompt", message="/again")
            assert "probe hit" in pi.keepalive("now")
            assert went_through_the_proxy(pi)
            pi.call("new_session")
            assert went_through_the_proxy(pi)
            assert [s["requests"] for s in first.ask("status")["sessions"]] == [1]
            pi.leave()
    assert {call.path for call in provider.calls} == {"/coding/v1/chat/completions"}


def test_a_proxy_killed_between_two_calls_fails_no_turn_and_is_replaced(
    sandbox, provider, installed
):
    with pi_session(sandbox, "pi") as pi:
        first = the_proxy()
        pi.say(f"USE_TOOL `kill -9 {first.pid}`")
        assert [call.status for call in provider.calls] == [200, 200]
        pi.wait(lambda: the_proxy().pid != first.pid, "a new proxy")
        assert went_through_the_proxy(pi, DOCUMENT)
        assert "probe hit" in pi.keepalive("now")


def test_under_run_the_restarted_proxy_is_attached_again(sandbox, provider):
    sandbox.run("keepwarm", "on")
    with pi_session(sandbox, *RUN) as pi:
        first = the_proxy()
        pi.say(f"USE_TOOL `kill -9 {first.pid}`")
        pi.wait(lambda: the_proxy().pid != first.pid, "a new proxy")
        assert went_through_the_proxy(pi, DOCUMENT)
        assert "probe hit" in pi.keepalive("now")


def test_a_hung_proxy_is_passed_by_and_a_chosen_route_still_wins(sandbox, provider):
    sandbox.run("keepwarm", "on")
    with Simulator(style="kimi-coding") as chosen:
        route = f"kimi-coding={chosen.url}/chosen/v1"
        with pi_session(sandbox, "keepwarm", "run", "--route", route, "--", "pi") as pi:
            assert went_through_the_proxy(pi)
            pid = the_proxy().pid
            os.kill(pid, signal.SIGSTOP)
            try:
                pi.say("Is anybody there?")
            finally:
                os.kill(pid, signal.SIGCONT)
            assert went_through_the_proxy(pi)
    assert [call.path for call in chosen.calls] == ["/chosen/v1/chat/completions"] * 3
    assert not any("x-keepwarm-session" in call.headers for call in chosen.calls)
    assert provider.calls == []


def test_the_proxy_ends_when_pi_is_killed(sandbox, provider, installed, home):
    with pi_session(sandbox, "pi") as pi:
        assert went_through_the_proxy(pi)
        pi.process.kill()
        wait_until(lambda: not list(home.glob("proxies/*")), "the proxy to end in good order")
    assert len(ledger_rows()) == 1


def test_each_model_keeps_its_own_url_and_other_extensions_their_registrations(
    sandbox, provider, installed
):
    models = [{"id": name, "baseUrl": f"{provider.url}/{name}"} for name in ("one", "two")]
    mine = {"baseUrl": provider.url, "api": "openai-completions", "apiKey": KEY, "models": models}
    set_up(sandbox, provider.url, mine=mine)
    theirs = json.dumps({"baseUrl": f"{provider.url}/theirs", "headers": {"x-theirs": "1"}})
    extension = f'export default (pi) => pi.registerProvider("moonshotai", {theirs})'
    sandbox.write(".pi/agent/extensions/theirs.ts", extension)
    sandbox.env["HTTP_PROXY"] = provider.url  # What was sent by way of it would be counted twice.
    with pi_session(sandbox, "pi", model="mine/one") as pi:
        for model in ("mine/one", "mine/two", "moonshotai/kimi-k3") * 2:
            pi.switch_to(model)
            assert went_through_the_proxy(pi)
    assert [call.path.split("/")[1] for call in provider.calls] == ["one", "two", "theirs"] * 2
    assert provider.calls[-1].headers["x-theirs"] == "1"


def test_pi_works_on_and_says_why_when_keepwarm_cannot_start(sandbox, provider, installed, home):
    (home / "settings.toml").write_text("maxidle = soon")
    with pi_session(sandbox, "pi") as pi:
        pi.expect_footer("not valid TOML")
        pi.say("Hello.")

    loader = sandbox.home / ".pi/agent/extensions/keepwarm.ts"
    loader.write_text(loader.read_text().replace(sys.executable, str(sandbox.home / "gone")))
    with pi_session(sandbox, "pi") as pi:
        pi.say("Hello.")
        assert "`keepwarm install pi` again" in pi.shown("notify")[0]["message"]


def test_the_wizard_completion_and_footer_in_a_terminal(sandbox, provider):
    with terminal(sandbox, *RUN, "--model", KIMI_CODE) as screen:
        for step, key in enumerate(("Escape", "Enter", "Enter", "Escape"), 1):
            screen.expect(f"keepwarm {step}/5")
            screen.press(key)
        screen.expect("keepwarm 5/5")
        screen.submit("fixed ")
        screen.expect("Enable keepwarm?")
        screen.press("Down")
        screen.press("Enter")
        screen.expect("keepwarm: waiting for a request")
        screen.submit("Hello there.")
        screen.expect("next probe 7:")
        screen.tmux("send-keys", "-l", "/keepalive re")
        screen.expect("Clear a pause")
        screen.press("Tab")
        screen.expect("/keepalive resume")
        screen.press("Enter")
        screen.expect("pauses cleared")
        screen.submit("/quit")
        screen.expect("exit status 0")
        assert "keepwarm: 1 request" in screen.screen()
