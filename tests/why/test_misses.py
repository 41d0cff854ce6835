"""Tokens that are paid for twice have a cause, a price and a culprit, through a real proxy."""

import asyncio
import json
import random
from contextlib import asynccontextmanager

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.simulator import Simulator
from keepwarm.store import files
from tests.support import injected
from tests.support.injected import CHANGES, DIALECTS, Chat, healthy_session, with_change
from tests.support.proxy import ledger_rows, running

CLAUDE = {"x-claude-code-session-id": "s1", "user-agent": "claude-cli/2.1.1"}


@asynccontextmanager
async def proxy_before(simulator, *, skipped=0, spec=None, **settings):
    """As under `keepwarm run`, with probes off."""
    spec = {"session": "run", **(spec or {})}
    async with running(simulator.url, spec=spec, enabled="false", **settings) as proxy:
        proxy.time.skipped = skipped
        await proxy.status()
        yield proxy


async def send(proxy, chat, headers=None):
    status, body = await proxy.post(chat.body(), DIALECTS[chat.dialect][1], headers=headers)
    assert status == 200, body


async def ask(proxy, what, **body):
    url, token = f"{proxy.proxy.url}/_keepwarm/{what}", proxy.spec.control_token
    async with proxy.client.post(url, json=body, headers={"Authorization": f"Bearer {token}"}) as r:
        return await r.json()


async def why(*flags):
    done = await asyncio.to_thread(CliRunner().invoke, main, ["why", *flags])
    assert done.exit_code == 0, done.output
    return done.stdout


def long_chat(dialect="messages", turns=4):
    chat = Chat(dialect, random.Random(0))
    for _ in range(turns):
        chat.go_on()
    return chat


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_each_injected_change_is_named_located_and_priced(dialect):
    style, path, *_ = DIALECTS[dialect]
    cases = [with_change(dialect, change, seed) for change in CHANGES for seed in (0, 1)]
    async with Simulator(style) as simulator, proxy_before(simulator) as proxy:
        for headers, bodies, *_ in cases:
            for body in bodies:
                await proxy.post(body, path, headers=headers)
        misses = await proxy.misses()
    for miss, (*_, truth, _) in zip(misses, cases, strict=True):
        assert truth.is_named_by(miss["findings"][0]), (truth, miss)
        assert truth.is_located_by(miss["findings"][0]), (truth, miss)
        assert miss["own_fault"]
    true_usd = sum(cost for *_, cost in cases)
    assert sum(miss["extra_usd"] for miss in misses) == pytest.approx(true_usd, rel=0.05)
    stored = [row["culprit"] for row in ledger_rows("culprit <> ''")]
    assert stored == [miss["culprit"] for miss in misses if not miss["estimated"]]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_forks_subagents_and_side_requests_raise_no_alarm(dialect):
    style, path, *_ = DIALECTS[dialect]
    async with Simulator(style) as simulator, proxy_before(simulator) as proxy:
        for seed in range(4):
            for headers, body, _ in healthy_session(dialect, seed):
                await proxy.post(body, path, headers=headers)
        assert await proxy.misses() == []


@pytest.mark.parametrize("away_s", [400, 86_400])
async def test_a_session_resumed_after_expiry_is_warned_and_then_charged_as_warned(away_s):
    chat = long_chat(turns=30)
    async with Simulator("anthropic") as simulator:
        async with proxy_before(simulator) as proxy:
            await send(proxy, chat, CLAUDE)
        simulator.advance(away_s)
        chat.go_on()
        async with proxy_before(simulator, skipped=away_s) as proxy:
            line = (await ask(proxy, "agent/line", session_id="s1"))["line"]
            warning = (await ask(proxy, "agent/poll", session_id="s1"))["warning"]
            await send(proxy, chat, CLAUDE)
            [miss] = await proxy.misses()
    assert (miss["cause"], miss["own_fault"]) == ("expired", False)
    assert miss["extra_usd"] == pytest.approx(simulator.calls[0].prompt_tokens * 3.45e-6)
    assert f"next prompt costs ${miss['extra_usd']:.2f} extra" in line
    assert f"(${miss['extra_usd']:.2f} extra)" in warning


