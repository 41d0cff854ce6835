"""Claude Code going direct. The tests play the mod's part, and the simulator keeps the cache."""

import asyncio
import json
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

from keepwarm.control.choices import PLAN_CONSENT
from keepwarm.control.spec import ProxySpec, new_secret
from keepwarm.simulator import SimulatedProvider
from keepwarm.store.settings import stored_values
from tests.support.proxy import ledger_rows, running

HOUR = 3600
URL = "https://api.anthropic.com"
TOOLS = [{"name": "Bash", "input_schema": {"type": "object"}}]


def text(role, words, ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"role": role, "content": [{"type": "text", "text": words, **marker}]}


class Mod:
    def __init__(
        self,
        proxy,
        *,
        login=True,
        hidden=False,
        can_probe=True,
        names_tier=True,
        reply_headers=None,
    ):
        self.proxy, self.hidden, self.provider = proxy, hidden, SimulatedProvider("anthropic")
        self.direct = {"routes": [{"name": "anthropic", "url": URL}], "login": login}
        self.direct["can_probe"] = can_probe
        self.headers = {"authorization": "[redacted]", "anthropic-beta": "oauth-2025" * login}
        self.reply_headers, self.names_tier = reply_headers or {}, names_tier
        self.ttl, self.history, self.limits = "1h" if login else "5m", [], []
        self.effort, self.refusal, self.sent, self.count = "high", None, [], 0

    async def ask(self, what, **fields):
        url = f"http://{urlsplit(self.proxy.url).netloc}/_keepwarm/agent/{what}"
        headers = {"Authorization": f"Bearer {self.proxy.spec.control_token}"}
        body = {"session": "s", "direct": self.direct, **fields}
        async with self.proxy.client.post(url, headers=headers, json=body) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.json()

    async def keepalive(self, words, *answers):
        answer = await self.ask("command", text=words, answers=answers)
        return answer["question"]["title"] if "question" in answer else answer["text"]

    def body(self, messages, **fields):
        fields = {"tools": TOOLS, "max_tokens": 999, "messages": messages} | fields
        return {"model": "claude-opus-5-6", "output_config": {"effort": self.effort}, **fields}

    async def show(self, send, body):
        whole, half = json.dumps(body), len(json.dumps(body)) // 2
        for piece, more in () if self.hidden else ((whole[:half], True), (whole[half:], False)):
            url, headers = f"{URL}/v1/messages?beta=true", self.headers
            await self.ask(
                "call", type="sent", send=send, url=url, headers=headers, piece=piece, more=more
            )

    async def answer(self, send, body):
        """Returns the usage, as Claude Code gives it."""
        if not self.hidden:
            await self.ask(
                "call",
                type="answered",
                send=send,
                status=self.refusal or 200,
                headers=self.reply_headers,
            )
        if self.refusal:
            return None
        now = self.proxy.proxy.driver.clock.now()
        self.sent.append(call := self.provider.post("/v1/messages", json.dumps(body).encode(), now))
        return {
            "input_tokens": call.prompt_tokens - call.cached_tokens - call.written_tokens,
            "output_tokens": call.output_tokens,
            "cache_read_input_tokens": call.cached_tokens,
            "cache_creation_input_tokens": call.written_tokens,
        } | ({f"ephemeral_{self.ttl}_input_tokens": call.written_tokens} if self.names_tier else {})

    async def count_side(self, usage):
        record = {name.replace("_input_", "_"): count for name, count in usage.items()}
        await self.ask("call", type="counted", record=record)

    async def turn(self, *, with_a_title=False):
        self.count += 1
        words = "quince " * (100 if self.history else 30_000)
        body = self.body([*self.history, text("user", words, self.ttl)])
        self.history += [text("user", words), text("assistant", "Yes.")]
        step, send = {"step": self.count}, str(self.count)
        await self.ask("signal", signal="turn_started")
        about = {"model": body["model"], "effort": self.effort, "messages": len(body["messages"])}
        await self.ask("call", type="began", **step, **about)
        if with_a_title:
            await self.show("title", title := self.body([text("user", "A title?")], tools=[]))
            await self.count_side(await self.answer("title", title))
        await self.show(send, body)
        usage = await self.answer(send, body)
        await self.ask("call", type="ended", **step, usage=usage, stop_reason="end_turn")
        await self.ask("signal", signal="settled")
        await self.proxy.status()

    async def poll(self):
        while True:
            for order in (await self.ask("poll", model="opus", limits=self.limits))["probes"]:
                await self.probe(order["id"])

    async def probe(self, id_):
        if not (await self.ask("probe", id=id_, model="opus", limits=self.limits))["go"]:
            return
        ending = [text("assistant", "Yes.", self.ttl), text("user", "keepwarm")]
        body, usage = self.body([*self.history[:-1], *ending], max_tokens=1), None
        for _ in range(3):
            await self.show(id_, body)
            if not (self.hidden or (await self.ask("probe", id=id_, vet=True))["go"]):
                break
            self.count += 1
            if usage := await self.answer(id_, body):
                break
        await self.ask("call", type="probed", send=id_, usage=usage, status=self.refusal)

    async def conversation(self):
        return (await self.proxy.conversations())[0]


