"""The real Pi comes back from a pause to a warm cache. The provider is simulated."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows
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

LIFETIME = 4
OFTEN = ("enabled=true", "mode=fixed", "interval=1s")


@pytest.fixture
def provider(sandbox):
    with Simulator(style="kimi-coding", lifetime=LIFETIME) as simulator:
        set_up(sandbox, simulator.url)
        yield simulator


def requests(provider):
    return [call for call in provider.calls if call.streamed]


def probes(provider):
    return [call for call in provider.calls if not call.streamed]


def share_cached_after_a_pause(pi):
    time.sleep(LIFETIME + 1.5)
    usage = pi.say("I am back.")
    return usage["cacheRead"] / (usage["input"] + usage["cacheRead"] + usage["cacheWrite"])


def test_without_keepwarm_the_return_is_cold(sandbox, provider):
    with pi_session(sandbox, "pi") as pi:
        pi.say(DOCUMENT)
        assert share_cached_after_a_pause(pi) == 0


@pytest.mark.parametrize(
    ("command", "mode"), [(RUN, []), (["pi"], ["mode=fixed"])], ids=["run-auto", "installed-fixed"]
)
def test_with_keepwarm_the_return_is_warm_and_the_ledger_has_its_worth(
    sandbox, provider, command, mode
):
    sandbox.run("keepwarm", "set", "enabled=true", f"route.kimi-coding.lifetime={LIFETIME}s", *mode)
    if command != RUN:
        sandbox.run("keepwarm", "install", "pi")
    with pi_session(sandbox, *command) as pi:
        pi.say(f"{DOCUMENT} USE_TOOL")
        pi.expect_footer("probe in")
        assert share_cached_after_a_pause(pi) > 0.95
        pi.leave()

    _, left, returned = requests(provider)
    assert returned.time - left.time > LIFETIME
    assert probes(provider)[0].json["messages"] == left.json["messages"]
    assert not any(name.startswith("x-keepwarm") for c in provider.calls for name in c.headers)
    report = json.loads(sandbox.run("keepwarm", "report", "--json").stdout)
    assert (report["requests"], report["probes"]) == (3, len(probes(provider)))
    # k3 reads for $0.30 and charges $3 afresh, for a million tokens.
    assert report["saved_usd"] == pytest.approx(returned.cached_tokens * 2.7e-6, rel=0.1)
    assert 0 < report["spent_usd"] < report["saved_usd"]
    assert report["net_usd"] == pytest.approx(report["saved_usd"] - report["spent_usd"])


def test_moonshot_then_anthropic_each_stay_warm_and_only_the_model_in_use_is_probed(sandbox):
    with (
        Simulator(style="kimi", lifetime=LIFETIME) as moonshot,
        Simulator(style="anthropic", lifetime=LIFETIME) as anthropic,
    ):
        set_up(sandbox, moonshot.url, anthropic_url=anthropic.url)
        sandbox.run("keepwarm", "set", *OFTEN)
        with pi_session(sandbox, *RUN, model=MOONSHOT) as pi:
            pi.say(DOCUMENT)
            assert share_cached_after_a_pause(pi) > 0.95
            pi.switch_to(ANTHROPIC)
            pi.say("And what do you say?")
            at_the_switch = len(moonshot.calls)
            assert share_cached_after_a_pause(pi) > 0.95
            assert len(moonshot.calls) == at_the_switch

            pi.switch_to("moonshotai/kimi-k2.6")
            pi.say("Back again.")
            pi.wait(lambda: probes(moonshot)[-1].json["model"] == "kimi-k2.6", "its probe")
            pi.leave()
    assert {call.path for call in moonshot.calls} == {"/v1/chat/completions"}
    routes = [row["route"] for row in ledger_rows("role = 'main'")]
    assert routes == ["moonshotai"] * 2 + ["anthropic"] * 2 + ["moonshotai"]


def test_a_compaction_is_never_probed_and_ends_the_probes_of_the_old_history(sandbox, provider):
    sandbox.write(".pi/agent/settings.json", {"compaction": {"keepRecentTokens": 10}})
    sandbox.run("keepwarm", "set", *OFTEN)
    with pi_session(sandbox, *RUN) as pi:
        pi.say(DOCUMENT)
        pi.say("A second turn, which is long enough to be kept when the first is summarised.")
        pi.call("compact")
        pi.expect_footer("released")
        assert "compacted" in pi.keepalive()
        before = len(probes(provider))
        pi.say("Go on.")
        probe = pi.wait(lambda: probes(provider)[before:], "a probe")[0]
        assert probe.json["messages"] == requests(provider)[-1].json["messages"]
        assert DOCUMENT[:100].encode() not in probe.body
        pi.leave()
    assert all(probe.json.get("tools") for probe in probes(provider))
    assert ledger_rows("role = 'side'")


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
            pi.say(DOCUMENT)
            pi.wait(lambda: probes(provider), "a probe")
            log_in(sandbox, "kimi-coding", "first-token", seconds_left=-1)
            assert share_cached_after_a_pause(pi) > 0.95
            pi.leave()
    keys = [probe.key for probe in probes(provider)]
    assert (keys[0], keys[-1]) == ("first-token", "second-token")
    assert {call.status for call in provider.calls} == {200}
    assert "second-token" in (sandbox.home / ".pi/agent/auth.json").read_text()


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
    # Pi warms after a second if the lifetime is eleven, and finds that worth it at these prices.
    cost = {"input": 300, "output": 1, "cacheRead": 1, "cacheWrite": 0}
    k3 = {"promptCache": {"short": 11}, "cost": cost}
    kimi = {"baseUrl": f"{provider.url}/coding/v1", "modelOverrides": {"k3": k3}}
    set_up(sandbox, provider.url, **{"kimi-coding": kimi})
    sandbox.run("keepwarm", "set", f"enabled={switch}", "mode=fixed")
    with pi_session(sandbox, *RUN) as pi:
        pi.say("Load what inspection needs, which takes a moment.")
        pi.keepalive()
        pi.say(DOCUMENT)
        time.sleep(3)
    assert any(call.json["max_tokens"] == 1 for call in requests(provider)) == pi_warms