async def test_a_session_resumed_in_time_or_after_a_compaction_draws_no_warning():
    async with Simulator("anthropic") as simulator:
        async with proxy_before(simulator) as proxy:
            await send(proxy, long_chat(turns=30), CLAUDE)
        async with proxy_before(simulator, skipped=100) as proxy:
            assert not (await ask(proxy, "agent/poll", session_id="s1"))["warning"]
            await ask(proxy, "signal/compacted", session_id="s1")
        async with proxy_before(simulator, skipped=400) as proxy:
            assert not (await ask(proxy, "agent/poll", session_id="s1"))["warning"]


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_resumed_session_that_was_never_seen_is_not_compared_with_another(dialect):
    other = long_chat(dialect, turns=0)
    resumed = other.fork()
    resumed.messages = [["Something else."]]
    for _ in range(20):
        other.go_on()
        resumed.go_on()
    async with Simulator(DIALECTS[dialect][0]) as simulator, proxy_before(simulator) as proxy:
        await send(proxy, other, CLAUDE)
        await send(proxy, resumed, CLAUDE | {"x-claude-code-session-id": "s2"})
        assert await proxy.misses() == []
    assert [(row["cause"], row["extra"]) for row in ledger_rows()] == [("first_request", 0)] * 2


def upgrade(chat):
    chat.tools[0][1].append("It is better now.")
    return injected.Truth("upgrade")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (injected.mcp_server, "tools_changed"),
        (injected.date, "system_changed"),
        (injected.model, "model_changed"),
        (upgrade, "tools_changed"),
    ],
)
async def test_what_changed_between_two_processes_is_named_from_hashes(change, cause):
    chat = long_chat()
    async with Simulator("anthropic") as simulator:
        async with proxy_before(simulator) as proxy:
            await send(proxy, chat, CLAUDE)
        chat.go_on()
        truth = change(chat)
        newer = {"user-agent": "claude-cli/2.1.2"} if change is upgrade else {}
        async with proxy_before(simulator) as proxy:
            check = {
                "model": chat.model,
                "max_tokens": 1,
                "messages": [{"role": "user", "content": "."}],
            }
            await proxy.post(check, "/v1/messages", headers=CLAUDE)  # As on Bedrock.
            await send(proxy, chat, CLAUDE | newer)
            [miss] = await proxy.misses()
    assert (miss["cause"], miss["culprit"]) == (cause, truth.culprit)
    assert truth.is_located_by(miss["findings"][0])
    assert ledger_rows()[-1]["extra"] > 0


async def test_a_missing_marker_costs_what_one_would_have_saved():
    chat, marked = long_chat(turns=0), []
    async with Simulator("anthropic") as simulator, proxy_before(simulator) as proxy:
        for _ in range(12):
            chat.marked = True
            marked.append(chat.body())
            chat.marked = False
            await send(proxy, chat)
            chat.go_on()
        misses, said = await proxy.misses(), await why()
    true_usd = float(simulator.provider.bill) - injected.bill_for("messages", marked)
    assert {miss["cause"] for miss in misses} == {"marker_missing"}
    assert sum(miss["extra_usd"] for miss in misses) == pytest.approx(true_usd, rel=0.05)
    assert 'Add cache_control={"type": "ephemeral"}' in said


async def test_single_questions_under_a_system_prompt_with_an_id_are_explained_but_no_fault():
    chat = long_chat("chat", turns=0)
    async with Simulator() as simulator, proxy_before(simulator) as proxy:
        for question, change in [("One?", None), ("Two?", None), ("Three?", injected.an_id)]:
            chat.messages = [[question]]
            if change:
                change(chat)
            await send(proxy, chat)
        [miss] = await proxy.misses()
    assert [finding["culprit"] for finding in miss["findings"]] == ["time_or_id"]
    assert not miss["own_fault"]


@pytest.mark.parametrize(("mode", "probes"), [("fixed", 2), ("auto", 0)])
@pytest.mark.parametrize("change", [injected.sliding_window, injected.an_id])
async def test_turns_that_a_nameless_program_left_behind_are_not_probed(change, mode, probes):
    chat = long_chat(turns=20)
    async with (
        Simulator("anthropic") as simulator,
        running(simulator.url, enabled="true", mode=mode) as proxy,
    ):
        for _ in range(8):
            await send(proxy, chat)
            chat.go_on()
            change(chat)
        assert len(await proxy.conversations()) == 1
        for _ in range(60):
            await proxy.idle(10, simulator)
    assert len(simulator.calls) == 8 + probes