@asynccontextmanager
async def mod(settings=None, **options):
    settings = {"enabled": "false", "mode": "auto", "planprobes": "true"} | (settings or {})
    async with running(URL, **settings) as proxy:
        claude = Mod(proxy, **options)
        polling = asyncio.create_task(claude.poll())
        await claude.turn()
        yield claude
        polling.cancel()


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("keepwarm.bridges.hooks.POLL_S", 0.01)


either_way = pytest.mark.parametrize("hidden", [False, True], ids=["seen", "hidden"])


@either_way
@pytest.mark.parametrize("mode", ["auto", "fixed", "smart"])
async def test_no_mode_and_no_order_probes_a_login_outside_a_hold(mode, hidden):
    async with mod({"enabled": "true", "mode": mode, "maxidle": 0}, hidden=hidden) as claude:
        assert "only during a hold" in await claude.keepalive("now")
        await claude.proxy.idle(2 * HOUR)
    assert len(claude.sent) == 1


@either_way
async def test_a_hold_on_a_login_asks_once_and_saves_what_it_says(hidden):
    async with mod({"planprobes": "false"}, hidden=hidden) as claude:
        assert PLAN_CONSENT in await claude.keepalive("hold 3h")
        assert "not held" in await claude.keepalive("hold 3h", "No")
        assert not stored_values()
        assert "3 probes, which read" in await claude.keepalive("hold 3h", "Yes")
        assert "held until" in await claude.keepalive("hold 3h")
        await claude.proxy.idle(3 * HOUR - 10)
        assert "skip" in await claude.ask("idle_compaction")
        await claude.turn()
        assert "skip" not in await claude.ask("idle_compaction")
        [session] = (await claude.proxy.status())["sessions"]
    first, *probes, back = claude.sent
    assert len(probes) == 3 and back.cached_tokens >= first.prompt_tokens
    assert session["spent_usd"] == pytest.approx(float(sum(one.usd for one in probes)), rel=0.01)
    assert session["saved_usd"] == pytest.approx(float(first.usd - probes[-1].usd), rel=0.02)


async def test_a_hold_that_has_sent_its_last_probe_does_not_ask_for_a_hold():
    async with mod() as claude:
        await claude.keepalive("hold 100m")
        await claude.proxy.idle(70 * 60)
        status = await claude.keepalive("status")
    assert "will outlast the hold" in status and "only during a hold" not in status
    assert "only observing" not in status


async def test_what_may_wake_the_agent_is_waited_for_but_not_an_idle_teammate():
    async with mod({"enabled": "true"}, login=False) as claude:
        await claude.ask("background", tasks=[{"id": "mate", "type": "teammate"}])
        assert (await claude.conversation())["explanation"].startswith("the turn has ended:")
        await claude.ask("background", tasks=[{"id": "b", "type": "shell"}], wakes_in_s=[900, 600])
        waits = "a background task is running, and a wake-up is due in 10m"
        assert (await claude.conversation())["explanation"].startswith(waits)


async def test_a_hold_that_would_not_pay_is_refused():
    async with mod() as claude:
        assert "not held: it pays for up to" in await claude.keepalive("hold 3d")


@either_way
async def test_a_key_gets_the_modes(hidden):
    async with mod({"enabled": "true", "mode": "fixed"}, login=False, hidden=hidden) as claude:
        await claude.proxy.idle(600)
        await claude.turn()
    assert len(claude.sent) == 4 and claude.sent[-1].cached_tokens > 50_000


