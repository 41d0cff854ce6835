"""How long `replay` and `whatif` take: python -m bench.history_speed TRACE [EARLIER_KEEPWARM]

EARLIER_KEEPWARM is the command of another release, which is timed beside this one. So is ccusage,
after `scripts/install-tools.sh ccusage`. The logs are the trace, written out as Claude Code's.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from bench.whatif import as_one_user
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.replay.provider import Cache
from keepwarm.replay.trace import Recording, read_trace
from tests.support.logged import write_logs

MODEL, REQUESTS, RUNS = "claude-opus-5-5", 20_000, 2
TEXT = 'A line of a tool\'s "output".\n' * 455  # With the rest, 15 kB for each request.
KEEPWARM = [sys.executable, "-m", "keepwarm"]
TOOLS = Path(__file__).parents[1] / ".tools"


def measure(command: list, home: str) -> tuple[float, float, float]:
    """Seconds on the clock and of CPU, with any workers, and the peak of memory in MB."""
    path = f"{TOOLS / 'bin'}:{os.environ['PATH']}"
    compiled = f"{tempfile.gettempdir()}/keepwarm-bench-bytecode"
    env = {"PATH": path, "HOME": home, "KEEPWARM_HOME": home, "PYTHONPYCACHEPREFIX": compiled}
    started = time.perf_counter()
    process = subprocess.Popen(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, used = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024


def compare(title: str, commands: dict[str, list], home: str, runs: int = RUNS) -> None:
    """They take turns, and each is given its best run."""
    rounds = [[measure(command, home) for command in commands.values()] for _ in range(runs)]
    for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
        clock_s, cpu_s, peak_mb = map(min, zip(*results, strict=True))
        print(f"| {title} | {name} | {clock_s:.1f} | {cpu_s:.1f} | {peak_mb:.0f} |", flush=True)


def first_requests(trace: list[Recording], count: int) -> Iterator[Recording]:
    for recording in cycle(trace):
        yield replace(recording, rows=recording.rows[:count])
        if (count := count - len(recording.rows)) <= 0:
            return


def write(home: str, trace: list[Recording], requests: int, text: str) -> str:
    cache = Cache(MODEL, list_price(identify(model=MODEL), MODEL), 300)
    recordings = as_one_user(list(first_requests(trace, requests)))
    write_logs(Path(home), "claude", [(one, cache) for one in recordings], text=text)
    size = sum(path.stat().st_size for path in Path(home).rglob("*.jsonl"))
    return f"`whatif`, {requests:,} requests in {size / 1e6:,.0f} MB"


def beside_others(trace_file: str, earlier: list[str]) -> None:
    releases = {"keepwarm": KEEPWARM} | {one: [one] for one in earlier}
    with tempfile.TemporaryDirectory() as home:
        replay = ["replay", trace_file, "--model", "kimi-k3", "--true-lifetime", "5m"]
        compare("`replay`", {name: one + replay for name, one in releases.items()}, home)
    whatif = {name: [*one, "whatif"] for name, one in releases.items()}
    # Without --detail, earlier releases replayed only a sample.
    whatif |= {f"{name} --detail": [*one, "--detail"] for name, one in whatif.items()}
    if (ccusage := TOOLS / "bin/ccusage").exists():
        whatif["ccusage"] = [ccusage, "daily", "--offline"]
    with tempfile.TemporaryDirectory() as home:
        compare(write(home, read_trace(Path(trace_file)), REQUESTS, TEXT), whatif, home)


def at_ten_times(trace_file: str) -> None:
    trace = read_trace(Path(trace_file))
    for requests, text in (REQUESTS, TEXT), (REQUESTS, TEXT * 10), (REQUESTS * 10, TEXT):
        with tempfile.TemporaryDirectory() as home:
            title = write(home, trace, requests, text)
            compare(title, {"keepwarm": [*KEEPWARM, "whatif"]}, home, runs=1)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Job | Program | Seconds | CPU seconds | Peak MB |\n|---|---|--:|--:|--:|")
    beside_others(sys.argv[1], sys.argv[2:])
    at_ten_times(sys.argv[1])