async def test_expiry_a_declared_compaction_and_a_stray_miss_are_nobodys_fault():
    chat, named = long_chat("chat"), {"x-keepwarm-session": "s"}
    async with Simulator(miss_rate=1) as simulator, proxy_before(simulator) as proxy:
        for away_s in (0, 0, 4000):
            await proxy.idle(away_s, simulator)
            chat.go_on()
            await send(proxy, chat, named)
        await send(proxy, chat, {**named, "x-keepwarm-purpose": "compaction"})
        chat.messages[:-2] = [["A summary."]]
        await send(proxy, chat, named)
        misses = await proxy.misses()
    assert [miss["culprit"] for miss in misses] == ["provider", "expiry", "compaction"]
    assert not any(miss["own_fault"] for miss in misses)


async def test_several_changes_are_listed_in_order_and_the_status_line_names_the_first(monkeypatch):
    monkeypatch.setattr("keepwarm.cli.why.may_be_logged", lambda: False)
    chat, opencode = long_chat(turns=20), {"user-agent": "opencode/1.0.0", "x-session-id": "s"}
    async with Simulator("anthropic") as simulator, proxy_before(simulator) as proxy:
        await send(proxy, chat, opencode)
        assert "No miss so far" in await why()
        for changes in (
            [injected.tool_order],
            [injected.effort, injected.instructions, injected.date],
        ):
            chat.go_on()
            for change in changes:
                change(chat)
            await send(proxy, chat, opencode)
        latest, every = await why(), json.loads(await why("--all", "--json", "--session", "s"))
        inside = await ask(proxy, "agent/command", text="why", session_id="s")
        assert "miss: the date" in (await ask(proxy, "agent/line"))["line"]
        await proxy.idle(130)
        assert "the date" not in (await ask(proxy, "agent/line"))["line"]
    assert [miss["culprit"] for miss in every["misses"]] == ["tool_order", "date"]
    assert inside["text"] == latest.rstrip()
    shown = [
        "extra: the date changed.",
        "  - Today's date: Mon Dec 28 2026\n  + Today's date: Tue Dec 29 2026\n  opencode puts",
        "Also, AGENTS.md changed.",
        "Also, the effort changed.",
        "--all shows 1 more.",
    ]
    assert sorted(shown, key=latest.index) == shown


async def told_of_a_secret(proxy):
    chat = long_chat("chat")
    await send(proxy, chat)
    chat.go_on()
    chat.system[3] = "Quokka \x1b[2J uses sk-made-up-1234567890"
    await send(proxy, chat)
    return json.dumps(await proxy.misses())


async def test_the_text_is_masked_needs_the_token_and_reaches_no_file(caplog):
    async with Simulator() as simulator, proxy_before(simulator) as proxy:
        assert r"Quokka \\x1b[2J uses [masked]" in await told_of_a_secret(proxy)
        assert "Quokka" not in json.dumps(await proxy.status())
        async with proxy.client.post(f"{proxy.proxy.url}/_keepwarm/why", json={}) as refused:
            assert refused.status == 401
    stored = [path for path in files.ledger_file().parent.rglob("*") if path.is_file()]
    assert not [path for path in stored if b"Quokka" in path.read_bytes()]
    assert "Quokka" not in caplog.text


async def test_a_gateway_names_the_culprit_and_shows_no_text():
    spec = {"gateway": True, "secret": "shared", "session": ""}
    async with Simulator() as simulator, proxy_before(simulator, spec=spec) as proxy:
        [miss] = json.loads(await told_of_a_secret(proxy))
    [finding] = miss["findings"]
    assert (finding["culprit"], finding["removed"], finding["added"]) == ("system_prompt", [], [])


async def test_texts_stay_within_a_share_of_memory():
    async with Simulator() as simulator, proxy_before(simulator, memory=1) as proxy:
        for seed in range(30):
            await send(proxy, Chat("chat", random.Random(seed)))
        assert 0 < proxy.proxy.driver.explainer.size <= 2**20 / 4


async def test_a_miss_that_cannot_be_explained_still_fails_the_gate(monkeypatch):
    monkeypatch.setattr("keepwarm.server.explainer.explain", None)
    headers, bodies, *_ = with_change("messages", next(iter(CHANGES)), 0)
    async with Simulator("anthropic") as simulator, proxy_before(simulator) as proxy:
        for body in bodies:
            await proxy.post(body, DIALECTS["messages"][1], headers=headers)
        [miss] = await proxy.misses()
    assert miss["own_fault"]
    assert miss["extra_usd"] > 0