async def test_a_hold_names_the_plans_use_and_ends_when_that_is_nearly_all():
    async with mod() as claude:
        reset = {"kind": "seven_day", "percentUsed": 99, "resetsAt": "2020-01-01T00:00:00Z"}
        claude.limits = [{"kind": "five_hour", "percentUsed": 23.5}, reset]
        await claude.ask("poll", model="opus", limits=claude.limits)
        assert "23.5% used" in await claude.keepalive("hold 3h")
        await claude.proxy.idle(HOUR)
        claude.limits = [{"kind": "five_hour", "percentUsed": 91}]
        await claude.proxy.idle(HOUR / 2)
        await claude.ask("poll", model="opus", limits=claude.limits)
        assert "nearly used up" in await claude.keepalive("status")
        assert "not held: the plan's limit" in await claude.keepalive("hold 3h")
        await claude.proxy.idle(2 * HOUR)
    assert len(claude.sent) == 2


async def test_a_probes_own_reply_can_show_that_the_plan_is_nearly_used_up():
    async with mod() as claude:
        claude.limits = [{"kind": "five_hour", "percentUsed": 23.5}]
        await claude.keepalive("hold 4h")
        name = "anthropic-ratelimit-unified-5h"
        claude.reply_headers = {f"{name}-utilization": "0.93", f"{name}-reset": "9999999999"}
        await claude.proxy.idle(4 * HOUR)
    assert len(claude.sent) == 2


@pytest.mark.parametrize("order", ["off", "off --session", "done", "planprobes=false"])
async def test_the_user_can_stop_a_hold_on_a_login(order):
    async with mod() as claude:
        await claude.keepalive("hold 3h")
        await claude.keepalive(order)
        await claude.proxy.idle(2 * HOUR)
    assert len(claude.sent) == 1


@pytest.mark.parametrize(("hidden", "probes"), [(False, 0), (True, 1)])
async def test_an_unannounced_change_stops_a_probe_or_else_the_first_miss_does(hidden, probes):
    async with mod({"miss": 5}, hidden=hidden) as claude:
        await claude.keepalive("hold 4h")
        claude.effort = "low"
        await claude.proxy.idle(4 * HOUR)
    assert len(claude.sent) == 1 + probes == 1 + len(ledger_rows("role = 'probe'"))


@pytest.mark.parametrize(("command", "probes"), [("effort", 0), ("", 0), ("cost", 1)])
async def test_an_announced_change_stops_probes_until_the_next_call(command, probes):
    async with mod(hidden=True) as claude:
        await claude.keepalive("hold 90m")
        await claude.ask("change", command=command)
        await claude.proxy.status()
        await claude.proxy.idle(HOUR)
        assert len(claude.sent) == 1 + probes
        await claude.turn()
        assert "held until" in await claude.keepalive("hold 2h")


@either_way
async def test_claude_codes_own_retries_count_toward_the_limit_on_errors(hidden):
    async with mod(hidden=hidden) as claude:
        await claude.keepalive("hold 3h")
        claude.refusal, before = 529, claude.count
        await claude.proxy.idle(HOUR - 1)
        assert (await claude.conversation())["reason"] in ("errors", "expired")
    assert claude.count - before == 3


async def test_without_a_capped_call_there_is_no_hold():
    async with mod(can_probe=False) as claude:
        assert "no call with an output cap" in await claude.keepalive("hold 3h")


@pytest.mark.parametrize(("login", "lifetime_s"), [(True, HOUR), (False, 300)])
async def test_where_claude_code_names_no_tier_the_countdown_is_of_its_usual_one(login, lifetime_s):
    async with mod(login=login, hidden=True, names_tier=False) as claude:
        assert (await claude.conversation())["expires_in_s"] == pytest.approx(lifetime_s, abs=30)


async def test_before_its_first_counts_a_login_is_not_called_off():
    async with running(URL, enabled="false") as proxy:
        claude = Mod(proxy, hidden=True)
        await claude.ask("signal", signal="turn_started")
        await proxy.status()
        assert (await claude.ask("poll"))["footer"] == "keepwarm: waiting for a request"


