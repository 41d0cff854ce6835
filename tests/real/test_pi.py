"""The real Pi comes back from a pause to a warm cache. The provider is simulated."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows
from tests.support.real import wait_until
from tests.support.real_pi import (
    ANTHROPIC,
    DOCUMENT,
    KIMI_CODE,
    MOONSHOT,
    RUN,
    log_in,
    pi_session,
    set_up,
    the_proxy,
)
from tests.support.real_terminal import terminal

LIFETIME = 300
OFTEN = ("enabled=true", "mode=fixed", "interval=1s")
OFTEN += ("route.moonshotai.provider=kimi", "route.anthropic.provider=anthropic")


@pytest.fixture
def provider(sandbox, request):
    with Simulator(style=getattr(request, "param", "kimi-coding"), lifetime=LIFETIME) as simulator:
        set_up(sandbox, simulator.url)
        yield simulator


def requests(provider):
    return [call for call in provider.calls if call.streamed]


def probes(provider, start=0):
    return [call for call in provider.calls[start:] if call.status and not call.streamed]


def next_probe(pi, provider):
    before = len(provider.calls)
    return pi.wait(lambda: probes(provider, before), "a probe")[0]


def share_cached_on_return(pi):
    usage = pi.say("I am back.")
    return usage["cacheRead"] / (usage["input"] + usage["cacheRead"] + usage["cacheWrite"])


def share_cached_after_a_pause(pi, provider):
    """The pause outlasts the lifetime by the provider's clock, which is moved between probes."""
    for _ in range(2):
        next_probe(pi, provider)
        provider.advance(LIFETIME * 2 / 3)
    return share_cached_on_return(pi)


def test_once_installed_plain_pi_returns_warm(sandbox, provider):
    sandbox.run("keepwarm", "set", *OFTEN)
    sandbox.run("keepwarm", "install", "pi")
    with pi_session(sandbox, "pi") as pi:
        pi.say(f"{DOCUMENT} USE_TOOL")
        assert share_cached_after_a_pause(pi, provider) > 0.95
        pi.leave()
    assert len(ledger_rows("role = 'main'")) == 3


def test_moonshot_then_anthropic_each_stay_warm_and_only_the_model_in_use_is_probed(sandbox):
    with (
        Simulator(style="kimi", lifetime=LIFETIME) as moonshot,
        Simulator(style="anthropic", lifetime=LIFETIME) as anthropic,
    ):
        set_up(sandbox, moonshot.url, anthropic_url=anthropic.url)
        sandbox.run("keepwarm", "set", *OFTEN)
        with pi_session(sandbox, *RUN, model=MOONSHOT) as pi:
            pi.say(f"{DOCUMENT} USE_TOOL")
            assert share_cached_after_a_pause(pi, moonshot) > 0.95
            pi.switch_to(ANTHROPIC)
            pi.say("And what do you say? USE_TOOL")
            next_probe(pi, anthropic)
            at_the_switch = len(moonshot.calls)
            assert share_cached_after_a_pause(pi, anthropic) > 0.95
            assert len(moonshot.calls) == at_the_switch

            pi.switch_to("moonshotai/kimi-k2.6")
            pi.say("Back again.")
            pi.wait(lambda: probes(moonshot)[-1].json["model"] == "kimi-k2.6", "its probe")
            pi.leave()
    assert {call.path for call in moonshot.calls} == {"/v1/chat/completions"}
    routes = [row["route"] for row in ledger_rows("role = 'main'")]
    assert routes == ["moonshotai"] * 3 + ["anthropic"] * 3 + ["moonshotai"]


@contextmanager
def login_server(provider):
    """Kimi's token endpoint. A refresh ends the old token at the provider."""

    class Refresh(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            provider.keys = {"second-token"}
            token = {"access_token": "second-token", "refresh_token": "next", "expires_in": 900}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(token).encode())

    with HTTPServer(("127.0.0.1", 0), Refresh) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_token_that_expires_during_the_pause_is_refreshed_by_pi(sandbox, provider):
    del sandbox.env["KIMI_API_KEY"]
    log_in(sandbox, "kimi-coding", "first-token")
    sandbox.run("keepwarm", "set", *OFTEN)
    provider.keys = {"first-token"}
    with login_server(provider) as url:
        sandbox.env["KIMI_CODE_OAUTH_HOST"] = url
        with pi_session(sandbox, *RUN) as pi:
            pi.say(f"{DOCUMENT} USE_TOOL")
            assert next_probe(pi, provider).key == "first-token"
            log_in(sandbox, "kimi-coding", "first-token", seconds_left=-1)
            assert share_cached_after_a_pause(pi, provider) > 0.95
            pi.leave()
    assert probes(provider)[-1].key == "second-token"
    assert {call.status for call in provider.calls} == {200}
    assert "second-token" in (sandbox.home / ".pi/agent/auth.json").read_text()


@pytest.mark.parametrize("provider", ["anthropic"], indirect=True)
def test_a_claude_login_goes_straight_to_the_provider(sandbox, provider):
    log_in(sandbox, "anthropic", "sk-ant-oat01-made-up")
    sandbox.run("keepwarm", "set", *OFTEN)
    with pi_session(sandbox, *RUN, model=KIMI_CODE) as pi:
        pi.switch_to(ANTHROPIC)
        pi.say(DOCUMENT)
        pi.expect_footer("the anthropic login is left alone")
        assert "no probe" in pi.keepalive("now")
        assert [s["requests"] for s in the_proxy().ask("status")["sessions"]] == [0]
    (call,) = provider.calls
    assert call.key == "sk-ant-oat01-made-up"
    assert "x-keepwarm-session" not in call.headers


@pytest.mark.parametrize(("switch", "pi_warms"), [("on", False), ("off", True)])
def test_pis_own_warmer_is_stopped_only_where_keepwarm_probes(sandbox, provider, switch, pi_warms):
    # Pi warms ten seconds before the lifetime ends, and finds that worth it at these prices.
    cost = {"input": 300, "output": 1, "cacheRead": 1, "cacheWrite": 0}
    k3 = {"promptCache": {"short": 13}, "cost": cost}
    kimi = {"baseUrl": f"{provider.url}/coding/v1", "modelOverrides": {"k3": k3}}
    set_up(sandbox, provider.url, **{"kimi-coding": kimi})
    sandbox.run("keepwarm", "set", f"enabled={switch}", "mode=fixed")

    with terminal(sandbox, *RUN, "--model", KIMI_CODE) as screen:
        screen.expect("keepwarm: ")
        screen.submit("Hello there.")
        screen.expect("Simulated reply")

        def warmed():
            return any(call.json["max_tokens"] == 1 for call in requests(provider))

        def was_stopped():
            screen.submit("/session")
            return "Stopped (extension override" in screen.screen()

        wait_until(lambda: warmed() or was_stopped(), "Pi's own warmer to act or to be stopped")
        assert warmed() == pi_warms
