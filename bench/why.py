"""Whether `why` names and prices injected changes, stays quiet on healthy traffic, and scales.

All traffic is simulated. It passes through a real proxy to the simulator, whose bill is the truth.

    python -m bench.why [--seeds N] [--turns N] [accuracy | quiet | scale | latency]...
"""

import argparse
import asyncio
import http.client
import os
import random
import statistics
import tempfile
import time
import timeit
import tracemalloc
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from functools import partial
from itertools import count, product
from typing import NamedTuple

from bench.proxy import contenders
from keepwarm.check.comparison import compare
from keepwarm.check.prompt import SavedRequest
from keepwarm.providers.catalog import identify
from keepwarm.simulator import Simulator
from keepwarm.wire.endpoints import DIALECTS as WIRE_DIALECTS
from keepwarm.wire.request import read_request
from tests.support import injected
from tests.support.injected import CHANGES, DIALECTS, Chat, healthy_session, with_change
from tests.support.proxy import running


@asynccontextmanager
async def proxy_for(dialect):
    """As under `keepwarm run`, with probes off. Yields a function that sends and returns misses."""
    style, path, *_ = DIALECTS[dialect]
    async with (
        Simulator(style) as simulator,
        running(simulator.url, spec={"session": "run"}, enabled="false") as proxy,
    ):

        async def send(body, headers):
            began, headers = time.time() + proxy.time.skipped, {"x-api-key": "k", **headers}
            async with proxy.client.post(proxy.url + path, data=body, headers=headers) as reply:
                assert reply.status == 200, await reply.text()
                await reply.read()
            simulator.calls.clear()
            return [m for m in await proxy.misses() if m["at"] >= began - 0.001]

        yield send


class Result(NamedTuple):
    is_named: bool
    is_located: bool
    true_usd: float
    shown_usd: float

    @property
    def is_priced(self):
        return abs(self.shown_usd - self.true_usd) <= 0.05 * self.true_usd


async def accuracy(options):
    results = {change.__name__: [] for change in CHANGES}
    for dialect, change in product(DIALECTS, CHANGES):
        async with proxy_for(dialect) as send:
            for seed in range(options.seeds):
                headers, bodies, truth, true_usd = with_change(dialect, change, seed)
                misses = [await send(body, headers) for body in bodies][-1]
                result = _judged(misses, truth, true_usd)
                results[change.__name__].append(result)
                if options.verbose and not (result.is_located and result.is_priced):
                    print(dialect, seed, truth, result, misses)
    results["all"] = [result for some in results.values() for result in some]
    print("change             cases  named  located  within 5%   true $  total error")
    for name, some in results.items():
        named, located, true_usd, shown_usd = map(sum, zip(*some, strict=True))
        priced = sum(result.is_priced for result in some)
        counts = f"{len(some):6}{named:7}{located:9}{priced:11}"
        print(f"{name:18}{counts}{true_usd:9.2f}{shown_usd / true_usd - 1:13.1%}")


def _judged(misses, truth, true_usd):
    if not misses:
        return Result(False, False, true_usd, 0)
    first = misses[0]["findings"][0]
    is_named = truth.is_named_by(first)
    is_located = is_named and truth.is_located_by(first)
    return Result(is_named, is_located, true_usd, misses[0]["extra_usd"])


async def quiet(options):
    seen = Counter()
    for dialect in DIALECTS:
        seeds, goal = count(), seen["turns"] + options.turns / len(DIALECTS)
        async with proxy_for(dialect) as send:
            while seen["turns"] < goal:
                for headers, body, is_turn in healthy_session(dialect, seed := next(seeds)):
                    seen["turns" if is_turn else "side requests"] += 1
                    for miss in await send(body, headers):
                        seen["false alarms"] += 1
                        if options.verbose:
                            print(dialect, seed, headers, miss)
    print(
        ", ".join(f"{seen[what]:,} {what}" for what in ("turns", "side requests", "false alarms"))
    )


def _chat_of(megabytes, *, in_system=False):
    chat = Chat("chat", random.Random(0))
    for _ in range(4 if in_system else round(megabytes * 215)):
        chat.go_on()
    if in_system:
        chat.system += injected.lines(chat.rng, round(megabytes * 15_500))
    return chat


async def scale(options):
    """Reading both requests and finding two changes. Above 8 MB a slower reader takes over."""
    for in_system, megabytes in [
        *product([False], (0.4, 4, 10, 40)),
        *product([True], (0.39, 3.9)),
    ]:
        chat = _chat_of(megabytes, in_system=in_system)
        bodies = [chat.body()]
        chat.go_on()
        injected.date(chat)
        injected.history_line(chat)
        bodies.append(chat.body())
        _explained(bodies)  # The proxy has inspected both before it explains anything.
        cpu_s = min(timeit.repeat(partial(_explained, bodies), timer=time.process_time, number=1))
        tracemalloc.start()
        culprits = _explained(bodies)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        shape = f"{len(bodies[0]) / 1e6:4.1f} MB of {'system prompt' if in_system else 'history'}"
        print(f"{shape:25}{1000 * cpu_s:6.0f} ms of CPU {peak_mb:6.1f} MB  {', '.join(culprits)}")


def _explained(bodies):
    requests = (read_request(WIRE_DIALECTS["chat"], body) for body in bodies)
    found = compare(*(SavedRequest(one, identify(model="kimi-k3"), None) for one in requests))
    return [finding["culprit"] for finding in found.findings]


async def latency(options):
    """A 4 MB request that misses, and one that follows it at once, beside the same for a hit."""
    chat, waits = _chat_of(4), defaultdict(list)
    with contenders.provider() as provider, contenders.keepwarm(provider) as proxy:
        connection, number = http.client.HTTPConnection("127.0.0.1", proxy.port), 0

        def first_byte_ms(body):
            headers = {"Authorization": "Bearer k", "X-Bench": f"{number} 50 0.005"}
            began = time.perf_counter()
            connection.request("POST", "/up/chat/completions", body, headers)
            with connection.getresponse() as reply:
                waited_s = time.perf_counter() - began
                reply.read()
            return 1000 * waited_s

        for kind in ["miss", "hit"] * 20:
            if kind == "miss":
                injected.an_id(chat)
                number += 1  # This provider has nothing cached for a new number.
            body = b'{"stream": true, ' + chat.body()[1:]
            waits[f"a {kind}"].append(first_byte_ms(body))
            waits[f"at once after a {kind}"].append(first_byte_ms(body))
            proxy.catch_up()
    for kind, some in sorted(waits.items()):
        print(f"first byte, {kind}: {statistics.median(some):.1f} ms (median of {len(some)})")


def main():
    parts = {"accuracy": accuracy, "quiet": quiet, "scale": scale, "latency": latency}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=30, help="for each change and dialect")
    parser.add_argument("--turns", type=int, default=3000)
    parser.add_argument("--verbose", action="store_true", help="print each wrong answer")
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as os.environ["KEEPWARM_HOME"]:
            asyncio.run(parts[part](options))


if __name__ == "__main__":
    main()
