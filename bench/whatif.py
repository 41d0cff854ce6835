"""Checks `keepwarm whatif` against a known truth: python -m bench.whatif TRACE

It writes the trace out as Claude Code's logs, as a cache with a known lifetime would have answered,
and runs the command on them. The truth is a replay of the trace itself. All of it is simulated.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from keepwarm.durations import format_duration
from keepwarm.engine.settings import Settings
from keepwarm.money import to_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.replay.baselines import no_probes
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache
from keepwarm.replay.trace import Recording, read_trace
from tests.support.logged import write_logs

# The model, its true lifetime, and the share of stray misses.
CASES = (
    ("kimi-k3", 300, 0.0),
    ("kimi-k3", 300, 0.1),
    ("claude-opus-5", 300, 0.0),
    ("kimi-k3", 720, 0.0),
    ("kimi-k2.6", 1800, 0.0),
)
TEXT = 'A line of a tool\'s "output".\n' * 300  # About 9 kB for each request.
GAP_S = 6 * 3600


def as_one_user(recordings: list[Recording]) -> list[Recording]:
    """Logs are one person's, so the conversations follow one another."""
    free_s, moved = 0.0, []
    for number, recording in enumerate(recordings):
        shift_s = free_s - recording.rows[0].t_start_s
        rows = [row._replace(t_start_s=row.t_start_s + shift_s) for row in recording.rows]
        moved.append(replace(recording, session=str(number), rows=rows, user="one", source=""))
        free_s = rows[-1].t_start_s + GAP_S
    return moved


def run_whatif(history: list[tuple[Recording, Cache]]) -> tuple[dict, float]:
    with tempfile.TemporaryDirectory() as home:
        write_logs(Path(home), "claude", history, text=TEXT)
        base_url = next(iter(identify(model=history[0][1].model).routes.values()))
        own = {"HOME": home, "KEEPWARM_HOME": home, "ANTHROPIC_BASE_URL": base_url}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.check_output(
            [sys.executable, "-m", "keepwarm", "whatif", "--json"],
            env={"PATH": os.environ["PATH"], **own},
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return json.loads(printed), after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    recordings = as_one_user(read_trace(Path(sys.argv[1])))
    print(
        "| Model, true lifetime | Implied | Expiry | `auto`'s net | `fixed`'s net | Advice | CPU |"
    )
    print("|---|---|--:|--:|--:|---|--:|")
    for model, lifetime_s, strays in CASES:
        provider = identify(model=model)
        stated_s = provider.rules_for(model).lifetimes.get("5m")
        cache = Cache(model, list_price(provider, model), lifetime_s, stated_s, strays)
        history = [(recording, cache) for recording in recordings]
        found, cpu_s = run_whatif(history)
        truth = {mode: replay(history, Settings(mode=mode)) for mode in ("auto", "fixed")}
        # The replay's own `expiry` counts stray misses too.
        expiry = no_probes([(r, replace(cache, stray_share=0.0)) for r in recordings]).expiry
        implied = found["caches"][0]["lifetime"]
        cells = [
            f"`{model}`, {format_duration(lifetime_s)}{f', {strays:.0%} strays' if strays else ''}",
            " to ".join(format_duration(implied[end] or 0) for end in ("low_s", "high_s")),
            f"{found['expiry_usd']:.0f} ({to_usd(expiry) * (1 - strays):.0f})",
            *(f"{found['modes'][m]['net_usd']:.0f} ({to_usd(truth[m].net):.0f})" for m in truth),
            found["recommendation"]["choice"],
            f"{cpu_s:.1f} s",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