@pytest.mark.parametrize(("hold", "is_rescued"), [("3h", True), ("70m", False)])
@pytest.mark.parametrize("overlaps", [False, True])
@pytest.mark.parametrize("is_counted", [False, True])
async def test_a_side_request_is_credited_once(hold, is_rescued, overlaps, is_counted):
    """As with /btw or /compact after a break. Without probes, it would have paid for the miss."""
    async with mod() as claude:
        await claude.keepalive(f"hold {hold}")
        await claude.proxy.idle(2.5 * HOUR)
        ending = [text("assistant", "Yes.", "1h"), text("user", "By the way?")]
        await claude.show("aside", aside := claude.body([*claude.history[:-1], *ending]))
        if overlaps:
            await claude.turn()
        usage = await claude.answer("aside", aside)
        await (claude.count_side(usage) if is_counted else claude.ask("call", type="left"))
        await claude.turn()
        [session] = (await claude.proxy.status())["sessions"]
    saved = float(claude.sent[0].usd - claude.sent[-1].usd) * is_rescued
    assert session["saved_usd"] == pytest.approx(saved, rel=0.02)


async def test_a_hidden_compaction_after_a_hold_gets_its_credit():
    async with mod(hidden=True) as claude:
        await claude.keepalive("hold 3h")
        await claude.proxy.idle(2.5 * HOUR)
        await claude.ask("change", command="compact")
        [session] = (await claude.proxy.status())["sessions"]
    saved = float(claude.sent[0].usd - claude.sent[-1].usd)
    assert session["saved_usd"] == pytest.approx(saved, rel=0.02)


async def test_a_title_that_overtakes_a_turn_does_not_get_its_counts():
    async with mod() as claude:
        await claude.turn(with_a_title=True)
    assert [row["prompt_tokens"] for row in ledger_rows("role = 'main'")] == [
        call.prompt_tokens for call in claude.sent[::2]
    ]
    [title] = ledger_rows("role = 'side'")
    assert title["prompt_tokens"] == claude.sent[1].prompt_tokens


API = {"anthropic-ratelimit-requests-limit": "4000"}
PLAN = {"anthropic-ratelimit-unified-status": "allowed"}


@pytest.mark.parametrize(("shown", "is_plan"), [({}, True), (API, False), (API | PLAN, True)])
async def test_a_login_is_a_plan_unless_its_replies_show_an_api_account(shown, is_plan):
    async with mod({"enabled": "true"}, reply_headers=shown) as claude:
        await claude.proxy.idle(1.5 * HOUR if is_plan else 0)
        assert ("only during a hold" in await claude.keepalive("now")) is is_plan
    assert len(claude.sent) == (1 if is_plan else 2)
    assert {bool(row["notional"]) for row in ledger_rows()} == {is_plan}


async def test_the_mod_is_told_to_rest_where_a_proxy_of_ours_has_the_requests():
    async with running(URL) as proxy:

        async def introduce(url):
            report = {"what": "introduce", "variables": {"ANTHROPIC_BASE_URL": url}}
            return await Mod(proxy).ask("reports", reports=[report])

        assert (await introduce(proxy.url))["why_idle"]
        of_an_ended_run = ProxySpec(secret=new_secret()).url_on(9)
        assert (await introduce(f"{of_an_ended_run}/anthropic"))["why_idle"]
        other = await introduce("http://127.0.0.1:9")
        assert other["direct"]["routes"][0]["url"] == "http://127.0.0.1:9"


async def test_an_order_that_was_collected_too_late_is_not_carried_out():
    async with mod() as claude:
        assert await claude.ask("probe", id="probe-gone") == {"go": False}


@pytest.mark.parametrize(("hidden", "answer"), [(False, "held until"), (True, "idleCompaction")])
async def test_a_history_whose_idle_compaction_cannot_be_stopped_is_not_held(hidden, answer):
    async with mod(hidden=hidden) as claude:
        claude.direct["compacts_when_idle"] = True
        claude.history += [text("user", "quince " * 100_000), text("assistant", "Yes.")]
        await claude.turn()
        assert "skip" not in await claude.ask("idle_compaction")
        assert answer in await claude.keepalive("hold 3h")
        assert ("skip" in await claude.ask("idle_compaction")) is not hidden


@either_way
async def test_why_needs_no_proxy_in_the_way(hidden):
    async with mod(hidden=hidden) as claude:
        claude.effort = "low"
        await claude.turn()
        assert "extra (notional): the effort changed." in await claude.keepalive("why")
    assert ledger_rows()[-1]["culprit"] == "effort"
