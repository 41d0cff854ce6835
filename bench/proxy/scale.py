"""What keepwarm alone costs as conversations and requests pile up."""

import json
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from bench.proxy import contenders
from bench.proxy.contenders import Server
from bench.proxy.conversation import KB, Client, Conversation, Pace

AT_ONCE = Pace(events=50, gap_s=0)
_LIFETIME_S, _MARGIN_S = 200, 20


def start() -> Iterator[str]:
    """How long the light commands take, and what an idle proxy holds."""
    with contenders.provider() as direct, contenders.keepwarm(direct) as proxy:
        Client(proxy.url).send(Conversation(400 * KB), AT_ONCE)
        time.sleep(2)
        yield f"a proxy with one conversation of 400 KB: {proxy.resident_mb():.0f} MB resident"
        its_environment = proxy.process.environ()
        for arguments in (["--help"], ["status", "--line"]):
            command, times = [sys.executable, "-m", "keepwarm", *arguments], []
            for _ in range(21):
                started = time.perf_counter()
                subprocess.check_output(command, env=its_environment)
                times.append(time.perf_counter() - started)
            yield f"keepwarm {' '.join(arguments)}: {median(times) * 1000:.0f} ms, median of 21"


def holding() -> Iterator[str]:
    """1,000 held conversations of 400 KB."""
    with contenders.provider() as direct, contenders.keepwarm(direct) as proxy:
        _open_conversations(proxy, 1000, 400 * KB)
        before = proxy.cpu_s()
        time.sleep(60)
        share = (proxy.cpu_s() - before) / 60
        yield f"{_held(proxy):,} held: {proxy.resident_mb():.0f} MB resident, {share:.2%} CPU idle"


def crowd() -> Iterator[str]:
    """10,000 conversations of 40 KB, opened flat out so that their probes fall due together."""
    # `auto` would learn that nobody returns here, and spare some of the probes.
    settings = ("mode=fixed", f"route.up.lifetime={_LIFETIME_S}s")
    with contenders.provider() as direct, contenders.keepwarm(direct, *settings) as proxy:
        started = time.monotonic()
        costs = [_open_conversations(proxy, 1000, 40 * KB) for _ in range(10)]
        opening_s = time.monotonic() - started
        yield f"{_held(proxy):,} held after {opening_s:.0f} s, in {proxy.resident_mb():.0f} MB"
        yield "CPU per request, by thousands (ms): " + " ".join(f"{s * 1000:.2f}" for s in costs)

        time.sleep(max(0, started + _LIFETIME_S - _MARGIN_S - time.monotonic()))
        client, conversation, waits = Client(proxy.url), Conversation(40 * KB), []
        while time.monotonic() < started + opening_s + _LIFETIME_S:
            waits.append(client.send(conversation, AT_ONCE).first_byte_s * 1000)
            time.sleep(0.25)
        ages = json.loads(_get(direct, "/ages"))
        in_time = sum(age <= _LIFETIME_S for age in ages)
        yield (
            f"{len(ages):,} probes, {in_time:,} within their margin of {_MARGIN_S} s;"
            f" the latest used {max(ages) - _LIFETIME_S + _MARGIN_S:.1f} s of it"
        )
        yield f"real requests among them: median {median(waits):.1f} ms, worst {max(waits):.0f} ms"


def soak() -> Iterator[str]:
    """100,000 requests of 20 to 70 KB. Each of 8 sessions starts anew after 25 of them."""

    def session(name: str) -> None:
        for _ in range(50):
            client, conversation = Client(proxy.url, name), Conversation(20 * KB)
            for _ in range(25):
                client.send(conversation, AT_ONCE)
            client.close()

    with contenders.provider() as direct, contenders.keepwarm(direct) as proxy:
        for tens in range(1, 11):
            _side_by_side(session, 8)
            proxy.catch_up()
            files = proxy.process.num_fds()
            yield f"{tens * 10_000:7,} requests: {proxy.resident_mb():.1f} MB, {files} open files"


def capacity() -> Iterator[str]:
    """One replica flat out: 8 clients, requests of about 450 KB, answers of 50 events at once."""

    def session(name: str) -> None:
        for _ in range(10):
            client, conversation = Client(proxy.url, name), Conversation(400 * KB)
            for _ in range(40):
                client.send(conversation, AT_ONCE)
            client.close()

    with contenders.provider() as direct, contenders.keepwarm(direct) as proxy:
        started = time.monotonic()
        _side_by_side(session, 8)
        proxy.catch_up()
        yield f"{3200 / (time.monotonic() - started):.0f} requests a second, inspection included"


def _open_conversations(proxy: Server, count: int, size: int) -> float:
    """Returns the CPU seconds for each."""
    before, client = proxy.cpu_s(), Client(proxy.url)
    for _ in range(count):
        client.send(Conversation(size), AT_ONCE)
    client.close()
    proxy.catch_up()
    return (proxy.cpu_s() - before) / count


def _side_by_side(session: Callable[[str], None], count: int) -> None:
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(session, map(str, range(count))))


def _held(proxy: Server) -> int:
    page = _get(proxy, "/metrics")
    return int(float(page.split("\nkeepwarm_held_conversations ")[1].split()[0]))


def _get(server: Server, path: str) -> str:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{server.port}{path}") as response:
        return response.read().decode()
