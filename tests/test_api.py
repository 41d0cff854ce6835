import os
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path

import anthropic
import openai
import pytest

from keepwarm import KeepwarmError, proxy
from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from tests.support.proxy import KEY, chat, ledger_rows

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_agent.py"


def reasons(warm):
    return {s["session"]: s["conversations"][0]["reason"] for s in warm.status()["sessions"]}


def test_the_openai_sdk_is_probed_and_its_conversations_end_one_by_one():
    settings = {"enabled": True, "mode": "fixed", "interval": timedelta(seconds=0.2), "cap": 0}
    settings["provider"] = "kimi"
    with Simulator() as sim, proxy(f"{sim.url}/v1", **settings) as warm:
        client = openai.OpenAI(base_url=warm.url, api_key=KEY)
        for name in ("a", "b"):
            named = {"x-keepwarm-session": name}
            list(
                client.chat.completions.create(**chat(salt=name), stream=True, extra_headers=named)
            )
        sim.wait_for(3)
        warm.end("a")
        assert reasons(warm)["a"] == "released" != reasons(warm)["b"]
        warm.end()
        assert set(reasons(warm).values()) == {"released"}
    assert {row["outcome"] for row in ledger_rows("role = 'probe'")} == {"hit"}
    assert not running_proxies()


async def test_the_async_anthropic_sdk_gets_anthropics_own_probe():
    prices = {"claude-new": {"input": 5, "read": 0.5, "write": 6.25, "output": 25}}
    system = [{"type": "text", "text": "word" * 4000, "cache_control": {"type": "ephemeral"}}]
    with Simulator(style="anthropic") as sim:
        options = {"enabled": True, "mode": "fixed", "interval": 0.2, "provider": "anthropic"}
        async with proxy(sim.url, prices=prices, **options) as warm:
            async with anthropic.AsyncAnthropic(base_url=warm.url, api_key=KEY) as client:
                await client.messages.create(
                    model="claude-new",
                    max_tokens=100,
                    system=system,
                    messages=[{"role": "user", "content": "Hello"}],
                )
            sim.wait_for(2)
    assert (sim.calls[1].json["max_tokens"], sim.calls[1].status) == (0, 200)
    assert sim.calls[1].cached_tokens >= 4000


@pytest.mark.parametrize(
    ("url", "options", "named"),
    [
        ("api.moonshot.ai", {}, "expected a URL"),
        ("http://gpu-box.example/v1", {}, "plain HTTP"),
        ("https://example.com", {"maxidel": 5}, "did you mean maxidle"),
        ("https://example.com", {"cap": -1}, "expected dollars"),
        ("https://example.com", {"provider": "kimmy"}, "kimi-coding"),
    ],
)
def test_a_wrong_argument_is_named_before_anything_starts(url, options, named):
    with pytest.raises(ValueError, match=named):
        proxy(url, **options)


@pytest.mark.parametrize("use", [lambda warm: warm.status(), lambda warm: warm.url])
def test_use_outside_the_block_says_so(use):
    with pytest.raises(KeepwarmError, match="with"):
        use(proxy("https://example.com"))


def test_a_program_that_never_leaves_the_block_still_ends_and_takes_its_proxy_along():
    program = "import keepwarm; w = keepwarm.proxy('http://127.0.0.1:9').__enter__(); print(w.url)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert done.stdout.startswith(b"http://127.0.0.1:")
    while running_proxies():
        time.sleep(0.02)


def test_importing_keepwarm_loads_no_dependency():
    program = "import sys, keepwarm; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiohttp", "asyncio", "click", "msgspec", "sqlite3"} & set(loaded)


def test_the_example_runs():
    with Simulator(lifetime=60) as sim:
        environment = os.environ | {"MOONSHOT_API_KEY": KEY}
        printed = subprocess.check_output([sys.executable, EXAMPLE, sim.url], env=environment)
    assert f"{sim.calls[-1].cached_tokens} of {sim.calls[-1].prompt_tokens}".encode() in printed
    assert len(sim.calls) > 2


def test_a_hold_brings_probes_that_maxidle_would_not_allow():
    settings = {"enabled": True, "mode": "fixed", "interval": 0.2, "maxidle": 0.1}
    settings["provider"] = "kimi"
    with Simulator() as sim, proxy(f"{sim.url}/v1", **settings) as warm:
        openai.OpenAI(base_url=warm.url, api_key=KEY).chat.completions.create(**chat())
        assert [answer["ok"] for answer in warm.hold("1h")] == [False]
        assert len(sim.calls) == 1
        assert [answer["ok"] for answer in warm.hold("1h", force=True)] == [True]
        sim.wait_for(3)
