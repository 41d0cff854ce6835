"""A real prefix cache, which evicts the entry that was used longest ago.

Its idle timer would be no test of a probe, because any request at all restarts that.
"""

import json
import urllib.request

import pytest

from keepwarm.control.survey import survey
from tests.support.real import free_port, wait_until

ROOM_FOR_THREE = ("--parallel", "1", "--cache-ram", "24")
SETTINGS = ["mode=fixed", "interval=2s", "token=100", "maxoutput=1"]
SETTINGS += ["price.smol.input=1", "price.smol.read=0.1", "price.smol.output=1"]
SETTINGS += ["route.llama.provider=per-token"]
OTHER_TOPICS = ["Bread", "Chess", "Dust", "Eels", "Fog", "Gold"]


def question(topic):
    facts = " ".join(f"{topic} has quality number {number}." for number in range(36))
    return [{"role": "user", "content": facts}]


def ask(url, messages):
    body = json.dumps({"model": "smol", "messages": messages, "max_tokens": 2}).encode()
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/chat/completions", body, headers)
    with urllib.request.urlopen(request, timeout=100) as response:
        return json.load(response)


def the_session():
    [(_, status)] = survey()
    [session] = status["sessions"]
    return session


@pytest.mark.parametrize("enabled", [False, True])
def test_an_entry_outlives_other_traffic_only_with_probes(sandbox, llama_server, enabled):
    server, port = llama_server(*ROOM_FOR_THREE), free_port()
    proxy = f"http://127.0.0.1:{port}/llama"
    options = [f"--set={each}" for each in [f"enabled={enabled}", *SETTINGS]]

    def await_a_probe():
        before = the_session()["hits"]
        wait_until(lambda: the_session()["hits"] > before, "a probe that hits")

    with sandbox.start("keepwarm", "serve", f"--port={port}", f"--route=llama={server}", *options):
        wait_until(survey, "the proxy")
        first = ask(proxy, question("Amber"))
        for topic in OTHER_TOPICS:
            ask(server, question(topic))
            if enabled:
                await_a_probe()
        reply = first["choices"][0]["message"]
        resumed = ask(proxy, [*question("Amber"), reply, {"role": "user", "content": "Go on."}])
        session = the_session()

    cached = resumed["usage"]["prompt_tokens_details"]["cached_tokens"]
    share = cached / first["usage"]["prompt_tokens"]
    assert share > 0.95 if enabled else share < 0.15
    assert (session["probes"] > 0, session["misses"], session["errors"]) == (enabled, 0, 0)
