"""`run --fail-on-miss` and `misses()`, against the simulator and against a bare mock."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anthropic
import pytest

import keepwarm
from keepwarm.errors import KeepwarmError
from keepwarm.simulator import Simulator
from tests.support.systems import KEEPWARM

RULES = "Follow the house style.\n" * 4000
PROGRAM = """
import json, os, sys, urllib.request
fault, status = sys.argv[1:]
history = [{"role": "user", "content": "Hello"}]
for turn in range(0 if fault == 'silent' else 3):
    now = f"It is 10:0{turn * (fault == 'clock')}:00."
    system = {"role": "system", "content": now + "\\nFollow the house style." * 4000}
    body = {"model": "kimi-k3", "messages": [system, *history]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    urllib.request.urlopen(url, json.dumps(body).encode()).read()
    history += [{"role": "assistant", "content": "ok"}, {"role": "user", "content": f"And {turn}?"}]
sys.exit(int(status))
"""


class Mock(BaseHTTPRequestHandler):
    """It has no cache, and its usage is made up."""

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        usage = {"prompt_tokens": 10, "completion_tokens": 1}
        self.wfile.write(json.dumps({"choices": [], "usage": usage}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def run(url, fault, status=0, flags=("--fail-on-miss",)):
    program = [sys.executable, "-c", PROGRAM, fault, str(status)]
    command = [KEEPWARM, "run", *flags, "--route", f"openai={url}/v1", "--", *program]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_verdict_needs_no_cache_and_is_the_same_on_a_second_run(mock_url):
    assert run(mock_url, "none").returncode == 0
    for own_status, status in [(0, 1), (0, 1), (7, 7)]:
        done = run(mock_url, "clock", own_status)
        assert done.returncode == status
        assert "2 requests broke the prefix" in done.stderr
        assert "  - It is 10:00:00.\n  + It is 10:01:00.\n" in done.stderr


@pytest.mark.parametrize("status", [0, 7])
def test_a_gate_that_saw_no_request_fails(mock_url, status):
    done = run(mock_url, "silent", status)
    assert done.returncode == (status or 1)
    assert "no verdict on misses" in done.stderr


def test_an_assertion_fails_where_no_request_succeeded():
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        with pytest.raises(KeepwarmError, match="no verdict"):
            warm.misses()
        simulator.fail(400)
        with pytest.raises(anthropic.APIStatusError):
            converse(warm.url)
    with pytest.raises(KeepwarmError, match="no verdict"):
        warm.misses()


def test_without_the_flag_the_summary_names_the_costliest_misses():
    with Simulator() as simulator:
        done = run(simulator.url, "clock", flags=())
    assert done.returncode == 0
    assert re.search(r"2 misses cost \$0\.1\d* extra: a time or an id changed", done.stderr)


@pytest.mark.parametrize("marker", [{}, {"cache_control": {"type": "ephemeral"}}])
def test_the_api_finds_a_missing_marker_and_the_remedy_mends_it(marker):
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        client, history = anthropic.Anthropic(base_url=warm.url, api_key="made-up"), []
        for question in ("Hello", "Go on"):
            history.append({"role": "user", "content": question})
            reply = client.messages.create(
                model="claude-sonnet-4-6", max_tokens=99, system=RULES, messages=history, **marker
            )
            history.append({"role": "assistant", "content": reply.content})
        inside = warm.misses()
    assert [miss["culprit"] for miss in inside] == ["no_marker"] * (not marker)
    assert warm.misses() == inside
    assert bool(reply.usage.cache_read_input_tokens) == bool(marker)


def converse(url, questions=("Hello", "Go on", "And more"), system=lambda _: RULES, **options):
    """One test of somebody's agent, with the marker that the remedy gives."""
    options = {"model": "claude-sonnet-4-6", "cache_control": {"type": "ephemeral"}, **options}
    history = []
    with anthropic.Anthropic(base_url=url, api_key="made-up") as client:
        for turn, question in enumerate(questions):
            history.append({"role": "user", "content": question})
            asked = {"max_tokens": 99, "system": system(turn), "messages": history, **options}
            with client.messages.stream(**asked) as stream:
                history.append({"role": "assistant", "content": stream.get_final_message().content})


def tools(*names):
    return [{"name": name, "input_schema": {"type": "object"}} for name in names]


def test_unrelated_tests_in_one_run_do_not_break_one_anothers_prefix():
    others = [
        {},
        {"system": lambda _: "You are a poet.\n" * 2000},
        {"model": "claude-opus-4-8"},
        {"tools": tools("bash")},
        {"tools": tools("bash", "grep")},
    ]
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        for options in others:
            converse(warm.url, ["Hello"], **options)
        for options in others:
            converse(warm.url, **options)
        converse(warm.url, ["Something else", "Go on"], **others[-1])
    assert warm.misses() == []


def test_a_test_without_tools_is_judged_after_one_with_them():
    days = iter(["Mon Dec 28 2026", "Tue Dec 29 2026", "Wed Dec 30 2026"])
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        converse(warm.url, tools=tools("bash"))
        converse(warm.url, system=lambda _: f"It is {next(days)}.\n{RULES}")
    assert [miss["culprit"] for miss in warm.misses()] == ["date", "date"]


@pytest.mark.parametrize("is_marked", [False, True])
def test_single_questions_need_a_marker_on_the_system_prompt(is_marked):
    marker = {"cache_control": {"type": "ephemeral"}} if is_marked else {}
    with Simulator("anthropic") as simulator, keepwarm.proxy(simulator.url) as warm:
        for question in ("One?", "Two?"):
            converse(warm.url, [question], lambda _: [{"type": "text", "text": RULES, **marker}])
    remedies = [miss["findings"][0]["remedy"] for miss in warm.misses()]
    assert ["system prompt's last block" in one for one in remedies] == [True] * (not is_marked)
